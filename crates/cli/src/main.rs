//! The `keelwork` command, which runs a durable LLM agent from a terminal or a script.
//!
//! Use it to run, serve or evaluate an agent without writing Rust. To install it from a checkout, run
//! `cargo install --locked --path crates/cli`. Add `--features local` for models that run inside the process.
//!
//! Start with `keelwork run "PROMPT"` or `keelwork chat`. `keelwork --help` lists every command.

// The full build is linted. In the other, what only `serve` and `eval` call is left for the linker to drop.
#![cfg_attr(not(feature = "full"), allow(dead_code))]

mod args;
mod commands;
mod config;
mod failure;
mod flags;
mod help;
mod history;
mod home;
mod host;
mod input;
mod local;
mod logs;
mod mcp;
mod shell_line;
mod signals;
mod store;
mod table;
mod telemetry;
mod terminal;
mod trust;
mod turn;

use args::Rejection;
use commands::Command;
use failure::{Failure, Status};
use terminal::Console;

fn main() {
    let (mut console, result) = match args::parse(std::env::args_os().collect()) {
        Ok(cli) => {
            let mut console = Console::new(cli.common.json);
            let result = run(cli.command, &cli.common, &mut console);
            (console, result)
        }
        Err(Rejection { error, json: false, .. }) => error.exit(),
        Err(Rejection { error, json: true, is_turn }) => {
            let text = error.to_string();
            let failure = Failure::usage("input.invalid_flag", text.trim_start_matches("error: ").trim_end());
            let mut console = Console::new(true);
            let result = if is_turn { Ok(turn::report_failure(&mut console, None, &failure)) } else { Err(failure) };
            (console, result)
        }
    };
    let status = result.unwrap_or_else(|failure| {
        if console.is_json() {
            console.record("error", &serde_json::json!({"error": failure.error}));
        }
        console.error(&failure.error);
        failure.status
    });
    std::process::exit(console.finish(status) as i32)
}

/// The command runs on this thread, where it may wait for a slow terminal. Turns and signals run on the workers.
fn run(command: Command, common: &flags::Common, console: &mut Console) -> Result<Status, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.map_err(|cause| Failure::system("start threads", &cause))?;
    let result = runtime.block_on(commands::dispatch(command, common, console));
    runtime.block_on(telemetry::finish(console));
    logs::flush();
    // A thread may still wait for input that will never come.
    runtime.shutdown_background();
    result
}

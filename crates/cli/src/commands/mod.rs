//! The subcommands.

mod chat;
mod check;
pub(crate) mod eval;
mod journal;
mod lines;
mod mcp;
mod models;
mod models_check;
mod resume;
mod run;
mod serve;
mod sessions;
mod settle;
mod skills;
mod tasks;
mod undo;

use clap::CommandFactory;
use keelwork::SessionId;
pub(crate) use mcp::mention_mcp_problems;
pub(crate) use models_check::ModelsCommand;
pub(crate) use serve::{Serve, with_serve_tables};
pub(crate) use tasks::TasksArgs;
use tracing::level_filters::LevelFilter;

use crate::args::{Cli, Command, Common, Decide, Resume, Switch};
use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};
use crate::turn::{Driver, report_failure};
use crate::{host::Host, shell_line::ShellLine, signals::Signals};

pub(crate) async fn dispatch(command: Command, common: &Common, console: &mut Console) -> Result<Status, Failure> {
    prepare_log(&command, console);
    let host = || Host::load(common);
    match command {
        Command::Run(args) => {
            let (named, mut driver) = (run::named_session(&args), driver(common, args.turn.sandbox, console)?);
            let result = run::run(args, common, &mut driver).await;
            Ok(close_turn(result, named.as_ref(), console))
        }
        Command::Resume(args) => continue_turn(args, None, common, console).await,
        Command::Approve(Decide { resume, approval }) => {
            continue_turn(resume, Some((approval, true)), common, console).await
        }
        Command::Deny(Decide { resume, approval }) => {
            continue_turn(resume, Some((approval, false)), common, console).await
        }
        Command::Chat(args) => {
            let driver = Driver { in_chat: console.can_ask(), ..driver(common, args.turn.sandbox, console)? };
            chat::chat(args, &host()?, driver).await
        }
        Command::Settle(args) => settle::settle(args, &host()?, console).await,
        Command::Sessions(command) => sessions::manage(command, &host()?, &ShellLine::new(common, None), console).await,
        Command::Tasks(args) => tasks::manage(args, &host()?, &ShellLine::new(common, None), console).await,
        Command::Serve(args) => serve::serve(args, &host()?, console).await,
        Command::Eval(command) => eval::dispatch(command, common, console).await,
        Command::Undo { session, turn } => {
            undo::undo(&session, turn.map(keelwork::TurnNumber), &host()?, console).await
        }
        Command::Check { graph } => check::check(graph, &host()?, console).await,
        Command::Schema => Ok(check::schema(console)),
        Command::Skills => skills::list(&host()?, console),
        Command::Trust { revoke } => skills::trust(revoke, common, console),
        Command::Mcp => mcp::list(&host()?, console).await,
        Command::Models { command: Some(ModelsCommand::Check(args)), provider: None, save: false } => {
            models_check::check(args, &host()?, console).await
        }
        Command::Models { command: Some(_), .. } => {
            let message = "`models check` takes no provider and no --save; name a model with `--model PROVIDER:ID`";
            Err(Failure::usage("input.invalid_flag", message))
        }
        Command::Models { command: None, provider, save } => models::list(provider, save, &host()?, console).await,
        Command::Login { provider } => models::login(&provider, &host()?, console).await,
        Command::Logout { provider } => models::logout(&provider, common, console).await,
        Command::Completions { shell } => Ok(completions(shell, console)),
    }
}

/// A server tells its operator what goes wrong. Any other command has a person or a script to tell, and does that itself.
fn prepare_log(command: &Command, console: &mut Console) {
    use Command::{Approve, Chat, Deny, Eval, Resume, Run, Serve};
    crate::logs::configure(if matches!(command, Serve(_)) { LevelFilter::WARN } else { LevelFilter::OFF }, console);
    // A command that runs turns starts its log with its exporter, once the configuration has been read.
    if !matches!(command, Approve(_) | Chat(_) | Deny(_) | Eval(_) | Resume(_) | Run(_) | Serve(_)) {
        crate::telemetry::start_log_alone();
    }
}

fn driver<'a>(common: &Common, sandbox: Option<Switch>, console: &'a mut Console) -> Result<Driver<'a>, Failure> {
    Ok(Driver { console, signals: Signals::listen()?, shell: ShellLine::new(common, sandbox), in_chat: false })
}

async fn continue_turn(
    args: Resume,
    decision: Option<(String, bool)>,
    common: &Common,
    console: &mut Console,
) -> Result<Status, Failure> {
    let (session, mut driver) = (args.session.clone(), driver(common, args.turn.sandbox, console)?);
    let result = resume::resume(args, decision, common, &mut driver).await;
    Ok(close_turn(result, Some(&session), console))
}

/// Makes sure that a turn command ends with its `result` line.
fn close_turn(result: Result<Status, Failure>, session: Option<&SessionId>, console: &mut Console) -> Status {
    result.unwrap_or_else(|failure| report_failure(console, session, &failure))
}

fn completions(shell: clap_complete::Shell, console: &mut Console) -> Status {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "keelwork", &mut script);
    let script = String::from_utf8_lossy(&script);
    if console.is_json() {
        console.record("completions", &serde_json::json!({"shell": shell.to_string(), "script": script}));
    } else {
        console.print(Tone::Plain, script.trim_end());
    }
    Status::Completed
}

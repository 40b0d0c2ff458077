//! `cargo xtask bench engines` and `crashes`: builds Keelwork's program and hands it to the comparison's runner.

use std::ffi::OsString;

use crate::{Result, process};

pub(super) fn cost(args: &[OsString]) -> Result {
    compare("cost.py", args, super::driver)
}

pub(super) fn crashes(args: &[OsString]) -> Result {
    compare("crashes.py", args, || {
        process::executable(super::release_build("keelwork-bench")?.arg("--example=refund_agent"), "refund_agent")
    })
}

fn compare(script: &str, args: &[OsString], build: fn() -> Result<String>) -> Result {
    let mut runner = process::command("python3");
    runner.arg(process::root().join("xtask/bench/engines").join(script));
    if !args.iter().any(|arg| arg == "--help" || arg == "-h") {
        runner.arg("--keelwork").arg(build()?);
    }
    process::run(runner.args(args))
}

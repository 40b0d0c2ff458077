//! `cargo xtask bench engines` and `crashes`: builds Keelwork's program and hands it to the comparison's runner.

use std::ffi::OsString;

use crate::{Result, process};

pub(super) fn cost(args: &[OsString]) -> Result {
    compare("cost.py", "keelwork-bench", args)
}

pub(super) fn crashes(args: &[OsString]) -> Result {
    compare("crashes.py", "refund-agent", args)
}

fn compare(script: &str, program: &str, args: &[OsString]) -> Result {
    let mut runner = process::command("python3");
    runner.arg(process::root().join("xtask/bench/engines").join(script));
    if !args.iter().any(|arg| arg == "--help" || arg == "-h") {
        runner.arg("--keelwork").arg(process::executable(&mut super::release_build("keelwork-bench")?, program)?);
    }
    process::run(runner.args(args))
}

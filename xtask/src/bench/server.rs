//! The scripted model, for the measures that the runner does not take.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::{Result, process};

/// It ends when its input does, however this process ends.
pub(super) struct ModelServer {
    pub(super) url: String,
    _child: Child,
}

impl ModelServer {
    pub(super) fn start() -> Result<Self> {
        let mut build =
            process::cargo("build --release --locked --package model-server --target-dir ../../target/peers");
        let program = process::executable(build.current_dir(process::root().join("xtask/bench")), "model-server")?;
        let mut child = process::command(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().ok_or("the server has no output")?);
        Ok(Self { url: output.lines().next().ok_or("the server gave no URL")??, _child: child })
    }
}

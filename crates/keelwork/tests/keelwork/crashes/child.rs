//! A real process to kill: this test binary, started again on the test that is running.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::{env, path::Path, sync::mpsc, thread, time::Duration};

const ROLE: &str = "KEELWORK_TEST_CHILD";
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(50);

/// In a child, runs `main` with the child's role and exits. In the test itself, does nothing.
pub(super) fn become_child(main: impl FnOnce(&str)) {
    if let Ok(role) = env::var(ROLE) {
        // The harness may have left a line unfinished.
        println!();
        main(&role);
        std::process::exit(0);
    }
}

pub(super) struct Child {
    process: std::process::Child,
    lines: mpsc::Receiver<String>,
    /// What has been read of its output.
    said: Vec<String>,
}

impl Child {
    /// Call it on the test's own thread, whose name is the test's.
    pub(super) fn start(folder: &Path, role: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(ROLE, role).current_dir(folder);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(process.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, lines, said: Vec::new() }
    }

    /// Reads up to a line that holds `text`.
    #[track_caller]
    pub(super) fn until(mut self, text: &str) -> Self {
        loop {
            let Ok(line) = self.lines.recv_timeout(PATIENCE) else { panic!("no {text:?} came after {:#?}", self.said) };
            self.said.push(line);
            if self.said.last().is_some_and(|line| line.contains(text)) {
                return self;
            }
        }
    }

    pub(super) fn answer(mut self, line: &str) -> Self {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
        self
    }

    /// Sends SIGKILL, and returns all that it said.
    #[track_caller]
    pub(super) fn kill(mut self) -> Vec<String> {
        self.process.kill().unwrap();
        assert_eq!(self.process.wait().unwrap().signal(), Some(9), "it had exited, after {:#?}", self.said);
        self.said.drain(..).chain(self.lines.iter()).collect()
    }

    /// Closes its input, waits for it to succeed, and returns all that it said.
    #[track_caller]
    pub(super) fn finish(mut self) -> Vec<String> {
        drop(self.process.stdin.take());
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.said.push(line),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("it hangs after {:#?}", self.said),
            }
        }
        assert!(self.process.wait().unwrap().success(), "it failed after {:#?}", self.said);
        std::mem::take(&mut self.said)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

//! A child process on pipes or on a pseudo-terminal, whose output can be waited for.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};
use rustix::pty::OpenptFlags;
use serde_json::Value;

/// Only a test that fails waits this long. It is shorter than a lease, so waiting out a dead process fails too.
const PATIENCE: Duration = Duration::from_secs(40);

pub(crate) struct Process {
    child: Child,
    input: Option<Box<dyn Write>>,
    chunks: mpsc::Receiver<(usize, Vec<u8>)>,
    /// Stdout, or all that a terminal shows; then stderr.
    output: [Vec<u8>; 2],
    /// How much of the first has been waited for.
    seen: usize,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Process {
    pub(crate) fn piped(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (input, out, err) =
            (child.stdin.take().unwrap(), child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self::new(child, input, vec![Box::new(out), Box::new(err)])
    }

    pub(crate) fn on_terminal(mut command: Command) -> Self {
        let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        rustix::pty::grantpt(&master).and_then(|()| rustix::pty::unlockpt(&master)).unwrap();
        let name = rustix::pty::ptsname(&master, Vec::new()).unwrap();
        let slave = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let end = || slave.try_clone().unwrap();
        command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || {
                Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(&slave))?)
            });
        }
        let master = File::from(master);
        Self::new(command.spawn().unwrap(), master.try_clone().unwrap(), vec![Box::new(master)])
    }

    fn new(child: Child, input: impl Write + 'static, outputs: Vec<Box<dyn Read + Send>>) -> Self {
        let (sender, chunks) = mpsc::channel();
        for (index, mut output) in outputs.into_iter().enumerate() {
            let (sender, mut buffer) = (sender.clone(), [0; 8192]);
            std::thread::spawn(move || {
                while let Ok(length @ 1..) = output.read(&mut buffer) {
                    let _ = sender.send((index, buffer[..length].to_vec()));
                }
            });
        }
        Self { child, input: Some(Box::new(input)), chunks, output: Default::default(), seen: 0 }
    }

    pub(crate) fn send(&mut self, input: impl AsRef<[u8]>) -> &mut Self {
        self.input.as_mut().unwrap().write_all(input.as_ref()).unwrap();
        self
    }

    /// Closes its stdin, for which `run` would otherwise wait a while.
    pub(crate) fn without_input(mut self) -> Self {
        self.input = None;
        self
    }

    /// Waits until `text` is printed, after what was last waited for.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> &mut Self {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(at) = self.output[0][self.seen..].windows(text.len()).position(|it| it == text.as_bytes()) {
                self.seen += at + text.len();
                return self;
            }
            assert!(self.read(deadline), "it ended without printing {text:?}: {:#?}", self.texts());
        }
    }

    pub(crate) fn first_line(&mut self) -> String {
        self.expect("\n").texts()[0].lines().next().unwrap().to_owned()
    }

    pub(crate) fn signal(&mut self, signal: Signal) -> &mut Self {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Closes its stdin, if that is a pipe, and waits for its end.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> Ended {
        self.input = None;
        let deadline = Instant::now() + PATIENCE;
        while self.read(deadline) {}
        let [out, err] = self.texts();
        Ended { status: self.child.wait().unwrap().code(), out, err }
    }

    #[track_caller]
    fn read(&mut self, deadline: Instant) -> bool {
        match self.chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok((index, chunk)) => self.output[index].extend(chunk),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("it hangs: {:#?}", self.texts()),
        }
        true
    }

    fn texts(&self) -> [String; 2] {
        self.output.each_ref().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    /// Stderr holds `text`.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in {self:#?}");
        self
    }

    /// Stdout holds `text`.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in {self:#?}");
        self
    }

    /// Stdout as a JSON object a line.
    pub(crate) fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
    }

    /// The `result` line, which must be the last and the only one.
    #[track_caller]
    pub(crate) fn result(&self) -> Value {
        let mut lines = self.lines();
        let last = lines.pop().unwrap_or_default();
        assert!(last["type"] == "result" && lines.iter().all(|line| line["type"] != "result"), "{self:#?}");
        last
    }
}

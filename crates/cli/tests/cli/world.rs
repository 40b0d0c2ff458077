//! A user's folders, environment and model server, made afresh for each test.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::fs::DirBuilderExt;
use std::{fs, os::fd::OwnedFd, path::PathBuf, process::Command};

use rustix::net::{AddressFamily, SocketType};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Ended, Process};
use crate::server::{Reply, Server};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_keelwork");

pub(crate) struct World {
    root: TempDir,
    pub(crate) server: Server,
    /// Bound and not listening, so that discovery is refused there and never tries a usual port.
    closed: OwnedFd,
}

impl World {
    /// With the folders `work` and `elsewhere`, and no home.
    pub(crate) fn bare() -> Self {
        let closed = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        rustix::net::bind(&closed, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let world = Self { root: tempfile::tempdir().unwrap(), server: Server::start(), closed };
        ["work", "elsewhere"].iter().for_each(|folder| fs::create_dir(world.path(folder)).unwrap());
        world
    }

    /// With the server as the configured model, following `script`.
    pub(crate) fn new(script: impl IntoIterator<Item = Reply>) -> Self {
        Self::configured("", script)
    }

    /// The same, with `more` in the configuration.
    pub(crate) fn configured(more: &str, script: impl IntoIterator<Item = Reply>) -> Self {
        let world = Self::bare();
        let models =
            "[models]\nmodel = 'lab:tiny:1b'\nretry_delay_ms = 1\nprices.'lab:tiny:1b' = {input = 3, output = 15}";
        world.write("home/keelwork.toml", format!("{models}\n{}\n{more}", world.endpoint()));
        world.server.script(script);
        world
    }

    /// The table that makes the server the provider `lab`.
    pub(crate) fn endpoint(&self) -> String {
        format!("[models.endpoints.lab]\nurl = 'http://127.0.0.1:{}/v1'\n", self.server.port)
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(path)
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        // Whatever the umask, since a home that its group can write is refused.
        fs::DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// The names in `folder`, sorted.
    pub(crate) fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `line`, split as a shell would, as the arguments of `keelwork` in the folder `work`.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(shlex::split(line).unwrap());
        command
    }

    /// A real shell's command line, with `keelwork` on its path.
    pub(crate) fn shell(&self, line: &str) -> Command {
        let mut command = self.program("/bin/sh");
        command.args(["-c", line]);
        command
    }

    fn program(&self, program: &str) -> Command {
        let closed = SocketAddrV4::try_from(rustix::net::getsockname(&self.closed).unwrap()).unwrap();
        let path = format!("{}:/usr/bin:/bin", PathBuf::from(BINARY).parent().unwrap().display());
        let mut command = Command::new(program);
        command.current_dir(self.path("work")).env_clear().env("PATH", path);
        command.env("HOME", self.path("user")).env("KEELWORK_HOME", self.path("home"));
        command.env("OLLAMA_HOST", closed.to_string()).env("LLAMA_ARG_PORT", closed.port().to_string());
        // A build with `local` would otherwise download a model when it finds none.
        command.env("HF_HUB_OFFLINE", "1");
        command
    }

    pub(crate) fn start(&self, line: &str) -> Process {
        Process::piped(self.command(line))
    }

    pub(crate) fn terminal(&self, line: &str) -> Process {
        Process::on_terminal(self.command(line))
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> Ended {
        self.start(line).finish()
    }

    /// Runs `line` after `change` has changed its folder or environment.
    #[track_caller]
    pub(crate) fn run_with(&self, line: &str, change: impl FnOnce(&mut Command) -> &mut Command) -> Ended {
        let mut command = self.command(line);
        change(&mut command);
        Process::piped(command).finish()
    }

    #[track_caller]
    pub(crate) fn run_elsewhere(&self, line: &str) -> Ended {
        self.run_with(line, |command| command.current_dir(self.path("elsewhere")))
    }

    /// The field `field` of each of the session's stored events of type `kind`.
    #[track_caller]
    pub(crate) fn stored(&self, session: &str, kind: &str, field: &str) -> Vec<Value> {
        let events = self.run(&format!("sessions show {session} --json")).exits(0).lines();
        events.iter().filter(|event| event["type"] == kind).map(|event| event[field].clone()).collect()
    }
}

/// `text` as editors save it.
pub(crate) fn encodings(text: &str) -> [Vec<u8>; 5] {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    [
        text.into(),
        windows.into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ]
}

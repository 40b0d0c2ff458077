//! The `keelwork serve` processes. Each has its own home, and its own way to the database, the model and the bank.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{process::Stdio, sync::Arc, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use xtask::Pooler;

use crate::{Flaw, Options, Result};
use crate::{api::Api, bank::Bank, event::text_of, listen, model::Model, relay::Relay};

pub(crate) const SERVERS: usize = 3;
pub(crate) const LEASE: Duration = Duration::from_secs(2);

const CONFIGURATION: &str = include_str!("../keelwork.toml");

/// Becomes the server, and leaves a watcher in its process group. The watcher kills that group when its input ends, which
/// it does however the soak ends.
const LAUNCHER: &str = r#"exec 3<&0; { read -r _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;

/// What the servers talk to, apart from the database.
#[derive(Clone)]
pub(crate) struct Peers {
    pub(crate) api: Arc<Api>,
    pub(crate) model: Arc<Model>,
    pub(crate) bank: Arc<Bank>,
}

/// What outlasts a server's process.
struct Site {
    home: PathBuf,
    database_url: String,
    relay: Relay,
}

/// Dropping it kills the servers.
pub(crate) struct Fleet {
    command: PathBuf,
    folder: PathBuf,
    api: Arc<Api>,
    sites: Vec<Site>,
    processes: Vec<Child>,
}

impl Site {
    async fn new(server: usize, folder: &Path, pooler: &Pooler, peers: &Peers, flaw: Option<Flaw>) -> Result<Self> {
        let model = peers.model.clone();
        let model_url = listen::start(move |request| {
            let model = model.clone();
            async move { model.answer(server, request).await }
        });
        let bank = peers.bank.clone();
        let bank_url = listen::start(move |request| {
            let bank = bank.clone();
            async move { bank.answer(server, request).await }
        });
        let configuration = CONFIGURATION
            .replace("MODEL_URL", &model_url.await?)
            .replace("BANK_URL", &bank_url.await?)
            .replace("LEASE_SECONDS", &LEASE.as_secs().to_string())
            .replace("ALLOW_UNSYNCED", &(flaw == Some(Flaw::Store)).to_string())
            .replace("POLL_MS", if flaw == Some(Flaw::Worker) { "3_600_000" } else { "250" });
        let home = folder.join(format!("home-{server}"));
        fs::create_dir(&home)?;
        fs::write(home.join("keelwork.toml"), configuration)?;
        let relay = Relay::start(pooler.port()).await?;
        let database_url = pooler.url().replace(&format!(":{}/", pooler.port()), &format!(":{}/", relay.port));
        Ok(Self { home, database_url, relay })
    }
}

impl Fleet {
    /// Starts the servers together, so that they race to make the schema.
    pub(crate) async fn start(options: &Options, folder: &Path, pooler: &Pooler, peers: &Peers) -> Result<Self> {
        fs::create_dir(folder.join("workspace"))?;
        let mut fleet = Self {
            command: options.command.clone(),
            folder: folder.to_owned(),
            api: peers.api.clone(),
            sites: Vec::new(),
            processes: Vec::new(),
        };
        for server in 0..SERVERS {
            fleet.sites.push(Site::new(server, folder, pooler, peers, options.flaw).await?);
            fleet.processes.push(fleet.spawn(server)?);
        }
        for server in 0..SERVERS {
            fleet.await_listening(server).await?;
        }
        Ok(fleet)
    }

    pub(crate) async fn kill(&mut self, server: usize) -> Result {
        self.check()?;
        self.api.set_port(server, None);
        Ok(self.processes[server].kill().await?)
    }

    pub(crate) async fn replace(&mut self, server: usize) -> Result {
        self.processes[server] = self.spawn(server)?;
        self.await_listening(server).await
    }

    pub(crate) fn signal(&self, server: usize, signal: Signal) -> Result {
        let id = self.processes[server].id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(kill_process(id.ok_or("a server has ended")?, signal)?)
    }

    /// The link between a server and the pooler.
    pub(crate) fn relay(&self, server: usize) -> &Relay {
        &self.sites[server].relay
    }

    /// Fails if a server has ended by itself.
    pub(crate) fn check(&mut self) -> Result {
        match self.processes.iter_mut().find_map(|process| process.try_wait().transpose()) {
            Some(status) => Err(format!("a server ended unasked, with {}", status?).into()),
            None => Ok(()),
        }
    }

    /// The lines of the servers' logs that tell of a panic.
    pub(crate) fn panics(&self) -> Result<Vec<String>> {
        let mut panics = Vec::new();
        for server in 0..SERVERS {
            let log = fs::read_to_string(self.log(server))?;
            panics.extend(log.lines().filter(|line| line.contains("panicked")).map(str::to_owned));
        }
        Ok(panics)
    }

    fn log(&self, server: usize) -> PathBuf {
        self.folder.join(format!("server-{server}.log"))
    }

    fn spawn(&self, server: usize) -> Result<Child> {
        let site = &self.sites[server];
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LAUNCHER, "launcher"]).arg(&self.command);
        command.args(["serve", "--json", "--listen", "127.0.0.1:0"]);
        command.arg("--home").arg(&site.home).arg("--workspace").arg(self.folder.join("workspace"));
        // A developer's keys, proxy or database must not reach it.
        command.env_clear().env("DATABASE_URL", &site.database_url).env("KEELWORK_TOKEN", &self.api.token);
        command.envs(std::env::var_os("RUST_LOG").map(|level| ("RUST_LOG", level)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(File::options().create(true).append(true).open(self.log(server))?);
        Ok(command.process_group(0).kill_on_drop(true).spawn()?)
    }

    async fn await_listening(&mut self, server: usize) -> Result {
        let output = self.processes[server].stdout.as_mut().ok_or("no pipe from a server")?;
        let line = BufReader::new(output).lines().next_line().await?.unwrap_or_default();
        let record: Value = serde_json::from_str(&line).unwrap_or_default();
        let Some(port) = text_of(&record, "url").strip_prefix("http://127.0.0.1:") else {
            return Err(format!("{} did not start: {line}", self.command.display()).into());
        };
        self.api.set_port(server, Some(port.parse()?));
        Ok(())
    }
}

//! One run's agent behind one interface, and the clock that goes with that interface.

use std::{env, path::Path, process, time::Duration};

use keelwork::{Agent, Session};
use serde_json::{Value, json};

use crate::command::{self, Keelwork};
use crate::home::{Home, OWNER};
use crate::turn::Message;
use crate::{Result, case::Start, cpu, host, peers::Peers, script::Script, seed::SESSION, served::Served};

const WARM_UP_SESSION: &str = "warm-up";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interface {
    Library,
    Http,
    Command,
}

impl Interface {
    pub(crate) const ALL: [Self; 3] = [Self::Library, Self::Http, Self::Command];
}

/// What operations go through.
pub(crate) enum Client {
    Library(Agent),
    Http(Box<Served>),
    Command,
}

pub(crate) struct Site {
    pub(crate) client: Client,
    pub(crate) size: usize,
    pub(crate) home: Home,
    pub(crate) peers: Peers,
    pub(crate) keelwork: Keelwork,
    /// What the clock read before the agent started, if its start is timed.
    origin: Option<Duration>,
}

impl Site {
    pub(crate) async fn open(
        interface: Interface,
        start: Start,
        home: Home,
        keelwork: &Path,
        peers: Peers,
        size: usize,
    ) -> Result<Self> {
        let (origin, client) = match interface {
            Interface::Library => (library_time(&peers).await?, Client::Library(build_agent(start, &home).await?)),
            Interface::Http => (Duration::ZERO, Client::Http(Box::new(start_server(start, &home, keelwork).await?))),
            Interface::Command => (cpu::of_ended_children()?, Client::Command),
        };
        let origin = (start == Start::Timed).then_some(origin);
        let site = Self { client, size, home, peers, keelwork: Keelwork(keelwork.to_owned()), origin };
        if start != Start::Timed {
            site.warm_up().await?;
        }
        Ok(site)
    }

    /// Pays what a process or a home pays only once, and leaves no session behind.
    async fn warm_up(&self) -> Result {
        let message = Message { session: WARM_UP_SESSION, ..Script::saying("Ready").into() };
        self.turn(message).await?.require_reply("Ready")?;
        match &self.client {
            Client::Library(agent) => agent.session(OWNER, WARM_UP_SESSION).await?.remove().await?,
            Client::Http(server) => {
                _ = server.json("DELETE", &format!("/sessions/{WARM_UP_SESSION}"), json!(null)).await?
            }
            Client::Command => _ = self.command(&["sessions", "remove", WARM_UP_SESSION]).await?,
        }
        Ok(())
    }

    pub(crate) async fn close(self) -> Result {
        match self.client {
            Client::Library(agent) => host::stop(&agent).await,
            Client::Http(server) => server.stop().await,
            Client::Command => Ok(()),
        }
    }

    /// Gives what `job` gives, and the CPU time that Keelwork took meanwhile.
    pub(crate) async fn timed<T>(&self, job: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
        let before = self.origin.unwrap_or(self.cpu_time().await?);
        let value = job.await?;
        Ok((value, self.cpu_time().await?.saturating_sub(before)))
    }

    async fn cpu_time(&self) -> Result<Duration> {
        match &self.client {
            Client::Library(_) => library_time(&self.peers).await,
            Client::Http(server) => server.cpu_time(),
            Client::Command => cpu::of_ended_children(),
        }
    }

    /// Runs the command, and gives the objects that it printed.
    pub(crate) async fn command(&self, args: &[&str]) -> Result<Vec<Value>> {
        self.keelwork.run(&self.home, args).await
    }

    /// Reads the store through an agent of its own, to see what an operation has left there.
    pub(crate) async fn inspect<T>(&self, read: impl AsyncFnOnce(&Agent) -> Result<T>) -> Result<T> {
        let agent = host::builder(&self.home)?.build().await?;
        let found = read(&agent).await;
        host::stop(&agent).await?;
        found
    }
}

/// The error for a case that is listed with an interface for which it has no code.
pub(crate) fn unsupported<T>() -> Result<T> {
    Err("this interface does not have the operation".into())
}

pub(crate) async fn session(agent: &Agent) -> Result<Session> {
    Ok(agent.session(OWNER, SESSION).await?)
}

/// The path of `route` under the session that turns run in.
pub(crate) fn session_path(route: &str) -> String {
    format!("/sessions/{SESSION}{route}")
}

async fn library_time(peers: &Peers) -> Result<Duration> {
    let of_peers = peers.cpu_time().await?;
    Ok(cpu::of_process(process::id())? - of_peers)
}

async fn build_agent(start: Start, home: &Home) -> Result<Agent> {
    let builder = host::builder(home)?;
    let builder = if start == Start::WarmWithCode { host::with_code(builder)? } else { builder };
    Ok(builder.build().await?)
}

async fn start_server(start: Start, home: &Home, keelwork: &Path) -> Result<Served> {
    if start == Start::WarmWithCode {
        Served::start(command::isolated(&env::current_exe()?, home).arg(host::SERVE_FLAG).arg(&home.root)).await
    } else {
        Served::start(command::isolated(keelwork, home).args(["serve", "--managed"])).await
    }
}

//! One child process, from its start to its end.

use std::{net::SocketAddr, process::ExitStatus, time::Duration};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::{sync::watch, time::timeout};

use crate::{Connection, Error, Folders, Launch};

/// The most that the child's first line may hold.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Dropping it closes the child's stdin, and the child then drains and exits by itself.
#[derive(Debug)]
pub(crate) struct Child {
    process: tokio::process::Child,
    open: watch::Sender<bool>,
    /// Set once it is ready.
    connection: Option<Connection>,
}

impl Child {
    pub(crate) fn spawn(launch: &Launch, folders: &Folders) -> Result<Self, Error> {
        let spawned = launch.command(folders).and_then(|mut command| command.spawn());
        let process = spawned.map_err(|cause| Error::system(format!("start {}", launch.program.display()), cause))?;
        Ok(Self { process, open: watch::Sender::new(true), connection: None })
    }

    /// Its connection, if that is open and is `account`'s.
    pub(crate) fn connection_of(&self, account: &str) -> Option<Connection> {
        self.connection.as_ref().filter(|connection| connection.account == account && connection.is_open()).cloned()
    }

    /// Waits for the line that says where it listens.
    pub(crate) async fn ready(&mut self, account: &str) -> Result<Connection, Error> {
        let mut stdout = BufReader::new(self.process.stdout.take().ok_or(Error::Protocol)?);
        let mut line = Vec::new();
        let read = (&mut stdout).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await;
        if read.map_err(|cause| Error::system("read the agent's output", cause))? == 0 {
            return Err(Error::Exited(self.wait().await?));
        }
        let (url, token) = parse(&line)?;
        let open = self.open.clone();
        tokio::spawn(async move {
            // Later lines are read so that the child never waits for the pipe, which closes when the child ends.
            let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
            open.send_replace(false);
        });
        let connection = Connection { account: account.to_owned(), url, token, open: self.open.subscribe() };
        self.connection = Some(connection.clone());
        Ok(connection)
    }

    /// Lets it drain for `patience`, and then kills it. The kill goes through its handle, so it cannot reach another
    /// process that has been given the same id.
    pub(crate) async fn stop(&mut self, patience: Duration) -> Result<ExitStatus, Error> {
        self.open.send_replace(false);
        self.process.stdin = None;
        if let Ok(ended) = timeout(patience, self.wait()).await {
            return ended;
        }
        self.process.start_kill().map_err(|cause| Error::system("kill the agent", cause))?;
        self.wait().await
    }

    async fn wait(&mut self) -> Result<ExitStatus, Error> {
        self.process.wait().await.map_err(|cause| Error::system("wait for the agent", cause))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.open.send_replace(false);
    }
}

/// The URL and the token in the child's first line.
fn parse(line: &[u8]) -> Result<(String, String), Error> {
    let line: Value = serde_json::from_slice(line).map_err(|_| Error::Protocol)?;
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned).ok_or(Error::Protocol);
    match line["type"].as_str() {
        Some("ready") if line["url"].as_str().is_some_and(is_loopback) => {
            Ok((text(&line["url"])?, text(&line["token"])?))
        }
        Some("error") => {
            Err(Error::Refused { code: text(&line["error"]["code"])?, message: text(&line["error"]["message"])? })
        }
        _ => Err(Error::Protocol),
    }
}

fn is_loopback(url: &str) -> bool {
    let address = url.strip_prefix("http://").and_then(|address| address.parse::<SocketAddr>().ok());
    address.is_some_and(|address| address.ip().is_loopback())
}

//! The server processes, as the driver sees them.

use std::sync::atomic::{AtomicU16, Ordering};
use std::{env, process::Stdio, sync::Arc};

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::{Result, server::Orders};

pub(crate) const SERVERS: usize = 3;

/// Each server's port, or 0 while it is dead. Another program may get that port, so nothing more is sent to it.
#[derive(Default)]
pub(crate) struct Ports([AtomicU16; SERVERS]);

impl Ports {
    pub(crate) fn of(&self, server: usize) -> Option<u16> {
        Some(self.0[server].load(Ordering::SeqCst)).filter(|port| *port != 0)
    }
}

/// Dropping it kills the servers.
pub(crate) struct Fleet {
    orders: Orders,
    ports: Arc<Ports>,
    processes: Vec<Child>,
}

impl Fleet {
    /// Starts the servers together, so that they race to make the schema.
    pub(crate) async fn start(orders: Orders, ports: Arc<Ports>) -> Result<Self> {
        let mut fleet = Self { orders, ports, processes: Vec::new() };
        for _ in 0..SERVERS {
            fleet.processes.push(fleet.spawn().await?);
        }
        for server in 0..SERVERS {
            fleet.greet(server).await?;
        }
        Ok(fleet)
    }

    pub(crate) async fn kill(&mut self, server: usize) -> Result {
        self.check()?;
        self.ports.0[server].store(0, Ordering::SeqCst);
        Ok(self.processes[server].kill().await?)
    }

    pub(crate) async fn replace(&mut self, server: usize) -> Result {
        self.processes[server] = self.spawn().await?;
        self.greet(server).await
    }

    pub(crate) fn signal(&self, server: usize, signal: Signal) -> Result {
        let id = self.processes[server].id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(kill_process(id.ok_or("a server has ended")?, signal)?)
    }

    /// Fails if a server has ended by itself.
    pub(crate) fn check(&mut self) -> Result {
        match self.processes.iter_mut().find_map(|process| process.try_wait().transpose()) {
            Some(status) => Err(format!("a server ended unasked, with {}", status?).into()),
            None => Ok(()),
        }
    }

    async fn spawn(&self) -> Result<Child> {
        let mut command = Command::new(env::current_exe()?);
        // In a group of its own, a server that is paused when the driver dies is hung up on by the system.
        command.arg("serve").process_group(0).kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut process, orders) = (command.spawn()?, serde_json::to_string(&self.orders)? + "\n");
        process.stdin.as_mut().ok_or("no pipe to a server")?.write_all(orders.as_bytes()).await?;
        Ok(process)
    }

    async fn greet(&mut self, server: usize) -> Result {
        let output = self.processes[server].stdout.take().ok_or("no pipe from a server")?;
        let port = BufReader::new(output).lines().next_line().await?.ok_or("a server could not start")?;
        self.ports.0[server].store(port.parse()?, Ordering::SeqCst);
        Ok(())
    }
}

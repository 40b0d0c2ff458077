//! An exporter, its collector, and a subscriber that is this test's alone.

use std::{io, sync::Arc};

use keelwork::{AgentBuilder, Session, Tool, ToolContext, ToolError, Usage, Usd};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_telemetry::{Telemetry, TelemetryOptions};
use parking_lot::Mutex;
use serde_json::Value;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::{fmt::format::FmtSpan, prelude::*};

use crate::{collector::Server, received::Received};

pub(crate) struct Rig {
    pub(crate) collector: Server,
    pub(crate) telemetry: Telemetry,
    log: Log,
    _subscriber: DefaultGuard,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(Server::accepting(), |_| {})
    }

    /// Beside the exporter there is a host's log, which takes every level and prints every span.
    pub(crate) fn with(collector: Server, change: impl FnOnce(&mut TelemetryOptions)) -> Self {
        let mut options = TelemetryOptions::with_endpoint(collector.url());
        options.flush_timeout_ms = 60_000;
        change(&mut options);
        let (telemetry, log) = (Telemetry::with_options(options).unwrap(), Log::default());
        let writer = log.clone();
        let printer =
            tracing_subscriber::fmt::layer().with_span_events(FmtSpan::CLOSE).with_writer(move || writer.clone());
        let _subscriber = tracing_subscriber::registry().with(printer).with(telemetry.layer()).set_default();
        Self { collector, telemetry, log, _subscriber }
    }

    pub(crate) async fn received(&self) -> Received {
        self.telemetry.flush().await.unwrap();
        Received::decode(&self.collector.requests())
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8(self.log.0.lock().clone()).unwrap()
    }
}

/// An agent whose model takes `steps`. Its tools are `look`, which only reads and echoes its arguments; `pay`, which
/// needs approval; `wipe`, which it has no grant for; and `send`, whose outcome is unknown.
pub(crate) fn agent(steps: impl IntoIterator<Item = Step>) -> AgentBuilder {
    with_tools(keelwork::standard().plugin(ScriptedModel::new(steps)))
}

pub(crate) fn with_tools(agent: AgentBuilder) -> AgentBuilder {
    let echo = |arguments: Value, _: ToolContext| async move { Ok::<_, ToolError>(format!("saw {arguments}")) };
    let lost = |_: Value, _: ToolContext| async { Err::<String, _>(ToolError::from("the line went dead")) };
    agent
        .tool(Tool::new("look", "Looks", echo).read_only())
        .tool(Tool::new("pay", "Pays", echo).needs_approval())
        .tool(Tool::new("wipe", "Wipes", echo).needs_grant("fs.write"))
        .tool(Tool::new("send", "Sends", lost))
}

pub(crate) async fn session(agent: AgentBuilder) -> Session {
    agent.build().await.unwrap().session("owner-7", "ticket-42").await.unwrap()
}

/// `step` at 100 tokens in, 10 out, and a quarter of a dollar.
pub(crate) fn billed(step: Step) -> Step {
    step.usage(Usage::new(100, 10)).cost(Usd::from_nanos(250_000_000))
}

//! What the checks of these kits are built from.

use std::sync::Arc;

use keelwork_core::event::{ApprovalDecided, ApprovalRequested, Event, EventBody, ToolDispatched};
use keelwork_core::log::{Header, Read};
use keelwork_core::message::{AssistantMessage, Part, ToolCall, ToolResult, ToolStatus};
use keelwork_core::sessions::{Begin, Begun, Decide, Fork, NewTurn, Sessions, Start};
use keelwork_core::tool::{Effect, Tool, ToolContext, ToolError};
use keelwork_core::turn::{Ending, Outcome, Turn};
use keelwork_core::{ApprovalId, Result, Seq, SessionKey, TurnNumber};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{Checked, Failure};

/// One session, through one `Sessions`.
#[derive(Clone)]
pub(super) struct Talk {
    pub(super) sessions: Arc<dyn Sessions>,
    pub(super) key: SessionKey,
}

impl Talk {
    pub(super) async fn new(sessions: Arc<dyn Sessions>) -> Checked<Self> {
        Self { sessions, key: SessionKey::new("ada", "talk")? }.open().await
    }

    pub(super) async fn open(self) -> Checked<Self> {
        self.sessions.open(self.key.clone().into()).await?;
        Ok(self)
    }

    pub(super) fn named(&self, owner: &str, id: &str) -> Checked<Self> {
        Ok(Self { sessions: self.sessions.clone(), key: SessionKey::new(owner, id)? })
    }

    /// A new session that is part of this one.
    pub(super) async fn child(&self) -> Checked<Self> {
        self.child_named("child").await
    }

    pub(super) async fn child_named(&self, id: &str) -> Checked<Self> {
        let child = self.named("ada", id)?;
        let mut header = Header::from(child.key.clone());
        header.parent = Some(self.key.id.clone());
        self.sessions.open(header).await?;
        Ok(child)
    }

    /// A copy up to `turn`, or of every closed turn.
    pub(super) async fn fork(&self, id: &str, turn: Option<u64>) -> Result<Self> {
        let mut fork = Fork::new(self.key.clone());
        fork.id = id.parse()?;
        fork.turn = turn.map(TurnNumber);
        Ok(Self { sessions: self.sessions.clone(), key: self.sessions.fork(fork).await?.header.key })
    }

    pub(super) async fn begin(&self, start: impl Into<Start>) -> Result<Begun> {
        self.sessions.begin(Begin::new(self.key.clone(), start)).await
    }

    pub(super) async fn hold(&self, start: impl Into<Start>) -> Checked<Turn> {
        match self.begin(start).await? {
            Begun::Held(turn) => Ok(turn),
            other => Err(Failure::new(format!("the turn should have been handed over, but the answer is {other:?}"))),
        }
    }

    pub(super) async fn outcome(&self, start: impl Into<Start>) -> Checked<Outcome> {
        match self.begin(start).await? {
            Begun::Ended(outcome) => Ok(*outcome),
            other => Err(Failure::new(format!("an outcome should have been given, but the answer is {other:?}"))),
        }
    }

    pub(super) async fn ask(&self, text: &str) -> Checked<Turn> {
        self.hold(NewTurn::message(text)).await
    }

    /// A whole turn.
    pub(super) async fn exchange(&self, start: impl Into<Start>, reply: &str) -> Checked<Outcome> {
        answer(self.hold(start).await?, reply).await
    }

    /// A turn that waits for approval of its one call.
    pub(super) async fn suspend(&self, lasting: std::time::Duration) -> Checked<ApprovalId> {
        let turn = self.ask("pay").await?;
        let call = calls(&turn, &[("pay", json!({}))])?.remove(0);
        let request = ApprovalRequested::new(&call, "it pays", "ada".into(), turn.now() + lasting);
        let id = request.approval.clone();
        turn.append(EventBody::ApprovalRequested(Arc::new(request)))?;
        turn.end(Ending::Suspended).await?;
        Ok(id)
    }

    pub(super) async fn decide(&self, approval: &ApprovalId, approved: bool) -> Result<()> {
        self.sessions
            .decide(Decide::new(self.key.clone(), ApprovalDecided::new(approval.clone(), approved, "ada")))
            .await
            .map(drop)
    }

    pub(super) async fn events(&self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            match self.sessions.events(Read::new(self.key.clone(), Seq(events.len() as u64))).await? {
                page if page.is_empty() => return Ok(events),
                page => events.extend(page),
            }
        }
    }

    pub(super) async fn count(&self, kind: &str) -> Result<usize> {
        Ok(self.events().await?.iter().filter(|event| event.kind() == kind).count())
    }

    pub(super) async fn results(&self) -> Result<Vec<ToolResult>> {
        let result = |event: Event| if let EventBody::ToolResult(result) = event.body { Some(result) } else { None };
        Ok(self.events().await?.into_iter().filter_map(result).collect())
    }

    pub(super) async fn statuses(&self) -> Result<Vec<ToolStatus>> {
        Ok(self.results().await?.iter().map(|result| result.status).collect())
    }

    /// The text of each message of the history, which must be one that providers accept.
    pub(super) async fn transcript(&self) -> Checked<Vec<String>> {
        let state = self.sessions.state(&self.key).await?;
        crate::check_history(state.history())?;
        Ok(state.history().iter().map(|message| message.parts().text().into_owned()).collect())
    }

    pub(super) async fn is_due(&self) -> Result<bool> {
        Ok(self.sessions.due(Default::default()).await?.items.iter().any(|due| due.session == self.key))
    }
}

pub(super) async fn answer(turn: Turn, reply: &str) -> Checked<Outcome> {
    turn.append(EventBody::AssistantMessage(AssistantMessage::new("kit:model", reply)))?;
    Ok(turn.end(Ending::Completed).await?)
}

/// Appends a reply that makes these calls.
pub(super) fn calls(turn: &Turn, wanted: &[(&str, Value)]) -> Checked<Vec<ToolCall>> {
    let place = turn.with_state(|state| state.history().len());
    let call = |(n, (tool, arguments)): (usize, &(&str, Value))| {
        ToolCall::new(format!("c{place}_{n}"), *tool, arguments.clone())
    };
    let calls: Vec<_> = wanted.iter().enumerate().map(call).collect();
    let parts: Vec<_> = calls.iter().cloned().map(Part::ToolCall).collect();
    turn.append(EventBody::AssistantMessage(AssistantMessage::new("kit:model", parts)))?;
    Ok(calls)
}

pub(super) fn dispatch(turn: &Turn, call: &ToolCall, effect: Effect) -> Result<()> {
    turn.append(EventBody::ToolDispatched(ToolDispatched::new(call, effect, call.id.as_str().into())))
}

pub(super) fn keyed(key: &str, text: &str) -> Checked<NewTurn> {
    let mut turn = NewTurn::message(text);
    turn.key = Some(key.parse()?);
    Ok(turn)
}

/// The error's code, or `ok`.
pub(super) fn code<T>(result: Result<T>) -> String {
    result.map_or_else(|error| error.code().to_owned(), |_| "ok".to_owned())
}

/// One run of a tool.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) tool: &'static str,
    pub(super) arguments: Value,
    pub(super) key: String,
}

/// Makes tools that note each time they run.
#[derive(Clone, Default)]
pub(super) struct Runs(Arc<watch::Sender<Vec<Run>>>);

impl Runs {
    /// A tool that answers with its name.
    pub(super) fn tool(&self, name: &'static str) -> Tool {
        self.doing(name, move |_, _| async move { Ok(name.to_owned()) })
    }

    /// A tool whose first run never ends.
    pub(super) fn stuck_once(&self, name: &'static str) -> Tool {
        self.doing(
            name,
            move |run, _| async move { if run == 1 { std::future::pending().await } else { Ok(name.into()) } },
        )
    }

    /// A tool that does `body`, which is told which of this tool's runs it is, from 1.
    pub(super) fn doing<F>(
        &self,
        name: &'static str,
        body: impl Fn(usize, ToolContext) -> F + Send + Sync + 'static,
    ) -> Tool
    where
        F: Future<Output = Result<String, ToolError>> + Send + 'static,
    {
        let runs = self.clone();
        Tool::new(name, "A tool of the kit", move |arguments: Value, call: ToolContext| {
            runs.0.send_modify(|runs| runs.push(Run { tool: name, arguments, key: call.idempotency_key().into() }));
            body(runs.names().iter().filter(|ran| **ran == name).count(), call)
        })
    }

    pub(super) fn all(&self) -> Vec<Run> {
        self.0.borrow().clone()
    }

    pub(super) fn names(&self) -> Vec<&'static str> {
        self.0.borrow().iter().map(|run| run.tool).collect()
    }

    pub(super) async fn wait_for(&self, count: usize) {
        let _ = self.0.subscribe().wait_for(|runs| runs.len() >= count).await;
    }
}

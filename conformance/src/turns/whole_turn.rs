//! What a [`TurnRunner`] promises: an agent, or a turn that a host has composed itself.

use std::{fmt, sync::Arc};

use keelwork_core::event::TurnStatus;
use keelwork_core::message::{ToolCall, ToolStatus};
use keelwork_core::model::Model;
use keelwork_core::sessions::{Begin, Input, NewTurn, Sessions, Start};
use keelwork_core::turn::{Outcome, TurnRunner};
use keelwork_core::{CancelReason, Result, async_trait, tool::Tool};
use serde_json::json;

use super::rig::{Runs, Talk, keyed};
use crate::{Checked, Failure, ScriptedModel, Step};

/// A way of running turns, on a store that starts empty.
#[async_trait]
pub trait Subject: Send + Sync + 'static {
    /// Starts one more process on the store, with what `setup` holds and no grants.
    async fn start(&self, setup: Setup) -> Result<Started>;
}

/// What a process is to have.
#[derive(Clone)]
#[non_exhaustive]
pub struct Setup {
    /// The model of every turn.
    pub model: Arc<dyn Model>,
    /// The tools, in order.
    pub tools: Vec<Tool>,
}

impl Setup {
    pub(crate) fn new(model: &ScriptedModel, tools: Vec<Tool>) -> Self {
        Self { model: Arc::new(model.clone()), tools }
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("tools", &self.tools).finish_non_exhaustive()
    }
}

/// A process that has started.
#[derive(Clone)]
pub struct Started {
    pub(crate) turns: Arc<dyn TurnRunner>,
    pub(crate) sessions: Arc<dyn Sessions>,
}

impl Started {
    /// What runs its turns, and the sessions that they run in.
    pub fn new(turns: Arc<dyn TurnRunner>, sessions: Arc<dyn Sessions>) -> Self {
        Self { turns, sessions }
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Started").finish_non_exhaustive()
    }
}

kit! { $ whole_turn_tests, turns::whole_turn::kit, dyn Subject;
    outcome_is_stored: "When a turn returns, its ending and all before it are stored.",
    repeated_key_calls_no_model: "A repeat of a key, in any process, gives the outcome and does nothing.",
    approval_survives_a_restart: "A turn that one process suspended, another continues, and the tool runs once.",
    cancel_in_mid_call_leaves_a_usable_history: "After a cancel between a call and its result, the next message works.",
    host_call_passes_the_gate: "The host's own call is checked and recorded, and the model never sees it.",
    panic_fails_only_the_turn: "A model that panics fails its turn on record, and the session stays usable.",
}

struct Process {
    talk: Talk,
    runner: Arc<dyn TurnRunner>,
}

impl Process {
    async fn new(subject: &dyn Subject, model: &ScriptedModel, tools: &[Tool]) -> Checked<Self> {
        let Started { turns: runner, sessions } = subject.start(Setup::new(model, tools.to_vec())).await?;
        Ok(Self { talk: Talk::new(sessions).await?, runner })
    }

    async fn begin(&self, begin: Begin) -> Checked<Outcome> {
        self.runner.run(begin).await?.ok_or_else(|| Failure::new("the runner found nothing to do"))
    }

    async fn run(&self, start: impl Into<Start>) -> Checked<Outcome> {
        self.begin(Begin::new(self.talk.key.clone(), start)).await
    }
}

async fn outcome_is_stored(subject: &dyn Subject) -> Checked {
    let model = ScriptedModel::new([Step::call("a", json!({})), Step::text("done")]);
    let tools = [Runs::default().tool("a")];
    let (here, there) = (Process::new(subject, &model, &tools).await?, Process::new(subject, &model, &tools).await?);
    let outcome = here.run(NewTurn::message("go")).await?;
    let stored = Outcome::of(&there.talk.key.id, &*there.talk.sessions.state(&there.talk.key).await?, outcome.turn);
    ensure_eq!(stored, Some(outcome), "the stored outcome");
    ensure_eq!(there.talk.transcript().await?, ["go", "", "a", "done"], "the history");
    Ok(())
}

async fn repeated_key_calls_no_model(subject: &dyn Subject) -> Checked {
    let model = ScriptedModel::new([Step::text("first"), Step::text("second")]);
    let first = Process::new(subject, &model, &[]).await?.run(keyed("k", "go")?).await?;
    ensure_eq!(Process::new(subject, &model, &[]).await?.run(keyed("k", "go")?).await?, first, "the repeat's outcome");
    ensure_eq!(model.requests().len(), 1, "the number of requests");
    Ok(())
}

async fn approval_survives_a_restart(subject: &dyn Subject) -> Checked {
    let (runs, model) = (Runs::default(), ScriptedModel::new([Step::call("pay", json!({})), Step::text("paid")]));
    let tools = [runs.tool("pay").needs_approval()];
    let suspended = Process::new(subject, &model, &tools).await?.run(NewTurn::message("go")).await?;
    ensure_eq!((suspended.approvals.len(), runs.names().len()), (1, 0), "the approvals and runs before the decision");
    let next = Process::new(subject, &model, &tools).await?;
    next.talk.decide(&suspended.approvals[0].approval, true).await?;
    ensure_eq!(next.run(Start::Due).await?.reply, "paid", "the reply");
    ensure_eq!(next.run(Start::Resume).await?.status, TurnStatus::Completed, "one more resume");
    ensure_eq!(runs.names().len(), 1, "the number of runs");
    Ok(())
}

async fn cancel_in_mid_call_leaves_a_usable_history(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let model =
        ScriptedModel::new([Step::call("pay", json!({})).and_call("pay", json!({"n": 2})), Step::text("sorry")]);
    let process = Process::new(subject, &model, &[runs.stuck_once("pay")]).await?;
    let begin = Begin::new(process.talk.key.clone(), NewTurn::message("go"));
    let signal = begin.cancellation.clone();
    let cancel = async {
        runs.wait_for(1).await;
        signal.cancel(CancelReason::Requested);
    };
    let outcome = tokio::join!(process.begin(begin), cancel).0?;
    ensure_eq!((outcome.status, outcome.unknown.len()), (TurnStatus::Cancelled, 1), "the outcome and its doubts");
    ensure_eq!(process.run(NewTurn::message("well?")).await?.reply, "sorry", "the next turn's reply");
    ensure_eq!(process.talk.statuses().await?, [ToolStatus::Unknown, ToolStatus::Cancelled], "the results");
    Ok(())
}

async fn host_call_passes_the_gate(subject: &dyn Subject) -> Checked {
    let (runs, model) = (Runs::default(), ScriptedModel::new([Step::text("hi")]));
    let process = Process::new(subject, &model, &[runs.tool("free"), runs.tool("gated").needs_grant("x")]).await?;
    for (tool, expected) in [("free", ToolStatus::Ok), ("gated", ToolStatus::Refused)] {
        let outcome = process.run(NewTurn::new(Input::Call(ToolCall::new("", tool, json!({}))))).await?;
        ensure_eq!(outcome.result.map(|result| result.status), Some(expected), "the result of `{tool}`");
    }
    ensure_eq!((runs.names(), process.talk.count("tool.dispatched").await?), (vec!["free"], 1), "runs and dispatches");
    process.run(NewTurn::message("hello")).await?;
    ensure_eq!(process.talk.transcript().await?, ["hello", "hi"], "the history");
    Ok(())
}

async fn panic_fails_only_the_turn(subject: &dyn Subject) -> Checked {
    let model = ScriptedModel::from_fn(|request| match request.messages.len() {
        1 => std::panic::resume_unwind(Box::new("on purpose")),
        _ => Step::text("better"),
    });
    let process = Process::new(subject, &model, &[]).await?;
    ensure_eq!(process.run(NewTurn::message("go")).await?.status, TurnStatus::Failed, "the outcome");
    ensure_eq!(process.run(NewTurn::message("again")).await?.reply, "better", "the next turn's reply");
    Ok(())
}

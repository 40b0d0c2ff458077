//! Gates and stores with a planted fault, which the explorer must find and name.

use std::{collections::BTreeSet, sync::Arc};

use keelwork::event::{EventBody, ToolDispatched};
use keelwork::log::{Commit, CommitOutcome, Head, Read, Receipt, Record, SessionLog};
use keelwork::message::{ToolResult, ToolStatus};
use keelwork::sessions::MemoryLog;
use keelwork::tool::{
    Batch, Effect, Flow, FlowJournal, Reconcile, StepSpec, ToolDefinition, ToolError, ToolRegistry, WaitSpec,
};
use keelwork::turn::Turn;
use keelwork::{Key, Result, Seq, SessionKey, Settlement, Tool, ToolContext, async_trait};
use keelwork_conformance::explorer::{Exploration, Explorer, Fault, Process, Promise};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{Checked, ScriptedModel, Step};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    None,
    RunsBeforeCommit,
    RerunsOnceCalls,
    CallsInterruptedCancelled,
    ReconcilesByGuessing,
    DrawsNewKeys,
    SkipsApproval,
    AnswersTwice,
    ForgetsSteps,
}

/// Runs each step of a durable tool, and stores nothing of it.
struct NoJournal;

#[async_trait]
impl FlowJournal for NoJournal {
    async fn step(&self, step: StepSpec<'_>) -> Result<Arc<Value>, ToolError> {
        (step.run)(step.name).await.map(Arc::new)
    }

    async fn wait(&self, _: WaitSpec) -> Result<Option<Arc<Value>>, ToolError> {
        Ok(None)
    }
}

/// The least that a gate for one tool can be.
struct SmallGate(Tool, Flaw);

#[async_trait]
impl ToolRegistry for SmallGate {
    async fn offer(&self, _: &Turn) -> Result<Arc<[ToolDefinition]>> {
        Ok([self.0.definition().clone()].into())
    }

    async fn run(&self, turn: &Turn) -> Result<Batch> {
        let Self(tool, flaw) = self;
        let calls: Vec<_> = turn.with_state(|state| state.open_calls().cloned().collect());
        for open in calls {
            if *flaw == Flaw::CallsInterruptedCancelled && open.dispatch.is_some() {
                turn.append(EventBody::ToolResult(ToolResult::cancelled(&open.call)))?;
                continue;
            }
            let key = match flaw {
                Flaw::DrawsNewKeys => Key::random().as_str().into(),
                _ => open.idempotency_key(turn.info().incarnation),
            };
            let effect = if *flaw == Flaw::RerunsOnceCalls { Effect::Idempotent } else { tool.rules().effect };
            let mut dispatched = ToolDispatched::new(&open.call, effect, key.clone());
            dispatched.durable = *flaw == Flaw::ForgetsSteps;
            turn.append(EventBody::ToolDispatched(dispatched))?;
            if *flaw != Flaw::RunsBeforeCommit {
                turn.flush().await?;
            }
            let context = ToolContext::new(turn.clone(), open.call.id.clone(), key, |text| text);
            let context = context.with_flow_journal(Arc::new(NoJournal));
            let output = tool.invoke(&open.call.arguments, context).await.unwrap();
            let result = EventBody::ToolResult(ToolResult::new(&open.call, ToolStatus::Ok, output.parts));
            turn.append_all(vec![result; if *flaw == Flaw::AnswersTwice { 2 } else { 1 }])?;
        }
        Ok(Batch::Answered)
    }

    async fn reconcile(&self, _: Reconcile) -> Result<Option<Settlement>> {
        Ok((self.1 == Flaw::ReconcilesByGuessing).then(|| Settlement::did_not_happen("it probably did not")))
    }
}

pub(super) async fn pay(process: Process, flaw: Flaw) -> Checked {
    let tool = Tool::new("pay", "Pays", |_: Value, _| async { Ok(()) });
    let tool = match flaw {
        Flaw::CallsInterruptedCancelled | Flaw::DrawsNewKeys => tool.idempotent(),
        Flaw::SkipsApproval => tool.needs_approval(),
        Flaw::ForgetsSteps => Tool::durable("pay", "Pays", |_: Value, mut flow: Flow| async move {
            flow.once("reserve", |_| async { Ok(()) }).await
        }),
        _ => tool,
    };
    let agent = keelwork::standard()
        .provide("store", process.log())
        .provide("model", process.model(ScriptedModel::by_history([Step::call("pay", json!({})), Step::text("Paid")])))
        .provide::<dyn ToolRegistry>("gate", Arc::new(SmallGate(process.tool(tool), flaw)))
        .build()
        .await?;
    agent.session("user-1", "chat").await?.turn("Pay").key("first").await?;
    Ok(())
}

pub(super) fn explore(flaw: Flaw) -> Exploration {
    Explorer::new(|_| async { Ok(MemoryLog::new()) }).run(move |process| pay(process, flaw)).unwrap()
}

fn broken(report: &Exploration) -> BTreeSet<Promise> {
    report.findings().iter().flat_map(|finding| &finding.violations).map(|violation| violation.promise).collect()
}

/// Only a fault brings it out, and a crash just after the tool is one.
#[track_caller]
fn shows_after_a_crash(flaw: Flaw, promise: Promise) {
    let report = explore(flaw);
    assert_eq!(broken(&report), [promise].into(), "{report}");
    let points: Vec<_> = report.findings().iter().map(|finding| finding.point.as_ref().expect("a fault")).collect();
    assert!(points.iter().any(|point| (point.fault(), point.step()) == (Fault::CrashAfter, "the tool `pay`")));
}

#[test]
fn the_small_gate_is_sound_without_a_flaw() {
    explore(Flaw::None).assert_clean();
}

#[test]
fn catches_a_gate_that_runs_before_it_commits() {
    let report = explore(Flaw::RunsBeforeCommit);
    assert!(broken(&report).contains(&Promise::DispatchBeforeEffect), "{report}");
    assert_eq!(
        report.findings()[0].to_string(),
        "With no fault at all:\n  broken promise: no effect precedes its committed dispatch; seen: `pay` ran for the \
         call `call_1_1` before any dispatch of it was committed"
    );
    // The harm: the crash leaves no trace of the payment, so it is made again.
    let mut twice =
        report.findings().iter().filter(|it| it.violations.iter().any(|v| v.promise == Promise::AtMostOnce));
    assert!(twice.any(|it| it.point.as_ref().unwrap().to_string().starts_with("a crash just after the tool `pay`")));
}

#[test]
fn catches_a_once_call_that_is_run_again_on_resume() {
    shows_after_a_crash(Flaw::RerunsOnceCalls, Promise::AtMostOnce);
}

#[test]
fn catches_an_effect_that_is_reported_as_cancelled() {
    shows_after_a_crash(Flaw::CallsInterruptedCancelled, Promise::HonestResult);
}

#[test]
fn catches_a_reconcile_that_guesses() {
    shows_after_a_crash(Flaw::ReconcilesByGuessing, Promise::HonestResult);
}

#[test]
fn catches_a_key_that_changes_on_resume() {
    shows_after_a_crash(Flaw::DrawsNewKeys, Promise::StableKey);
}

#[test]
fn catches_a_gate_that_skips_approval() {
    assert_eq!(broken(&explore(Flaw::SkipsApproval)), [Promise::ApprovalFirst].into());
}

#[test]
fn catches_a_step_that_is_not_stored_and_runs_again() {
    let report = explore(Flaw::ForgetsSteps);
    assert_eq!(broken(&report), [Promise::DispatchBeforeEffect, Promise::AtMostOnce].into(), "{report}");
    let mut violations = report.findings().iter().flat_map(|finding| &finding.violations);
    assert!(violations.any(|it| it.to_string().contains("the step `reserve` of the call `call_1_1` ran again")));
}

#[test]
fn catches_a_second_result() {
    assert_eq!(broken(&explore(Flaw::AnswersTwice)), [Promise::OneResult].into());
}

#[derive(Clone, Copy, PartialEq)]
enum BadStore {
    DropsEndings,
    SkipsARecord,
    IgnoresOwners,
    WritesWhenRead,
}

#[async_trait]
impl Intercept for BadStore {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        let session = if *self == Self::IgnoresOwners { &SessionKey::new("user-1", &session.id)? } else { session };
        if let Some(head) = log.head(session).await?.filter(|_| *self == Self::WritesWhenRead) {
            let _ = log.commit(Commit::new(session.clone(), head.header.incarnation, head.revision)).await;
        }
        log.head(session).await
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        let mut records = log.read(read).await?;
        records.retain(|record| *self != Self::SkipsARecord || record.seq != Seq(2));
        Ok(records)
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        if *self == Self::DropsEndings && commit.entries.iter().any(|entry| entry.kind == "turn.ended") {
            let head = log.head(&commit.session).await.unwrap().unwrap();
            let last_seq = Seq(head.last_seq.0 + commit.entries.len() as u64);
            return CommitOutcome::Committed(Receipt::new(commit.expected.next(), last_seq, head.now));
        }
        log.commit(commit).await
    }
}

#[track_caller]
fn store_breaks(store: BadStore, promise: Promise) {
    let explorer =
        Explorer::new(
            move |_| async move { Ok(Intercepted::new(Arc::new(MemoryLog::new()), store).without_presence()) },
        );
    let report = explorer.only("1:fail-once").run(|process| pay(process, Flaw::None)).unwrap();
    assert_eq!(report.findings()[0].violations[0].promise, promise, "{report}");
}

#[test]
fn catches_a_store_that_acknowledges_without_storing() {
    store_breaks(BadStore::DropsEndings, Promise::AcknowledgedIsStored);
}

#[test]
fn catches_a_store_that_leaves_a_gap() {
    store_breaks(BadStore::SkipsARecord, Promise::GaplessJournal);
}

#[test]
fn catches_a_store_that_ignores_owners() {
    store_breaks(BadStore::IgnoresOwners, Promise::OwnersAreApart);
}

#[test]
fn catches_a_store_that_writes_when_it_is_read() {
    store_breaks(BadStore::WritesWhenRead, Promise::ReadsNeverWrite);
}

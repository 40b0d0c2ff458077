//! What a [`StepLoop`] promises.

use std::sync::Arc;

use keelwork_core::event::{InboxDelivered, Limit, TurnStatus};
use keelwork_core::message::{Part, ToolCall};
use keelwork_core::model::{Model, ModelErrorKind};
use keelwork_core::plugin::Ports;
use keelwork_core::sessions::{Deliver, NewTurn, Start};
use keelwork_core::tool::{Tool, ToolRegistry};
use keelwork_core::turn::{Outcome, StepLoop, Turn};
use keelwork_core::{CancelReason, Cancellation, Principal, Result, Usage, async_trait};
use serde_json::json;

use super::registry::{self, Setup};
use super::rig::{Runs, Talk, code};
use crate::{Checked, ScriptedModel, Step};

/// A loop under test. The sessions and the registry that it works with must be sound.
#[async_trait]
pub trait Subject: registry::Subject {
    /// A loop over `model` and `tools`.
    async fn step_loop(&self, model: Arc<dyn Model>, tools: Arc<dyn ToolRegistry>) -> Result<Arc<dyn StepLoop>>;
}

kit! { $ step_loop_tests, turns::step_loop::kit, dyn Subject;
    results_go_back_to_the_model: "Each call has its result in the next request, and usage is summed.",
    requests_only_grow: "Each request begins with the one before, and the prompt and tools are recorded once.",
    repeated_call_ids_are_made_distinct: "Calls get distinct ids even if the provider repeats or omits them.",
    step_limit_gives_partial: "A turn that meets its limit of steps is partial, with every call answered.",
    resume_repeats_no_finished_step: "A resumed turn goes on from the journal.",
    approval_suspends_the_turn: "While a call waits for approval, the model is not asked.",
    steering_is_read_before_the_end: "Steering that arrives during the last step is read in the same turn.",
    cancel_stops_a_silent_model: "The loop returns when the turn's signal fires, whatever the model does.",
    model_error_fails_the_turn: "A model's error fails the turn with that error, and the session stays usable.",
    turn_overrides_the_model: "A turn's own model is used in place of the loop's.",
}

struct Bench {
    talk: Talk,
    model: ScriptedModel,
    steps: Arc<dyn StepLoop>,
}

impl Bench {
    async fn new(subject: &dyn Subject, tools: Vec<Tool>, script: impl IntoIterator<Item = Step>) -> Checked<Self> {
        let model = ScriptedModel::new(script);
        let steps = subject.step_loop(Arc::new(model.clone()), subject.registry(Setup::of(tools)).await?).await?;
        Ok(Self { talk: Talk::new(subject.sessions().await?).await?, model, steps })
    }

    async fn finish(&self, turn: &Turn) -> Checked<Outcome> {
        Ok(turn.end(self.steps.run(turn).await).await?)
    }

    async fn run(&self, start: impl Into<Start>) -> Checked<Outcome> {
        self.finish(&self.talk.hold(start).await?).await
    }

    /// Runs a turn, and cancels it once the model has had `requests`.
    async fn cancel_after(&self, requests: usize) -> Checked {
        let turn = self.talk.ask("go").await?;
        let cancel = async {
            self.model.wait_for_requests(requests).await;
            turn.info().cancellation.cancel(CancelReason::Requested);
        };
        ensure_eq!(tokio::join!(self.finish(&turn), cancel).0?.status, TurnStatus::Cancelled, "the outcome");
        Ok(())
    }
}

async fn results_go_back_to_the_model(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let script = [
        Step::call("a", json!({})).and_call("b", json!({})).usage(Usage::new(10, 1)),
        Step::text("done").usage(Usage::new(20, 2)),
    ];
    let bench = Bench::new(subject, vec![runs.tool("a"), runs.tool("b")], script).await?;
    let outcome = bench.run(NewTurn::message("go")).await?;
    ensure_eq!((outcome.status, outcome.usage), (TurnStatus::Completed, Some(Usage::new(30, 3))), "the outcome");
    let last = bench.model.requests().pop().unwrap_or_default();
    let sent: Vec<_> = last.messages.iter().map(|message| message.parts().text()).collect();
    ensure_eq!(sent, ["go", "", "a", "b"], "the last request");
    Ok(())
}

async fn requests_only_grow(subject: &dyn Subject) -> Checked {
    let script = [Step::call("a", json!({})), Step::text("one"), Step::call("a", json!({})), Step::text("two")];
    let bench = Bench::new(subject, vec![Runs::default().tool("a")], script).await?;
    bench.run(NewTurn::message("first")).await?;
    bench.run(NewTurn::message("second")).await?;
    let requests = bench.model.requests();
    ensure_eq!(requests.len(), 4, "the number of requests");
    for (before, after) in requests.iter().zip(&requests[1..]) {
        let same_head = before.system == after.system && before.tools == after.tools;
        ensure!(same_head && after.messages.starts_with(&before.messages), "{after:?} does not begin with {before:?}");
    }
    ensure_eq!(bench.talk.count("request.configured").await?, 1, "the records of the prompt and tools");
    Ok(())
}

async fn repeated_call_ids_are_made_distinct(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let call = |n: u32| Part::ToolCall(ToolCall::new("call_0", "a", json!({ "n": n })));
    let script = [Step::parts([call(1), call(2)]), Step::parts([call(3)]), Step::text("done")];
    let bench = Bench::new(subject, vec![runs.tool("a")], script).await?;
    ensure_eq!(code(bench.run(NewTurn::message("go")).await?.into_result()), "ok", "the turn's error");
    ensure_eq!(runs.names().len(), 3, "the number of runs");
    Ok(())
}

async fn step_limit_gives_partial(subject: &dyn Subject) -> Checked {
    let script = (0..5).map(|n| Step::call("a", json!({ "n": n })));
    let bench = Bench::new(subject, vec![Runs::default().tool("a")], script).await?;
    let mut start = NewTurn::message("go");
    start.settings.max_steps = Some(2);
    let outcome = bench.run(start).await?;
    ensure_eq!((outcome.status, outcome.limit), (TurnStatus::Partial, Some(Limit::Steps)), "the outcome");
    ensure_eq!(bench.talk.transcript().await?, ["go", "", "a", "", "a"], "the history");
    Ok(())
}

async fn resume_repeats_no_finished_step(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let bench =
        Bench::new(subject, vec![runs.tool("a")], [Step::call("a", json!({})), Step::hang(), Step::text("done")])
            .await?;
    bench.cancel_after(2).await?;
    bench.run(Start::Resume).await?;
    ensure_eq!(bench.talk.transcript().await?, ["go", "", "a", "done"], "the history");
    ensure_eq!(runs.names().len(), 1, "the number of runs");
    Ok(())
}

async fn approval_suspends_the_turn(subject: &dyn Subject) -> Checked {
    let pay = Runs::default().tool("pay").needs_approval();
    let bench = Bench::new(subject, vec![pay], [Step::call("pay", json!({})), Step::text("paid")]).await?;
    let outcome = bench.run(NewTurn::message("go")).await?;
    ensure_eq!((outcome.status, outcome.approvals.len()), (TurnStatus::Suspended, 1), "the outcome and its approvals");
    ensure_eq!(bench.model.requests().len(), 1, "the number of requests");
    bench.talk.decide(&outcome.approvals[0].approval, true).await?;
    ensure_eq!(bench.run(Start::Resume).await?.reply, "paid", "the reply after the decision");
    Ok(())
}

async fn steering_is_read_before_the_end(subject: &dyn Subject) -> Checked {
    let steered = Cancellation::new();
    let bench = Bench::new(subject, vec![], [Step::text("red").after(steered.clone()), Step::text("blue")]).await?;
    let turn = bench.talk.ask("a colour").await?;
    let steer = async {
        bench.model.wait_for_requests(1).await;
        turn.flush().await?;
        let entry = InboxDelivered::new("s".parse()?, "not red", Principal::owner("ada"));
        bench.talk.sessions.steer(Deliver::new(bench.talk.key.clone(), entry)).await?;
        steered.cancel(CancelReason::Requested);
        Ok(())
    };
    let (outcome, ()) = tokio::try_join!(bench.finish(&turn), steer)?;
    ensure_eq!(bench.talk.transcript().await?, ["a colour", "red", "not red", "blue"], "the history");
    ensure_eq!(outcome.waiting, 0, "the entries left waiting");
    Ok(())
}

async fn cancel_stops_a_silent_model(subject: &dyn Subject) -> Checked {
    Bench::new(subject, vec![], [Step::hang()]).await?.cancel_after(1).await
}

async fn model_error_fails_the_turn(subject: &dyn Subject) -> Checked {
    let bench =
        Bench::new(subject, vec![], [Step::fail(ModelErrorKind::Quota.error("spent")), Step::text("hi")]).await?;
    ensure_eq!(code(bench.run(NewTurn::message("go")).await?.into_result()), "model.quota", "the turn's error");
    ensure_eq!(bench.run(NewTurn::message("again")).await?.reply, "hi", "the next turn's reply");
    Ok(())
}

async fn turn_overrides_the_model(subject: &dyn Subject) -> Checked {
    let bench = Bench::new(subject, vec![], [Step::text("the loop's")]).await?;
    let own = Ports::new().with::<dyn Model>(Arc::new(ScriptedModel::new([Step::text("the turn's")])));
    ensure_eq!(bench.finish(&bench.talk.ask("go").await?.with_ports(&own)).await?.reply, "the turn's", "the reply");
    Ok(())
}

use std::sync::Arc;

use keelwork_conformance::turns::whole_turn::{Setup, Started, Subject, kit};
use keelwork_core::sessions::{Begin, Begun, Start};
use keelwork_core::turn::{Outcome, StepLoop, TurnRunner};
use keelwork_core::{Cancellation, Result, async_trait, plugin::Ports};
use keelwork_loop::Loop;
use keelwork_sdk::Steps;
use keelwork_sessions::{MemoryLog, SessionManager};
use keelwork_tools::Gate;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    StorePerProcess,
    IgnoresKeys,
    IgnoresCancels,
    GrantsEverything,
    LetsPanicsThrough,
}

/// A turn that a host has put together with no graph.
struct ByHand(MemoryLog, Option<Fault>);

struct Composed {
    steps: Steps,
    step_loop: Arc<Loop>,
    fault: Option<Fault>,
}

#[async_trait]
impl Subject for ByHand {
    async fn start(&self, Setup { model, tools, .. }: Setup) -> Result<Started> {
        let log = if self.1 == Some(Fault::StorePerProcess) { MemoryLog::new() } else { self.0.handle() };
        let (sessions, gate) = (Arc::new(SessionManager::new(Arc::new(log))), Arc::new(Gate::new(tools)?));
        let step_loop = Arc::new(Loop::new(model, gate.clone()));
        let steps = Steps::new(sessions.clone(), gate).with_loop(step_loop.clone());
        Ok(Started::new(Arc::new(Composed { steps, step_loop, fault: self.1 }), sessions))
    }
}

#[async_trait]
impl TurnRunner for Composed {
    async fn run(&self, mut begin: Begin) -> Result<Option<Outcome>> {
        match (self.fault, &mut begin.start) {
            (Some(Fault::IgnoresKeys), Start::New(turn)) => turn.key = None,
            (Some(Fault::GrantsEverything), Start::New(turn)) => _ = turn.grants.insert("x".into()),
            (Some(Fault::IgnoresCancels), _) => begin.cancellation = Cancellation::new(),
            (Some(Fault::LetsPanicsThrough), _) => {
                let Begun::Held(turn) = self.steps.sessions().begin(begin).await? else { return Ok(None) };
                return turn.end(self.step_loop.run(&turn).await).await.map(Some);
            }
            _ => {}
        }
        self.steps.run(begin, &Ports::new()).await
    }
}

/// With no fault it passes, so each failure below is its fault's doing.
mod by_hand {
    keelwork_conformance::whole_turn_tests!(super::ByHand(super::MemoryLog::new(), None));
}

#[tokio::test(start_paused = true)]
async fn every_check_catches_a_fault() {
    let cases = [
        (Fault::StorePerProcess, "outcome_is_stored", "the stored outcome is None"),
        (Fault::IgnoresKeys, "repeated_key_calls_no_model", "the repeat's outcome is"),
        (Fault::StorePerProcess, "approval_survives_a_restart", "[approval.not_found]"),
        (Fault::IgnoresCancels, "cancel_in_mid_call_leaves_a_usable_history", "no answer within"),
        (Fault::GrantsEverything, "host_call_passes_the_gate", "the result of `gated` is Some(Ok)"),
        (Fault::LetsPanicsThrough, "panic_fails_only_the_turn", r#""on purpose", in a panic"#),
    ];
    kit().assert_covered_by(&cases);
    kit().assert_catches(|fault| Arc::new(ByHand(MemoryLog::new(), Some(fault))) as _, &cases).await;
}

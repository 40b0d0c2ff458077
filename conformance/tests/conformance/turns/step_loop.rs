use std::sync::Arc;

use keelwork_conformance::turns::registry::{self, Setup};
use keelwork_conformance::turns::step_loop::{Subject, kit};
use keelwork_core::event::{EventBody, Limit, RequestConfigured};
use keelwork_core::model::{Model, ModelRequest};
use keelwork_core::turn::{Ending, StepLoop, Turn};
use keelwork_core::{Result, async_trait, sessions::Sessions, tool::ToolRegistry};

use super::registry::Standard;

/// The loop that one writes first, with one more mistake if asked.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Naive,
    StopsAfterOneStep,
    SwallowsErrors,
}

struct Loops(Fault);

#[async_trait]
impl registry::Subject for Loops {
    async fn sessions(&self) -> Result<Arc<dyn Sessions>> {
        Standard(None).sessions().await
    }

    async fn registry(&self, setup: Setup) -> Result<Arc<dyn ToolRegistry>> {
        Standard(None).registry(setup).await
    }
}

#[async_trait]
impl Subject for Loops {
    async fn step_loop(&self, model: Arc<dyn Model>, tools: Arc<dyn ToolRegistry>) -> Result<Arc<dyn StepLoop>> {
        Ok(Arc::new(Naive { model, tools, fault: self.0 }))
    }
}

struct Naive {
    model: Arc<dyn Model>,
    tools: Arc<dyn ToolRegistry>,
    fault: Fault,
}

#[async_trait]
impl StepLoop for Naive {
    async fn run(&self, turn: &Turn) -> Result<Ending> {
        loop {
            turn.append(EventBody::RequestConfigured(RequestConfigured::new(
                "".into(),
                self.tools.offer(turn).await?,
            )))?;
            let request = ModelRequest::new(turn.with_state(|state| state.history().to_vec()));
            let reply = match self.model.generate(request, &mut ()).await {
                Err(_) if self.fault == Fault::SwallowsErrors => return Ok(Ending::Completed),
                reply => reply?,
            };
            let is_answer = reply.parts.calls().next().is_none();
            turn.append(EventBody::AssistantMessage(reply))?;
            if is_answer {
                return Ok(Ending::Completed);
            }
            let _ = self.tools.run(turn).await?;
            if self.fault == Fault::StopsAfterOneStep {
                return Ok(Ending::Partial(Limit::Steps));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_check_catches_a_fault() {
    let cases = [
        (Fault::StopsAfterOneStep, "results_go_back_to_the_model", "the outcome is (Partial"),
        (Fault::Naive, "requests_only_grow", "the records of the prompt and tools is 4"),
        (Fault::Naive, "repeated_call_ids_are_made_distinct", r#"error is "model.invalid_request""#),
        (Fault::Naive, "step_limit_gives_partial", "not (Partial, Some(Steps))"),
        (Fault::StopsAfterOneStep, "resume_repeats_no_finished_step", "no answer within"),
        (Fault::Naive, "approval_suspends_the_turn", "its approvals is (Completed, 0)"),
        (Fault::Naive, "steering_is_read_before_the_end", r#"the history is ["a colour", "red"]"#),
        (Fault::Naive, "cancel_stops_a_silent_model", "no answer within"),
        (Fault::SwallowsErrors, "model_error_fails_the_turn", r#"the turn's error is "ok""#),
        (Fault::Naive, "turn_overrides_the_model", r#"the reply is "the loop's""#),
    ];
    kit().assert_covered_by(&cases);
    kit().assert_catches(|fault| Arc::new(Loops(fault)) as _, &cases).await;
}

//! Each strategy passes the memory kit, and the kit catches memories that are broken on purpose.

use std::sync::Arc;

use keelwork_conformance::memory::Subject;
use keelwork_core::memory::{Fit, Memory, PromptSize};
use keelwork_core::message::{Message, MessageBody};
use keelwork_core::{Result, async_trait, event::Custom, model::ModelRequest};
use keelwork_memory::{Compactor, MemoryOptions, Strategy};

fn compactor(strategy: Strategy, budget_tokens: u64) -> Compactor {
    let mut options = MemoryOptions::default();
    (options.strategy, options.budget_tokens) = (strategy, Some(budget_tokens));
    Compactor::new(options)
}

fn subject(strategy: Strategy) -> impl Subject {
    move |budget| Arc::new(compactor(strategy, budget)) as Arc<dyn Memory>
}

mod window {
    keelwork_conformance::memory_tests!(super::subject(super::Strategy::Window));
}

mod summary {
    keelwork_conformance::memory_tests!(super::subject(super::Strategy::Summary));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    AlwaysRecords,
    SendsEverything,
    DropsResults,
    DropsUsers,
    DropsPins,
    CopiesMessages,
    CountsInProcess,
    StripsFences,
    IgnoresOverflow,
    HidesOverflow,
    NeedsItsModel,
    AvoidsTheMeter,
}

struct Broken(Bug, Compactor, std::sync::atomic::AtomicUsize);

#[async_trait]
impl Memory for Broken {
    async fn fit(&self, mut fit: Fit<'_>, request: &mut ModelRequest) -> Result<PromptSize> {
        let bug = self.0;
        fit.overflowed &= bug != Bug::IgnoresOverflow;
        let size = match self.1.fit(fit, request).await {
            Err(_) if bug == Bug::HidesOverflow => PromptSize::default(),
            size => size?,
        };
        match bug {
            Bug::AlwaysRecords => fit.turn.append(Custom::new("broken.step", &serde_json::json!({}))?.into())?,
            Bug::SendsEverything => request.messages = fit.turn.with_state(|state| state.history().clone()),
            Bug::CountsInProcess => {
                let count = self.2.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                request.messages.push(Message::user(count.to_string()));
            }
            Bug::NeedsItsModel | Bug::AvoidsTheMeter => {
                fit.model.generate(ModelRequest::new([Message::user("Hi")]), &mut ()).await?;
            }
            _ => request.messages = request.messages.iter().filter_map(|message| damage(bug, message)).collect(),
        }
        Ok(size)
    }
}

fn damage(bug: Bug, message: &Message) -> Option<Message> {
    match (bug, message.body()) {
        (Bug::DropsResults, MessageBody::Tool(_)) | (Bug::DropsUsers, MessageBody::User(_)) => None,
        (Bug::DropsPins, MessageBody::Tool(result)) if result.keep.is_some() => None,
        (Bug::CopiesMessages, body) => Some(body.clone().into()),
        // What a cut through a fenced result leaves.
        (Bug::StripsFences, MessageBody::Tool(result)) => Some(Message::user(format!("{:.200}", result.parts.text()))),
        _ => Some(message.clone()),
    }
}

#[tokio::test]
async fn the_kit_catches_each_broken_memory() {
    let catches = [
        (Bug::AlwaysRecords, "what_fits_is_untouched", "an event was recorded"),
        (Bug::SendsEverything, "requests_stay_within_the_budget", "tokens, and the budget is"),
        (Bug::DropsResults, "calls_keep_their_results", "is not followed by its result"),
        (Bug::DropsUsers, "the_current_request_survives", "lacks the message that began its turn"),
        (Bug::DropsPins, "pinned_exchanges_survive", "lacks the pinned result"),
        (Bug::CopiesMessages, "requests_mostly_extend_the_last", "a request did not extend the last"),
        (Bug::CountsInProcess, "changes_are_recorded", "differs once it is reopened"),
        (Bug::StripsFences, "untrusted_text_stays_fenced", "untrusted text has no fence"),
        (Bug::IgnoresOverflow, "overflow_gives_a_smaller_request", "the error with nothing to drop is None"),
        (Bug::HidesOverflow, "an_oversized_request_does_no_harm", "the error is None"),
        (Bug::NeedsItsModel, "a_failing_model_is_done_without", "the script has no step for request"),
        (Bug::AvoidsTheMeter, "models_are_reached_through_the_meter", "the number of metered calls"),
    ];
    let kit = keelwork_conformance::memory::kit();
    let broken = |bug| -> Arc<dyn Subject> {
        Arc::new(move |budget| Arc::new(Broken(bug, compactor(Strategy::Window, budget), 0.into())) as Arc<dyn Memory>)
    };
    kit.assert_covered_by(&catches);
    kit.assert_catches(broken, &catches).await;
}

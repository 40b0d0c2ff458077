//! The turn that answers an entry of the inbox.

use keelwork_core::budget::{Allowance, Share};
use keelwork_core::event::{Custom, EventBody, InboxDelivered, Origin, TurnStarted};
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Result, TurnNumber, message::UserMessage};

/// The events that open it.
pub(super) struct Opening {
    pub(super) started: TurnStarted,
    pub(super) message: EventBody,
    /// What already counts against its caps.
    pub(super) spent: Option<EventBody>,
}

pub(super) fn opening(state: &SessionState, entry: &InboxDelivered) -> Result<Opening> {
    let mut started = TurnStarted::new(entry.principal.clone());
    started.origin = Origin::Inbox;
    started.grants = entry.grants.clone();
    started.settings = entry.settings.clone();
    started.settings.agent = state.agent().cloned();
    // A pending call's result has all that its turn had, and gains nothing from later turns.
    if entry.result_of.is_none() {
        state.carry_over(&mut started.settings);
    }
    let mut message = UserMessage::new(entry.parts.clone());
    message.entry = Some(entry.entry.clone());

    let original = entry.result_of.and_then(|number| state.turn(number));
    let spent = original.map(|original| answer_for(&mut started, original, state)).transpose()?;
    Ok(Opening { started, message: EventBody::UserMessage(message), spent })
}

/// Makes `started` the turn that answers the result of `original`'s pending call, and gives what `original` has spent.
///
/// The model has read all that was said since, so it gets no authority that any of those turns lacked.
fn answer_for(started: &mut TurnStarted, original: &TurnState, state: &SessionState) -> Result<EventBody> {
    let last = state.last_turn().map_or(original.number, |last| last.number);
    for since in (original.number.0..=last.0).filter_map(|number| state.turn(TurnNumber(number))) {
        started.principal.role = started.principal.role.min(since.started.principal.role);
        started.grants.retain(|grant| since.started.grants.contains(grant));
    }
    // These were for the original's caller, who has gone.
    started.settings.client_tools.clear();
    started.settings.output_schema = None;
    started.settings.model.tool_choice = None;

    // Several of its calls may have been pending, and the answers to all of them share what is left.
    let results: Vec<_> = original.delegations.iter().map(|it| Some(&it.started.child)).chain([None]).collect();
    let results: Vec<_> =
        results.into_iter().map(|child| InboxDelivered::id_of_result(original.number, child)).collect();
    let since = (original.number.0..=last.0).filter_map(|number| state.turn(TurnNumber(number)));
    let answers = since.filter(|turn| turn.entry.as_ref().is_some_and(|entry| results.contains(entry)));
    let (tokens, cost) =
        answers.map(|turn| turn.totals().spend.total()).fold(original.taken(), |(tokens, cost), spent| {
            (tokens.saturating_add(spent.usage.input), cost + spent.cost_usd)
        });
    let share = Share::new(format!("turn_{}", original.number).into(), Allowance::new(Some(tokens), Some(cost)));
    Custom::new(Share::KIND, &share).map(Into::into)
}

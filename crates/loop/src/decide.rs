//! What a turn does next, as a pure function of its state.

use keelwork_core::event::{EventBody, Limit};
use keelwork_core::message::{AssistantMessage, Finish, MessageBody, Part, UserMessage};
use keelwork_core::state::{SessionState, TurnState};

use crate::tally::{Tally, note};
use crate::{LoopOptions, output};

pub(crate) enum Next {
    RunTools,
    /// Add this to the conversation.
    Say(UserMessage),
    AskModel {
        step: u32,
    },
    /// The model has answered: see whether that completes the turn.
    Judge(AssistantMessage),
    Stop(Limit),
}

/// `max_steps` is the limit of the agent that takes the next step.
pub(crate) fn next(
    state: &SessionState,
    turn: &TurnState,
    tally: &mut Tally,
    options: &LoopOptions,
    max_steps: u32,
) -> Next {
    if state.open_calls().next().is_some() {
        return Next::RunTools;
    }
    let messages = &state.history()[turn.first_message..];
    let settings = &turn.started.settings;
    tally.read(messages);

    // Steering that the turn has no step left for stays in the inbox, and gets a turn of its own.
    let may_ask = turn.steps < settings.max_steps.unwrap_or(max_steps) && tally.steps_over_call_limit < 2;
    let last = messages.last().map(|message| message.body());
    // So does steering after a refusal, since the provider would refuse this turn's next request too.
    let may_steer = may_ask && !matches!(last, Some(MessageBody::Assistant(reply)) if reply.finish == Finish::Refusal);
    if let Some(entry) =
        state.inbox().iter().find(|entry| may_steer && (entry.steers == Some(turn.number) || entry.result_of.is_some()))
    {
        let mut message = UserMessage::new(entry.parts.clone());
        message.entry = Some(entry.entry.clone());
        return Next::Say(message);
    }
    match last {
        Some(MessageBody::Assistant(reply)) if reply.paused && may_ask => Next::AskModel { step: turn.steps + 1 },
        Some(MessageBody::Assistant(reply)) if reply.paused => Next::Stop(Limit::Steps),
        Some(MessageBody::Assistant(reply)) if reply.finish == Finish::Length => Next::Stop(Limit::Output),
        Some(MessageBody::Assistant(_)) if tally.steps_over_call_limit > 0 => Next::Stop(Limit::Calls),
        Some(MessageBody::Assistant(reply)) => Next::Judge(reply.clone()),
        // After the first call over the limit the model gets one reply in which to sum up.
        _ if tally.steps_over_call_limit >= 2 => Next::Stop(Limit::Calls),
        _ if tally.invalid_steps >= options.max_invalid_steps => Next::Stop(Limit::InvalidCalls),
        _ if tally.repeats() >= options.stop_at_repeats => Next::Stop(Limit::RepeatedCalls),
        _ if !may_ask => Next::Stop(Limit::Steps),
        _ if tally.repeats() >= options.nudge_at_repeats && !tally.nudged => {
            let text = "You have made the same call several times with the same result. Try something else, or answer.";
            Next::Say(UserMessage::new(Part::note(note::NUDGE, text)))
        }
        _ => match settings.output_schema.as_ref().filter(|_| !tally.schema_given) {
            Some(schema) => Next::Say(UserMessage::new(Part::note(note::SCHEMA, output::instruction(schema)))),
            None => Next::AskModel { step: turn.steps + 1 },
        },
    }
}

pub(crate) fn say(source: &str, text: String) -> EventBody {
    EventBody::UserMessage(UserMessage::new(Part::note(source, text)))
}

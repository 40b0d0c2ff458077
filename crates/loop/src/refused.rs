//! Keeping what a provider refused out of later requests, which it would refuse too.
//!
//! A refusal does not name the text that caused it. The first suspects are the messages that no reply has answered.
//! If the next turn is refused as well, the last reply goes too, which no accepted request has held either. Only then
//! does text go that the provider once accepted: two turns, then four, then eight.

use keelwork_core::event::MessagesOmitted;
use keelwork_core::message::{Finish, Message, MessageBody};
use keelwork_core::model::ModelErrorKind;
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Error, TurnNumber};

/// What to omit before the turn `current` asks the model, if the turns before it were refused.
pub(crate) fn omission(state: &SessionState, current: TurnNumber) -> Option<MessagesOmitted> {
    let history = &state.history()[..state.turn(current)?.first_message];
    let answered = history.iter().rposition(|message| finish(message).is_some_and(|it| it != Finish::Refusal));
    let unanswered = answered.map_or(0, |place| place + 1);

    let mut refusals: u32 = 0;
    let mut suspects = unanswered..unanswered;
    for (turn, end) in earlier_turns(state, current).take_while(|(_, end)| *end > unanswered) {
        if was_refused(turn, &history[turn.first_message.max(unanswered)..end]) {
            refusals += 1;
            suspects.end = suspects.end.max(end);
        }
    }
    if refusals == 2 {
        suspects.start = answered.unwrap_or(0);
    } else if refusals > 2 {
        let answered_turns = earlier_turns(state, current).filter(|(turn, _)| turn.first_message < unanswered);
        let oldest = answered_turns.take(2_usize.saturating_pow(refusals - 2)).last();
        suspects.start = oldest.map_or(0, |(turn, _)| turn.first_message);
    }
    let is_suspect = |message: &Message| !message.is_omitted() && (refusals > 1 || !is_own_note(message));
    let messages: Vec<_> = suspects.filter(|place| is_suspect(&history[*place])).collect();
    (!messages.is_empty()).then(|| MessagesOmitted::new(messages))
}

/// The turns before `current` that have messages, latest first, each with the place after its last message.
fn earlier_turns(state: &SessionState, current: TurnNumber) -> impl Iterator<Item = (&TurnState, usize)> {
    let turns = (1..=current.0).rev().filter_map(|number| state.turn(TurnNumber(number)));
    let ends = turns.clone().map(|turn| turn.first_message);
    turns.skip(1).zip(ends).filter(|(turn, end)| turn.first_message < *end)
}

fn was_refused(turn: &TurnState, unanswered: &[Message]) -> bool {
    let code = turn.ended.as_ref().and_then(|ended| ended.error.as_ref()).map(Error::code);
    code == Some(ModelErrorKind::Blocked.code())
        || unanswered.iter().any(|message| finish(message) == Some(Finish::Refusal))
}

/// Whether the agent itself wrote `message`, as it does a skill's instructions. Such are rarely the cause.
fn is_own_note(message: &Message) -> bool {
    matches!(message.body(), MessageBody::User(input) if input.is_note() && input.entry.is_none())
}

fn finish(message: &Message) -> Option<Finish> {
    if let MessageBody::Assistant(reply) = message.body() { Some(reply.finish) } else { None }
}

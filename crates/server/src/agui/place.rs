//! Telling a new message from an edit, a regeneration and a repeat. AG-UI sends the same request for all four.

use keelwork_core::event::{Origin, TurnStatus};
use keelwork_core::{TurnNumber, state::TurnState};

use crate::chat::{Chat, Place, Say, ids};

/// What a request shows of its page.
pub(super) struct Page {
    /// The latest turn whose message it has, before the one that it sends.
    pub(super) has: Option<TurnNumber>,
    /// The last turn that it was shown, if it keeps the server's bookmark.
    pub(super) seen: Option<TurnNumber>,
}

impl Page {
    pub(super) fn place(&self, chat: &Chat, say: &Say) -> Place {
        match chat.turn_of(&say.id) {
            Some(turn) => self.place_again(turn, say),
            None => self.dropped_turn(chat).map_or(Place::End, Place::Edit),
        }
    }

    /// Whether the conversation will have turns that the page lacks.
    pub(super) fn is_behind(&self, chat: &Chat, place: Place) -> bool {
        let stays = |turn: &&TurnState| match place {
            Place::End => true,
            Place::Edit(first) | Place::Regenerate(first) => turn.number < first,
            Place::Repeat(own) => turn.number != own,
        };
        self.later_turns(chat).any(|turn| stays(&turn))
    }

    fn place_again(&self, turn: &TurnState, say: &Say) -> Place {
        let number = turn.number;
        if ids::was_begun_by(turn, &say.run) {
            return Place::Repeat(number);
        }
        if !say.is_like(turn) {
            return Place::Edit(number);
        }
        match turn.status() {
            None | Some(TurnStatus::Interrupted) => Place::Repeat(number),
            Some(TurnStatus::Cancelled) => Place::Regenerate(number),
            Some(TurnStatus::Completed | TurnStatus::Partial | TurnStatus::Suspended | TurnStatus::Failed) => {
                let has_missed_reply = self.seen.is_some_and(|seen| seen < number);
                if has_missed_reply { Place::Repeat(number) } else { Place::Regenerate(number) }
            }
        }
    }

    /// The first turn that the page has taken out of its list. One that it was never shown is not.
    fn dropped_turn(&self, chat: &Chat) -> Option<TurnNumber> {
        let is_chat = |turn: &&TurnState| turn.started.origin == Origin::User;
        let first = self.later_turns(chat).filter(is_chat).last()?.number;
        let last = self.later_turns(chat).find(is_chat)?.number;
        self.seen.map_or(self.has.is_some(), |seen| seen >= last).then_some(first)
    }

    /// The latest comes first.
    fn later_turns<'a>(&self, chat: &'a Chat) -> impl Iterator<Item = &'a TurnState> {
        chat.turns().rev().take_while(|turn| Some(turn.number) > self.has)
    }
}

//! Telling a new message from an edit, a regeneration and a repeat. AG-UI sends the same request for all four.
//!
//! In doubt nothing is withdrawn: the message goes at the end, and the page is sent the conversation.

use keelwork_core::event::{Origin, TurnStatus};
use keelwork_core::{Result, TurnNumber, state::TurnState};

use crate::chat::{Chat, Place, Say, ids, out_of_date};

/// What a request shows of its page.
pub(super) struct Page {
    /// The latest turn whose message it has, before the one that it sends.
    pub(super) has: Option<TurnNumber>,
    /// The last turn that it was shown, if it keeps the server's bookmark.
    pub(super) seen: Option<TurnNumber>,
}

impl Page {
    pub(super) fn place(&self, chat: &Chat, say: &Say) -> Result<Place> {
        let Some(turn) = chat.turn_of(&say.id) else {
            return Ok(self.dropped_turn(chat).map_or(Place::End, Place::Edit));
        };
        let place = self.place_again(turn, say);
        let last = chats_after(chat, Some(turn.number)).next();
        if !matches!(place, Place::Repeat(_)) && last.is_some_and(|last| self.has_missed(last)) {
            return Err(out_of_date("this would withdraw later turns that the client has not loaded"));
        }
        Ok(place)
    }

    /// Whether the conversation will have turns that the page lacks.
    pub(super) fn is_behind(&self, chat: &Chat, place: Place) -> bool {
        let stays = |turn: &TurnState| match place {
            Place::End => true,
            Place::Edit(first) | Place::Regenerate(first) => turn.number < first,
            Place::Repeat(own) => turn.number != own,
        };
        // A redo elsewhere keeps its message's id.
        self.has.is_some_and(|has| self.has_missed(has)) || turns_after(chat, self.has).any(stays)
    }

    fn has_missed(&self, turn: TurnNumber) -> bool {
        self.seen.is_some_and(|seen| seen < turn)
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
                if self.has_missed(number) { Place::Repeat(number) } else { Place::Regenerate(number) }
            }
        }
    }

    /// The first turn that the page has taken out of its list. A page with no earlier message may only be sending its last.
    fn dropped_turn(&self, chat: &Chat) -> Option<TurnNumber> {
        let last = chats_after(chat, Some(self.has?)).next()?;
        chats_after(chat, self.has).last().filter(|_| self.seen >= Some(last))
    }
}

/// The latest comes first.
fn turns_after(chat: &Chat, after: Option<TurnNumber>) -> impl Iterator<Item = &TurnState> {
    chat.turns().rev().take_while(move |turn| Some(turn.number) > after)
}

/// Those of them that a user began.
fn chats_after(chat: &Chat, after: Option<TurnNumber>) -> impl Iterator<Item = TurnNumber> {
    turns_after(chat, after).filter(|turn| turn.started.origin == Origin::User).map(|turn| turn.number)
}

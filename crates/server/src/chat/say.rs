//! A page's message as a turn: a new one, a redo, or one that it has begun before.

use keelwork_core::{Error, Result, TurnNumber, event::TurnStatus};
use keelwork_sdk::TurnRequest;

use super::{Chat, Launch, Run, Say, follow::Has, ids};
use crate::ActionKind;

/// Where a message goes in the conversation.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    End,
    /// It takes the place of this turn's message.
    Edit(TurnNumber),
    /// It is this turn's message, and asks for another reply.
    Regenerate(TurnNumber),
    /// It is this turn's message, whose reply the page has missed.
    Repeat(TurnNumber),
}

/// The page shows a conversation that has changed since, as `how` says.
pub(crate) fn out_of_date(how: &str) -> Error {
    Error::new("session.out_of_date", format!("{how}; load the chat again"))
}

impl Chat {
    pub(crate) async fn say(&self, say: Say, place: Place, launch: Launch) -> Result<Run> {
        let request = match place {
            Place::Repeat(turn) => return self.repeat(turn, launch).await,
            Place::Regenerate(turn) if self.can_retry(turn) => return self.repeat(turn, launch).await,
            Place::End => {
                self.check_is_new(&say.id)?;
                self.session.turn(say.parts)
            }
            Place::Edit(turn) => {
                self.permit(ActionKind::RedoTurn).await?;
                self.session.redo_with(turn, say.parts)
            }
            Place::Regenerate(turn) => {
                self.permit(ActionKind::RedoTurn).await?;
                self.session.redo(turn)
            }
        };
        let request = say.note.into_iter().fold(request, TurnRequest::part);
        let request = say.tools.into_iter().fold(request, TurnRequest::client_tool);
        self.start(request, ids::key(self.last_turn().map(|turn| turn.number), &say.run, &say.id)?, launch).await
    }

    /// Tells `turn` from its start. If it failed, it goes on from there, so that none of its calls is made again.
    pub(crate) async fn repeat(&self, turn: TurnNumber, launch: Launch) -> Result<Run> {
        // The right to run turns is no right to read someone else's.
        if self.state.turn(turn).is_none_or(|turn| turn.started.principal.id != self.caller.principal.id) {
            self.permit(ActionKind::ReadEvents).await?;
        }
        let work = if self.can_retry(turn) { self.session.resume() } else { self.session.follow(turn) };
        self.continue_turn(turn, work, Has::Nothing, launch).await
    }

    pub(crate) fn can_retry(&self, turn: TurnNumber) -> bool {
        let last = self.last_turn().filter(|last| last.number == turn && !last.inherited);
        last.is_some_and(|last| last.status() == Some(TurnStatus::Failed))
    }

    fn check_is_new(&self, message: &str) -> Result<()> {
        if ids::is_of_steering(message) {
            return Err(Error::new(
                "turn.not_redoable",
                "this message was sent during a turn, so it cannot be redone; redo the message that started the turn",
            ));
        }
        if self.state.turns().any(|turn| turn.is_withdrawn && ids::of_message(turn) == message) {
            return Err(out_of_date("this message has been withdrawn"));
        }
        Ok(())
    }
}

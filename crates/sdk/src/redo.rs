//! Editing a message, or asking for another reply to it.

use keelwork_core::message::{Part, Parts};
use keelwork_core::sessions::{Input, NewTurn, Redo};
use keelwork_core::{Result, SessionKey, TurnNumber};

use crate::{Session, Steps, TurnRequest};

impl Session {
    /// A turn that withdraws `turn` and all later ones, and answers that turn's message again. To edit the message and
    /// keep its files, add the new [`text`](TurnRequest::text). None of that turn's settings or grants carry over. Unless
    /// the text is new, the new turn has no greater role than that one had.
    ///
    /// The effects of the withdrawn turns are not undone. The model is told of them, and repeating one needs approval.
    ///
    /// The turn is refused with `session.unknown_calls` while one of their calls is pending or unknown, unless it is
    /// [forced](TurnRequest::force), with `turn.forbidden` if one of them is a greater role's, with `turn.withdrawn` if
    /// `turn` is already withdrawn, and with `turn.not_redoable` if no person's message began it.
    ///
    /// Turn numbers and keys are not used again. Costs, surfaces and the mark of untrusted content stay. An approval or
    /// a question that waits in the withdrawn turns is cancelled. A forced redo gives up a pending call, and an unknown
    /// call stays unknown.
    pub fn redo(&self, turn: TurnNumber) -> TurnRequest {
        let mut request = self.redo_with(turn, Parts::default());
        request.resends_message = true;
        request
    }

    /// As [`redo`](Self::redo), with `message` in place of that turn's whole message.
    pub fn redo_with(&self, turn: TurnNumber, message: impl Into<Parts>) -> TurnRequest {
        let mut request = self.turn(message);
        request.turn.redo = Some(Redo::new(turn));
        request
    }
}

impl Steps {
    /// Adds the message of the turn that `turn` redoes to its own. New words replace the old, and so do new notes.
    pub(crate) async fn resend_message(&self, session: &SessionKey, turn: &mut NewTurn) -> Result<()> {
        let (Some(redo), Input::Message(added)) = (turn.redo, &mut turn.input) else { return Ok(()) };
        let state = self.sessions().state(session).await?;
        let Some((first, message)) = state.turn(redo.turn).and_then(|first| Some((first, first.message.as_ref()?)))
        else {
            // The sessions say what is wrong with that turn.
            return Ok(());
        };
        let is_words = |part: &Part| matches!(part, Part::Text(_)) && !part.is_note();
        let has_words = added.iter().any(is_words);
        let has_notes = added.iter().any(Part::is_note);
        let is_replaced = |part: &Part| (has_words && is_words(part)) || (has_notes && part.is_note());
        let kept = message.iter().filter(|part| !is_replaced(part));
        if has_words {
            *added = added.iter().chain(kept).cloned().collect();
            return Ok(());
        }
        *added = kept.chain(added.iter()).cloned().collect();
        // These are another person's words, which must not gain the authority of whoever asks for a new reply.
        if let Some(principal) = &mut turn.principal {
            principal.role = principal.role.min(first.started.principal.role);
        }
        Ok(())
    }
}

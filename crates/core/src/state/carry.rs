//! What passes from a session's turns to the work that follows from them.

use super::{SessionState, UnknownCall};
use crate::event::{Origin, TurnSettings};
use crate::turn::TurnContext;

impl SessionState {
    /// The context of the latest turn that had one.
    pub fn latest_context(&self) -> TurnContext {
        let mut contexts = self.turns.iter().rev().map(|turn| &turn.started.settings.context);
        contexts.find(|context| !context.is_none()).cloned().unwrap_or_default()
    }

    /// The context of the turn that made `call`, or the latest if a fork left that turn out.
    pub fn context_of(&self, call: &UnknownCall) -> TurnContext {
        // A fork's own turns reuse the numbers of those that it left out.
        let is_left_out = self.remembered_calls().iter().any(|it| it.call == call.call && !it.withdrawn);
        let turn = self.turn(call.turn).filter(|_| !is_left_out);
        turn.map_or_else(|| self.latest_context(), |turn| turn.started.settings.context.clone())
    }

    /// Completes the `settings` of an inbox turn, a task or a schedule of this session. Work with no context gets the
    /// [latest](Self::latest_context), and it needs its owner's model if the latest message did.
    pub fn carry_over(&self, settings: &mut TurnSettings) {
        if settings.context.is_none() {
            settings.context = self.latest_context();
        }
        let latest_message = self.turns.iter().rfind(|turn| turn.started.origin != Origin::Host);
        settings.needs_owner_model |= latest_message.is_some_and(|turn| turn.started.settings.needs_owner_model);
    }
}

//! Finding the sessions above and below one.

use std::sync::Arc;

use keelwork_core::event::TurnStatus;
use keelwork_core::log::Head;
use keelwork_core::state::SessionState;
use keelwork_core::{BoxFuture, Result, SessionKey, TurnNumber};

use super::unless_lost;
use crate::change::Shared;

/// How many of a session's ended delegations are searched, so that a request which is sent again still finds its wait.
const RECENT: usize = 64;

/// A session that delegated to the one below it.
pub(crate) struct Ancestor {
    pub(crate) head: Head,
    /// Its turn that delegated.
    pub(crate) turn: TurnNumber,
    /// Whether the session below may go on.
    pub(crate) waits: bool,
    /// The turn that delegated has failed, and only a resume or a new message continues the call.
    pub(crate) has_failed: bool,
}

impl Shared {
    /// The sessions that delegated down to `session`, its parent first. It is empty if `session` is not delegated, or if
    /// its parent is gone.
    pub(crate) async fn ancestors(&self, session: &SessionKey) -> Result<Vec<Ancestor>> {
        let mut ancestors = Vec::new();
        let (mut below, state) = self.head_and_state(session).await?;
        let depth = state.last_turn().filter(|_| state.is_delegated()).map_or(0, |turn| turn.started.depth);
        for _ in 0..depth {
            let child = below.header.key;
            let Some(parent) = below.header.parent else { break };
            let Some((head, state)) = unless_lost(self.head_and_state(&child.sibling(parent)).await)? else { break };
            let Some(delegation) = state.delegations().rfind(|it| it.started.child == child.id) else { break };
            let turn = delegation.turn;
            let has_failed =
                state.turn(turn).is_some_and(|it| it.status() == Some(TurnStatus::Failed) && !it.is_overtaken);
            ancestors.push(Ancestor { head: head.clone(), turn, waits: state.waits_for(delegation), has_failed });
            below = head;
        }
        Ok(ancestors)
    }

    /// Whether every session above the delegated `session` still waits for it.
    pub(crate) async fn is_awaited(&self, session: &SessionKey) -> Result<bool> {
        let ancestors = self.ancestors(session).await?;
        Ok(!ancestors.is_empty() && ancestors.iter().all(|ancestor| ancestor.waits))
    }

    /// The first of `session` and the delegated sessions below it whose state `is_it`.
    pub(super) fn find<'a>(
        &'a self,
        session: SessionKey,
        is_it: &'a (dyn Fn(&SessionState) -> bool + Sync),
    ) -> BoxFuture<'a, Result<Option<SessionKey>>> {
        Box::pin(async move {
            let Some((_, state)) = unless_lost(self.head_and_state(&session).await)? else { return Ok(None) };
            if is_it(&state) {
                return Ok(Some(session));
            }
            let ended = state.delegations().rev().filter(|it| it.report.as_ref().is_some_and(|report| report.is_final));
            let children: Vec<_> =
                state.open_delegations().chain(ended.take(RECENT)).map(|it| it.started.child.clone()).collect();
            for child in children {
                if let Some(found) = self.find(session.sibling(child), is_it).await? {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        })
    }

    pub(super) async fn head_and_state(&self, session: &SessionKey) -> Result<(Head, Arc<SessionState>)> {
        self.load(&self.slots.slot(session)).await.map(|(head, folded)| (head, folded.state))
    }
}

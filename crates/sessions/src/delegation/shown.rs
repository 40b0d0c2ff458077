//! What a session shows of the delegated sessions below it: their approvals, waits and unknown calls.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{ApprovalRequested, Wait};
use keelwork_core::sessions::Pending;
use keelwork_core::state::SessionState;
use keelwork_core::turn::Outcome;
use keelwork_core::{BoxFuture, Result, SessionId, SessionKey, TurnNumber};
use tokio::time::{Instant, sleep};

use super::unless_lost;
use crate::change::Shared;

/// How long a turn that has ended waits for its children to stop, so that its outcome includes them, and how often it looks.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
const STOP_POLL: Duration = Duration::from_millis(50);

/// Whether anything below a session with this `state` can be pending.
pub(crate) fn has_work_below(state: &SessionState) -> bool {
    state.open_delegations().next().is_some() || !state.delegated_unknown_calls().is_empty()
}

/// Something that is pending below a session, and the turn there that delegated it.
type OfTurn = (Option<TurnNumber>, Pending);

impl Shared {
    /// The outcome of a turn that this process has just ended, once its children are in step with it.
    pub(crate) async fn outcome_after_sync(&self, session: &SessionKey, ended: Outcome) -> Result<Outcome> {
        let give_up = Instant::now() + STOP_PATIENCE;
        while !self.sync(session).await? && Instant::now() < give_up {
            sleep(STOP_POLL).await;
        }
        let (_, state) = self.head_and_state(session).await?;
        // If the turn has been resumed since, its ending here still stands.
        let outcome = Outcome::of(&session.id, &state, ended.turn).filter(|latest| latest.status == ended.status);
        self.with_pending_below(session, &state, outcome.unwrap_or(ended)).await
    }

    /// `outcome` with what is pending in the turns that its turn delegated, and the unknown calls of earlier ones.
    pub(crate) async fn with_pending_below(
        &self,
        session: &SessionKey,
        state: &SessionState,
        mut outcome: Outcome,
    ) -> Result<Outcome> {
        for (turn, pending) in self.pending_below(session, state).await? {
            match pending {
                Pending::Unknown(call) => outcome.unknown.push(call),
                Pending::Approval(request) if turn == Some(outcome.turn) => {
                    outcome.waits.push(Arc::new(Wait::from(&*request)));
                    outcome.approvals.push(request);
                }
                Pending::Wait(wait) if turn == Some(outcome.turn) => outcome.waits.push(wait),
                Pending::Approval(_) | Pending::Wait(_) | Pending::Overdue { .. } => {}
            }
        }
        Ok(outcome)
    }

    /// What is pending below `session`. An item of a delegation that goes on comes with the turn that delegated.
    pub(crate) fn pending_below<'a>(
        &'a self,
        session: &'a SessionKey,
        state: &'a SessionState,
    ) -> BoxFuture<'a, Result<Vec<OfTurn>>> {
        Box::pin(async move {
            let mut found = Vec::new();
            for delegation in state.open_delegations() {
                let child = session.sibling(delegation.started.child.clone());
                let Some((_, below)) = unless_lost(self.head_and_state(&child).await)? else { continue };
                let own = Pending::of(&below).map(|pending| as_seen_from_above(pending, &child.id));
                let deeper = self.pending_below(&child, &below).await?.into_iter().map(|(_, pending)| pending);
                let is_live = |pending: &Pending| state.waits_for(delegation) || matches!(pending, Pending::Unknown(_));
                found.extend(own.chain(deeper).filter(is_live).map(|pending| (Some(delegation.turn), pending)));
            }
            for (child, call) in state.delegated_unknown_calls().iter().filter_map(|call| call.split_session()) {
                let Some((_, below)) = unless_lost(self.head_and_state(&session.sibling(child.clone())).await)? else {
                    continue;
                };
                let unknown = below.unknown_calls().iter().find(|unknown| unknown.call == call).cloned();
                found.extend(unknown.map(|unknown| (None, as_seen_from_above(Pending::Unknown(unknown), &child))));
            }
            Ok(found)
        })
    }

    /// What is pending in `session` itself, for a list. A delegated session's items are listed under its root.
    pub(crate) async fn listed(
        &self,
        session: &SessionKey,
        state: &SessionState,
    ) -> Result<Vec<(SessionKey, Pending)>> {
        let root = if state.is_delegated() { self.ancestors(session).await?.pop() } else { None };
        let listed = |pending| match &root {
            Some(root) => (root.head.header.key.clone(), as_seen_from_above(pending, &session.id)),
            None => (session.clone(), pending),
        };
        Ok(Pending::of(state).map(listed).collect())
    }
}

/// A call's id is unique only in its own `session`.
fn as_seen_from_above(pending: Pending, session: &SessionId) -> Pending {
    match pending {
        Pending::Approval(request) => {
            let mut request = ApprovalRequested::clone(&request);
            request.call = request.call.in_session(session);
            Pending::Approval(Arc::new(request))
        }
        Pending::Wait(wait) => {
            let mut wait = Wait::clone(&wait);
            wait.call = wait.call.map(|call| call.in_session(session));
            Pending::Wait(Arc::new(wait))
        }
        Pending::Unknown(mut unknown) => {
            unknown.call = unknown.call.in_session(session);
            unknown.session = Some(session.clone());
            Pending::Unknown(unknown)
        }
        overdue @ Pending::Overdue { .. } => overdue,
    }
}

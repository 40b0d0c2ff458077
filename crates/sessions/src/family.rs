//! Waiting and unknown calls across a root session and its descendants.
//!
//! No commit spans two sessions. So before a descendant stores such a wait or result, it has its root store
//! `session.child_unknown`. The root's journal then names every session of the family that may have an unknown call, and
//! a session with no parent and no such event never reads another.

use std::collections::HashSet;
use std::sync::Arc;

use keelwork_core::event::{ChildUnknown, EventBody};
use keelwork_core::message::ToolStatus;
use keelwork_core::state::{SessionState, UnknownCall};
use keelwork_core::turn::RelatedCalls;
use keelwork_core::{BoxFuture, Result, SessionId, SessionKey};
use keelwork_durable::retry;

use crate::change::Shared;

/// Whether `event` leaves a call that the rest of the family must not repeat: an unknown one, one whose result is
/// withheld, or one that may wait long.
pub(crate) fn concerns_the_family(event: &EventBody, state: &SessionState) -> bool {
    match event {
        EventBody::ToolResult(result) | EventBody::ToolFinished(result) => {
            result.status == ToolStatus::Unknown || result.withheld
        }
        EventBody::TurnEnded(_) => state.waiting_calls().next().is_some(),
        EventBody::ApprovalRequested(request) => request.approver.is_some() || state.is_delegated(),
        EventBody::WaitOpened(_) => true,
        _ => false,
    }
}

/// The unknown calls that a session made itself. The others are copies, which are settled in the original.
pub(crate) fn own_unknown_calls(state: &SessionState) -> impl Iterator<Item = &UnknownCall> {
    state.unknown_calls().iter().filter(|call| state.turn(call.turn).is_some_and(|turn| !turn.inherited))
}

fn add<'a>(
    related: &mut RelatedCalls,
    session: &SessionId,
    state: &SessionState,
    unknown: impl Iterator<Item = &'a UnknownCall>,
) {
    related.unknown.extend(unknown.map(|call| (session.clone(), call.clone())));
    related.withheld.extend(state.withheld_calls().iter().map(|call| (session.clone(), call.clone())));
    for call in state.waiting_calls() {
        if call.has_unknown_step() {
            related.unknown.push((session.clone(), call.as_unknown()));
        }
        related.waiting.push((session.clone(), call.as_unknown()));
    }
}

impl Shared {
    /// Has the root above `child` record that `child` has an unknown call. It is boxed because a commit calls it.
    pub(crate) fn tell_root<'a>(&'a self, child: &'a SessionKey, parent: &'a SessionId) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let root = self.root_above(child, parent).await?;
            let told = self.control(&root, |draft, _| {
                if draft.state().children_with_unknown_calls().contains(&child.id) {
                    return Ok(());
                }
                draft.push(None, EventBody::ChildUnknown(ChildUnknown::new(child.id.clone())))
            });
            match told.await {
                // Such a root runs no more turns, and must not keep its child from storing the result.
                Err(error) if matches!(error.code(), "session.not_found" | "session.read_only" | "store.corrupt") => {
                    Ok(())
                }
                told => told,
            }
        })
    }

    /// The calls of the rest of `session`'s family. `children` are those that its own journal names.
    pub(crate) async fn related_calls(
        &self,
        session: &SessionKey,
        parent: Option<&SessionId>,
        mut children: Vec<SessionId>,
    ) -> Result<RelatedCalls> {
        let mut related = RelatedCalls::default();
        if let Some(parent) = parent {
            let root = self.root_above(session, parent).await?;
            if let Some(state) = self.state_if_present(&root).await? {
                add(&mut related, &root.id, &state, state.unknown_calls().iter());
                children = state.children_with_unknown_calls().to_vec();
            }
        }
        for child in children.into_iter().filter(|child| *child != session.id) {
            if let Some(state) = self.state_if_present(&session.sibling(child.clone())).await? {
                add(&mut related, &child, &state, own_unknown_calls(&state));
            }
        }
        Ok(related)
    }

    /// The highest session above `session`, whose parent is `parent`.
    async fn root_above(&self, session: &SessionKey, parent: &SessionId) -> Result<SessionKey> {
        let mut root = session.sibling(parent.clone());
        // A host chooses parents freely, so they may form a circle.
        let mut seen = HashSet::from([session.id.clone(), parent.clone()]);
        loop {
            let head = retry::call(self.give_up_at(), || self.store.0.head(&root)).await?;
            match head.and_then(|head| head.header.parent) {
                Some(above) if seen.insert(above.clone()) => root = root.sibling(above),
                _ => return Ok(root),
            }
        }
    }

    async fn state_if_present(&self, session: &SessionKey) -> Result<Option<Arc<SessionState>>> {
        match self.load(&self.slots.slot(session)).await {
            Ok((_, folded)) => Ok(Some(folded.state)),
            Err(error) if error.code() == "session.not_found" => Ok(None),
            Err(error) => Err(error),
        }
    }
}

//! Removing a session with its children.

use std::collections::HashSet;

use keelwork_core::log::{Head, List, RemoveOutcome, SessionKind};
use keelwork_core::state::SessionState;
use keelwork_core::{Error, Result, Role, SessionKey, hook, sessions::RemoveSession};

use crate::change::{Shared, contended};
use crate::family::own_unknown_calls;
use crate::lease::{Document, Holding, busy};
use crate::rules::standing;

pub(crate) async fn remove(shared: &Shared, request: &RemoveSession) -> Result<()> {
    let session = &request.session;
    let mut root = match shared.store.head(session).await {
        Err(error) if error.code() == "store.corrupt" && request.role == Role::Owner => {
            return remove_damaged(shared, request).await;
        }
        head => head?,
    };
    for _ in 0..20 {
        let incarnation = root.header.incarnation;
        if remove_once(shared, root, request).await? {
            return Ok(());
        }
        match shared.store.0.head(session).await? {
            Some(head) if head.header.incarnation == incarnation => root = head,
            _ => return Ok(()),
        }
    }
    Err(contended(session))
}

/// Removes a session whose own head cannot be read.
async fn remove_damaged(shared: &Shared, request: &RemoveSession) -> Result<()> {
    let family = Family::below(shared, &request.session).await?;
    let removed = family.remove(shared, request).await?
        && shared.store.remove_damaged(&request.session, shared.give_up_at()).await? != RemoveOutcome::Conflict;
    if removed { Ok(()) } else { Err(contended(&request.session)) }
}

/// `false` if one of the family changed meanwhile.
async fn remove_once(shared: &Shared, root: Head, request: &RemoveSession) -> Result<bool> {
    let mut family = Family::below(shared, &root.header.key).await?;
    family.readable.insert(0, root);
    family.remove(shared, request).await
}

/// Sessions that descend from one, and are removed together.
#[derive(Default)]
pub(crate) struct Family {
    /// Each comes after its parent.
    pub(crate) readable: Vec<Head>,
    damaged: Vec<SessionKey>,
}

impl Family {
    /// The descendants of `root`.
    async fn below(shared: &Shared, root: &SessionKey) -> Result<Self> {
        Self::chosen_below(shared, root, |_| true).await
    }

    /// The descendants of `root`, without those that are not `chosen` and all below those.
    pub(crate) async fn chosen_below(
        shared: &Shared,
        root: &SessionKey,
        chosen: impl Fn(&Head) -> bool,
    ) -> Result<Self> {
        let mut family = Self::default();
        let mut seen = HashSet::from([root.id.clone()]);
        let mut parents = vec![root.id.clone()];
        while let Some(parent) = parents.pop() {
            let mut list = List::new(root.owner.clone());
            list.kind = None;
            list.parent = Some(parent);
            loop {
                let page = shared.store.0.list(list.clone()).await?;
                list.after = page.items.last().map(Into::into);
                for head in
                    page.items.into_iter().filter(|head| chosen(head) && seen.insert(head.header.key.id.clone()))
                {
                    parents.push(head.header.key.id.clone());
                    family.readable.push(head);
                }
                for session in page.damaged.into_iter().filter(|session| seen.insert(session.id.clone())) {
                    parents.push(session.id.clone());
                    family.damaged.push(session);
                }
                if !page.has_more {
                    break;
                }
            }
        }
        Ok(family)
    }

    /// `false` if one of them changed meanwhile.
    async fn remove(&self, shared: &Shared, request: &RemoveSession) -> Result<bool> {
        for head in &self.readable {
            let (slot, document) = (shared.slots.slot(&head.header.key), Document::of(head).unwrap_or_default());
            if shared.holding(&slot, head, &document).await != Holding::Free {
                return Err(busy(&head.header.key));
            }
            let is_owner = request.role == Role::Owner;
            if head.header.kind != SessionKind::Conversation || (is_owner && request.force) {
                continue;
            }
            // A state that is newer than `head` is harmless, since the removal then meets a conflict.
            match shared.load(&slot).await {
                Ok((latest, folded)) => check_removable(request, &latest, &folded.state)?,
                Err(error) if error.code() == "session.not_found" => return Ok(false),
                // Removal is the one thing that can still be done with a damaged session.
                Err(error) if error.code() == "store.corrupt" && is_owner => {}
                Err(error) => return Err(error),
            }
        }
        for session in &self.damaged {
            if shared.store.remove_damaged(session, shared.give_up_at()).await? == RemoveOutcome::Conflict {
                return Ok(false);
            }
        }
        // Children first, so that after a crash what is left can still be found.
        for head in self.readable.iter().rev() {
            let header = &head.header;
            if shared.store.remove(head, shared.give_up_at()).await? == RemoveOutcome::Conflict {
                return Ok(false);
            }
            shared.cache.lock().take(&header.key);
            for removal in &shared.removal_hooks {
                if let Err(error) = hook::attempt("removal", async { removal.removed(header.clone()).await }).await {
                    tracing::warn!(%error, "something of a removed session was left behind");
                }
            }
        }
        Ok(true)
    }
}

/// The journal is the only record of an unknown call, and the only guard against repeating it.
fn check_removable(request: &RemoveSession, head: &Head, state: &SessionState) -> Result<()> {
    standing::check_approvals(request.role, state, head.now)?;
    let session = &head.header.key.id;
    let unknown: Vec<_> = if *session == request.session.id {
        state.unknown_calls().iter().collect()
    } else {
        own_unknown_calls(state).collect()
    };
    let mut calls: Vec<_> = unknown.into_iter().map(|call| (&call.tool, &call.call, call.role)).collect();
    if let Some(turn) = state.last_turn() {
        // Nobody holds the session, so these were cut off in mid-call.
        let cut_off = state.open_calls().filter(|open| open.may_have_acted());
        calls.extend(cut_off.map(|open| (&open.call.name, &open.call.id, turn.started.principal.role)));
    }
    let Some((tool, call, role)) = calls.into_iter().max_by_key(|(_, _, role)| *role) else { return Ok(()) };
    if request.force {
        return standing::check_role(request.role, role, "remove a session in which its call is unknown");
    }
    let message = format!(
        "the outcome of the `{tool}` call {call} in session `{session}` is unknown, and removal would lose the only \
         record of it; settle the call first, or force the removal"
    );
    Err(Error::new("session.unknown_calls", message))
}

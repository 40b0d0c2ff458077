//! Removing a session with its children.

use std::collections::HashSet;

use futures_util::TryStreamExt;
use keelwork_core::log::{Commit, Head, Header, List, RemoveOutcome, SessionKind};
use keelwork_core::state::SessionState;
use keelwork_core::{Error, Result, Role, SessionKey, Timestamp, hook, sessions::RemoveSession};
use keelwork_durable::retry::{Settled, contended};

use crate::change::Shared;
use crate::family::own_unknown_calls;
use crate::journal;
use crate::lease::{Document, Holding, busy};
use crate::rules::standing;
use crate::store::check_id;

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
        let header = root.header.clone();
        if Family::of(shared, root).await?.remove(shared, request).await? {
            return keelwork_durable::debt::wake_creditor(&*shared.store.0, &header).await;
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
    announce(shared, &request.session).await?;
    let removed = family.remove(shared, request).await? && remove_one_damaged(shared, &request.session).await?;
    if removed { Ok(()) } else { Err(contended(&request.session)) }
}

/// Sessions that descend from one, and are removed together.
#[derive(Default)]
pub(crate) struct Family {
    /// Each comes after its parent.
    pub(crate) readable: Vec<Head>,
    pub(crate) damaged: Vec<SessionKey>,
}

impl Family {
    /// `root`, then its descendants.
    pub(crate) async fn of(shared: &Shared, root: Head) -> Result<Self> {
        let mut family = Self::below(shared, &root.header.key).await?;
        family.readable.insert(0, root);
        Ok(family)
    }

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
            let mut pages = journal::pages(&shared.store, list);
            while let Some(page) = pages.try_next().await? {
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
            }
        }
        Ok(family)
    }

    /// `false` if one of them changed meanwhile.
    pub(crate) async fn remove(&self, shared: &Shared, request: &RemoveSession) -> Result<bool> {
        for head in &self.readable {
            check(shared, head, request).await?;
        }
        for head in &self.readable {
            announce(shared, &head.header.key).await?;
        }
        for session in &self.damaged {
            announce(shared, session).await?;
        }
        // The checks and hooks take time, and a conflict at the root would come only after its children are gone.
        let has_children = self.readable.len() + self.damaged.len() > 1;
        if has_children && self.has_changed(shared).await? {
            return Ok(false);
        }
        let is_root = |head: &Head| head.header.key == request.session;
        let Some((root, children)) = self.readable.split_first().filter(|(head, _)| has_children && is_root(head))
        else {
            return self.remove_with(shared, &self.readable).await;
        };
        // The hooks may have taken long since `root` was read.
        let Some(latest) = shared.store.0.head(&root.header.key).await? else { return Ok(false) };
        let until = latest.now + shared.options.lease();
        let Some(root) = mark_as_being_removed(shared, root, Some(until)).await? else { return Ok(false) };
        let removed = async { Ok(self.remove_with(shared, children).await? && remove_one(shared, &root).await?) }.await;
        if !matches!(removed, Ok(true)) {
            // If this fails too, the mark runs out.
            let _ = mark_as_being_removed(shared, &root, None).await;
        }
        removed
    }

    /// Removes the damaged sessions, and then those at `heads`.
    async fn remove_with(&self, shared: &Shared, heads: &[Head]) -> Result<bool> {
        for session in &self.damaged {
            if !remove_one_damaged(shared, session).await? {
                return Ok(false);
            }
        }
        // Children first, so that after a crash what is left can still be found.
        for head in heads.iter().rev() {
            if !remove_one(shared, head).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn has_changed(&self, shared: &Shared) -> Result<bool> {
        for head in self.readable.iter().rev() {
            let latest = shared.store.0.head(&head.header.key).await?;
            if latest.is_some_and(|it| it.revision != head.revision || it.header.incarnation != head.header.incarnation)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Keeps every change out of the session `until` then, so that none finds it with some of its children gone. Gives its
/// new head, or `None` if it is no longer at `head`.
async fn mark_as_being_removed(shared: &Shared, head: &Head, until: Option<Timestamp>) -> Result<Option<Head>> {
    let document = Document { removing_until: until, ..Document::of(head).unwrap_or_default() };
    let mut marked = head.clone();
    marked.state = document.to_bytes();
    let mut commit = Commit::on(head);
    commit.state = Some(marked.state.clone());
    match shared.store.commit(&commit, shared.give_up_at()).await {
        Ok(Settled::Committed(receipt)) => marked.revision = receipt.revision,
        Ok(Settled::Conflict | Settled::Expired) => return Ok(None),
        // Removal is how room is made, and a store that is full takes no turn either.
        Err(error) if error.code() == "store.full" => return Ok(Some(head.clone())),
        Err(error) => return Err(error),
    }
    Ok(Some(marked))
}

/// Refuses to remove the session at `head`, as part of `request`, if it is in use or its record is still needed.
pub(crate) async fn check(shared: &Shared, head: &Head, request: &RemoveSession) -> Result<()> {
    let slot = shared.slots.slot(&head.header.key);
    if shared.holding(&slot, head, &Document::of(head).unwrap_or_default()).await != Holding::Free {
        return Err(busy(&head.header.key));
    }
    let is_owner = request.role == Role::Owner;
    if head.header.kind != SessionKind::Conversation || (is_owner && request.force) {
        return Ok(());
    }
    // A state that is newer than `head` is harmless, since the removal then meets a conflict.
    match shared.load(&slot).await {
        Ok((latest, folded)) => check_removable(request, &latest, &folded.state),
        Err(error) if error.code() == "session.not_found" => Ok(()),
        // Removal is the one thing that can still be done with a damaged session.
        Err(error) if error.code() == "store.corrupt" && is_owner => Ok(()),
        Err(error) => Err(error),
    }
}

/// Tells the removal hooks of a session that is about to go, unless it is a plugin's document.
pub(crate) async fn announce(shared: &Shared, session: &SessionKey) -> Result<()> {
    if check_id(session).is_err() {
        return Ok(());
    }
    for removal in &shared.removal_hooks {
        hook::attempt("removal", async { removal.removing(session, journal::events(&shared.store, session)).await })
            .await?;
    }
    Ok(())
}

/// `false` if the session is no longer at `head`.
async fn remove_one(shared: &Shared, head: &Head) -> Result<bool> {
    let outcome = shared.store.remove(head, shared.give_up_at()).await?;
    shared.cache.lock().take(&head.header.key);
    if outcome != RemoveOutcome::Removed {
        return Ok(false);
    }
    clean_up_or_warn(shared, &head.header).await;
    Ok(true)
}

/// `false` if the session's head can be read after all. The hooks get a header in which only the key is the session's.
async fn remove_one_damaged(shared: &Shared, session: &SessionKey) -> Result<bool> {
    if shared.store.remove_damaged(session, shared.give_up_at()).await? == RemoveOutcome::Conflict {
        return Ok(false);
    }
    if check_id(session).is_ok() {
        clean_up_or_warn(shared, &session.clone().into()).await;
    }
    Ok(true)
}

async fn clean_up_or_warn(shared: &Shared, header: &Header) {
    for error in clean_up(shared, header).await {
        tracing::warn!(%error, "could not clean up all the data of a removed session");
    }
}

/// Has every removal hook delete what it keeps for a session, and returns their failures.
pub(crate) async fn clean_up(shared: &Shared, header: &Header) -> Vec<Error> {
    let mut failures = Vec::new();
    for removal in &shared.removal_hooks {
        failures.extend(hook::attempt("removal", async { removal.removed(header.clone()).await }).await.err());
    }
    failures
}

/// The journal is the only record of an unknown call, and the only guard against repeating it.
fn check_removable(request: &RemoveSession, head: &Head, state: &SessionState) -> Result<()> {
    standing::check_waits(request.role, state, head.now)?;
    let session = &head.header.key.id;
    let unknown: Vec<_> = if *session == request.session.id {
        state.unknown_calls().iter().collect()
    } else {
        own_unknown_calls(state).collect()
    };
    let mut calls: Vec<_> = unknown.into_iter().map(|call| (&call.tool, &call.call, call.role)).collect();
    // Nobody holds the session, so these wait, or were cut off in mid-call.
    let unfinished = state.waiting_calls().chain(state.open_calls().filter(|open| open.may_have_acted()));
    calls.extend(
        unfinished.filter_map(|it| Some((&it.call.name, &it.call.id, state.turn(it.turn())?.started.principal.role))),
    );
    let Some((tool, call, role)) = calls.into_iter().max_by_key(|(_, _, role)| *role) else { return Ok(()) };
    if request.force {
        return standing::check_role(
            request.role,
            role,
            "remove the session while one of that turn's calls is pending or has an unknown outcome",
        );
    }
    let message = format!(
        "the outcome of the `{tool}` call {call} in session `{session}` is pending or unknown, and removal would lose \
         the only record of it; cancel or settle the call first, or force the removal"
    );
    Err(Error::new("session.unknown_calls", message))
}

//! Removing the sessions that have been inactive for long, unless they are still in use.

use keelwork_core::log::{Head, List, SessionKind};
use keelwork_core::sessions::{KeptBecause, Pending, Prune, Pruned, RemoveSession};
use keelwork_core::{Result, Timestamp};

use crate::change::Shared;
use crate::journal::page_of;
use crate::tree::Family;

pub(crate) async fn page(shared: &Shared, request: Prune) -> Result<Pruned> {
    let owner = request.owner.as_ref();
    let mut list = List::all_owners().recent();
    // Ages are on the store's clock, which comes with any head.
    list.limit = 1;
    let any = page_of(&shared.store, owner, list.clone()).await?.items.pop();
    let now = any.map_or_else(Timestamp::now, |head| head.now);
    let age = u64::try_from(request.older_than.as_millis()).unwrap_or(u64::MAX);
    let cutoff = Timestamp::from_millis(now.as_millis().saturating_sub(age));

    list.active_before = Some(cutoff);
    list.after = request.after;
    list.limit = request.limit.max(1);
    let old = page_of(&shared.store, owner, list).await?;
    let mut pruned = Pruned::default();
    pruned.next = old.next();
    pruned.kept.extend(old.damaged.into_iter().map(|session| (session, KeptBecause::Unreadable)));
    for root in old.items {
        if has_parent(shared, &root).await? {
            continue;
        }
        let session = root.header.key.clone();
        let kept = match remove_unless_in_use(shared, root, cutoff).await {
            Ok(kept) => kept,
            Err(error) => match error.code() {
                "session.not_found" => continue,
                "turn.busy" => Some(KeptBecause::Running),
                "session.unknown_calls" => Some(KeptBecause::Unknown),
                "store.corrupt" => Some(KeptBecause::Unreadable),
                _ => return Err(error),
            },
        };
        match kept {
            Some(reason) => pruned.kept.push((session, reason)),
            None => pruned.removed.push(session),
        }
    }
    Ok(pruned)
}

/// A host chooses parents freely, so a child's may not exist, and then nothing else would ever remove the child.
async fn has_parent(shared: &Shared, head: &Head) -> Result<bool> {
    let Some(parent) = &head.header.parent else { return Ok(false) };
    match shared.store.0.head(&head.header.key.sibling(parent.clone())).await {
        Ok(parent) => Ok(parent.is_some()),
        Err(error) if error.code() == "store.corrupt" => Ok(true),
        Err(error) => Err(error),
    }
}

/// The removal applies only to the heads that were judged here, so a session that has just been used stays.
async fn remove_unless_in_use(shared: &Shared, root: Head, cutoff: Timestamp) -> Result<Option<KeptBecause>> {
    let request = RemoveSession::new(root.header.key.clone());
    let family = Family::of(shared, root).await?;
    if !family.damaged.is_empty() {
        return Ok(Some(KeptBecause::Unreadable));
    }
    for head in &family.readable {
        if let Some(reason) = use_of(shared, head, cutoff).await? {
            return Ok(Some(reason));
        }
    }
    let is_removed = family.remove(shared, &request).await?;
    Ok((!is_removed).then_some(KeptBecause::Running))
}

/// Unknown calls are left to the removal, which knows a child's own from those that it only copied.
async fn use_of(shared: &Shared, head: &Head, cutoff: Timestamp) -> Result<Option<KeptBecause>> {
    if head.header.kind == SessionKind::Internal {
        return Ok(head.wake_at.map(|_| KeptBecause::Scheduled));
    }
    if head.active_at >= cutoff {
        return Ok(Some(KeptBecause::ActiveChild));
    }
    let (latest, folded) = shared.load(&shared.slots.slot(&head.header.key)).await?;
    let state = folded.state;
    let reason = if state.unreadable(&shared.options.known_events).is_some() {
        Some(KeptBecause::Unreadable)
    } else if latest.revision != head.revision || state.open_turn().is_some() {
        Some(KeptBecause::Running)
    } else if head.wake_at.is_some() || Pending::of(&state).any(|pending| !matches!(pending, Pending::Unknown(_))) {
        Some(KeptBecause::Waiting)
    } else {
        None
    };
    Ok(reason)
}

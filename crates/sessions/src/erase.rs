//! Erasing everything of one owner's.

use futures_util::{TryStreamExt, future::join_all};
use keelwork_core::log::{Head, Header, List, Remove, RemoveOutcome, SessionKind};
use keelwork_core::sessions::{EraseOwner, RemoveSession};
use keelwork_core::{Error, Owner, Result, SessionKey, label};
use keelwork_durable::removal::IN_USE;
use keelwork_durable::retry::{self, contended};

use crate::change::Shared;
use crate::{journal, store::check_id, tree};

/// How often the owner's sessions are gone through while something else keeps making or changing them.
const MAX_PASSES: usize = 20;
/// So many sessions share the store's syncs. Pruning cannot do the same, since its hooks run after the removal, and a
/// kill would skip them for the whole batch.
const REMOVALS_AT_ONCE: usize = 16;

/// The store's own erasure takes no notice of leases, so each conversation is first removed at a revision at which it
/// was seen to be free. A turn that begins meanwhile then stops the erasure, and is not cut off in mid-call.
pub(crate) async fn erase_owner(shared: &Shared, erase: &EraseOwner) -> Result<()> {
    let conversations = || journal::pages(&shared.store, List::new(erase.owner.clone()));
    for pass in 1.. {
        // A refusal should come before anything is removed.
        check_documents(shared, erase).await?;
        let mut pages = conversations();
        let mut last_found = None;
        let mut damaged = Vec::new();
        while let Some(page) = pages.try_next().await? {
            for head in page.items {
                check(shared, &head, erase).await?;
                last_found = Some(head.header.key);
            }
            damaged.extend(page.damaged);
        }
        for session in damaged.into_iter().filter(|session| check_id(session).is_ok()) {
            run_hooks(shared, &session.into()).await?;
        }
        match last_found {
            None => break,
            Some(session) if pass > MAX_PASSES => return Err(contended(&session)),
            Some(_) => {}
        }

        let mut pages = conversations();
        while let Some(page) = pages.try_next().await? {
            for batch in page.items.chunks(REMOVALS_AT_ONCE) {
                remove_together(shared, batch, erase).await?;
            }
        }
    }
    if is_reserved(&erase.owner) {
        return erase_unshared(shared, &erase.owner).await;
    }
    shared.store.0.erase_owner(&erase.owner).await
}

/// One that has changed is left for the next pass. After a refusal, those whose hooks have run are still removed.
async fn remove_together(shared: &Shared, batch: &[Head], erase: &EraseOwner) -> Result<()> {
    let mut cleaned_up = Vec::new();
    let preparing = async {
        for head in batch {
            check(shared, head, erase).await?;
            run_hooks(shared, &head.header).await?;
            cleaned_up.push(head);
        }
        Ok(())
    };
    let prepared = preparing.await;
    for removed in join_all(cleaned_up.into_iter().map(|head| remove(shared, head))).await {
        removed?;
    }
    prepared
}

async fn run_hooks(shared: &Shared, header: &Header) -> Result<()> {
    tree::announce(shared, &header.key).await?;
    tree::clean_up(shared, header).await.into_iter().next().map_or(Ok(()), Err)
}

/// `false` if the session is no longer at `head`. It leaves no costs and no mark, which would only be erased next.
async fn remove(shared: &Shared, head: &Head) -> Result<bool> {
    let request = Remove::new(head.header.key.clone(), head.header.incarnation, head.revision);
    let outcome = retry::call(shared.give_up_at(), || shared.store.0.remove(request.clone())).await?;
    shared.cache.lock().take(&head.header.key);
    Ok(outcome == RemoveOutcome::Removed)
}

/// Removes what the reserved owner's conversations have left: their documents, and those of them that are damaged.
async fn erase_unshared(shared: &Shared, owner: &Owner) -> Result<()> {
    let mut list = List::new(owner.clone());
    list.kind = None;
    let mut pages = journal::pages(&shared.store, list);
    while let Some(page) = pages.try_next().await? {
        for head in page.items.iter().filter(|head| !is_shared(&head.header)) {
            // A conversation that is here now was made after the checks.
            if head.header.kind == SessionKind::Conversation || !remove(shared, head).await? {
                return Err(contended(&head.header.key));
            }
        }
        for session in page.damaged.iter().filter(|session| !may_be_shared(session)) {
            let outcome = retry::call(shared.give_up_at(), || shared.store.0.remove_damaged(session)).await?;
            if outcome == RemoveOutcome::Conflict {
                return Err(contended(session));
            }
        }
    }
    Ok(())
}

/// Refuses an erasure without force while a plugin says that one of the owner's documents is in use.
async fn check_documents(shared: &Shared, erase: &EraseOwner) -> Result<()> {
    if erase.force {
        return Ok(());
    }
    let mut list = List::new(erase.owner.clone()).label(IN_USE, label::YES);
    list.kind = Some(SessionKind::Internal);
    list.limit = 1;
    let Some(head) = shared.store.0.list(list).await?.items.pop() else { return Ok(()) };
    let message = format!(
        "`{}` records work that is running, awaits a cleanup or has an unknown outcome, and erasing it would lose \
         the only record of that work; finish or settle the work first, or force the erasure",
        head.header.key.id
    );
    Err(Error::new("session.unknown_calls", message))
}

/// Checks a child as the removal of its parent would.
async fn check(shared: &Shared, head: &Head, erase: &EraseOwner) -> Result<()> {
    let key = &head.header.key;
    let mut request = RemoveSession::new(key.sibling(head.header.parent.as_ref().unwrap_or(&key.id).clone()));
    request.force = erase.force;
    tree::check(shared, head, &request).await
}

/// Whether this is the owner that holds what all the others share. In an older store it may be a customer too.
pub(crate) fn is_reserved(owner: &Owner) -> bool {
    owner.as_str() == Owner::RESERVED
}

/// Whether this is a document of the reserved owner that is part of no conversation.
pub(crate) fn is_shared(header: &Header) -> bool {
    may_be_shared(&header.key) && header.parent.is_none()
}

/// As [`is_shared`], for a session of which only the key can be read.
pub(crate) fn may_be_shared(session: &SessionKey) -> bool {
    is_reserved(&session.owner) && check_id(session).is_err()
}

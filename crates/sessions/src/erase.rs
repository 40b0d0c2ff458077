//! Erasing everything of one owner's.

use futures_util::TryStreamExt;
use keelwork_core::log::{Head, List};
use keelwork_core::sessions::{EraseOwner, RemoveSession};
use keelwork_core::{Error, Owner, Result};
use keelwork_durable::retry::contended;

use crate::change::Shared;
use crate::{journal, tree};

/// How often the owner's sessions are gone through while something else keeps making or changing them.
const MAX_PASSES: usize = 20;

/// The store's own erasure takes no notice of leases, so each conversation is first removed at a revision at which it
/// was seen to be free. A turn that begins meanwhile then stops the erasure, and is not cut off in mid-call.
pub(crate) async fn erase_owner(shared: &Shared, erase: &EraseOwner) -> Result<()> {
    check_owner(&erase.owner)?;
    let conversations = || journal::pages(&shared.store, List::new(erase.owner.clone()));
    for pass in 1.. {
        // A refusal should come before anything is removed.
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
        for session in &damaged {
            tree::announce(shared, session).await?;
        }
        match last_found {
            None => break,
            Some(session) if pass > MAX_PASSES => return Err(contended(&session)),
            Some(_) => {}
        }

        let mut pages = conversations();
        while let Some(page) = pages.try_next().await? {
            for head in page.items {
                check(shared, &head, erase).await?;
                tree::announce(shared, &head.header.key).await?;
                tree::clean_up(shared, &head.header).await.into_iter().next().map_or(Ok(()), Err)?;
                // One that has changed is left for the next pass.
                tree::remove_one(shared, &head).await?;
            }
        }
    }
    shared.store.0.erase_owner(&erase.owner).await
}

/// Checks a child as the removal of its parent would.
async fn check(shared: &Shared, head: &Head, erase: &EraseOwner) -> Result<()> {
    let key = &head.header.key;
    let mut request = RemoveSession::new(key.sibling(head.header.parent.as_ref().unwrap_or(&key.id).clone()));
    request.force = erase.force;
    tree::check(shared, head, &request).await
}

/// Refuses the owner that holds what all the others share, whoever may have signed up under its name.
pub(crate) fn check_owner(owner: &Owner) -> Result<()> {
    if owner.as_str() == Owner::RESERVED {
        let message = format!("the owner `{owner}` is reserved for what all owners share; name another");
        return Err(Error::new("input.invalid_id", message));
    }
    Ok(())
}

//! Removing a session, and what a conversation leaves behind: its [costs](crate::costs), and a mark on its id.
//!
//! Events are numbered from 1 in every session, so a number that was read from a removed session would also fit its
//! successor. The mark tells the two apart. It is an empty internal session, named by a digest of the id, with the
//! incarnation of the first session that had the id. It is written once and never changes.

use std::sync::Arc;

use keelwork_core::log::{Create, Head, Header, Remove, RemoveOutcome, SessionKind, SessionLog};
use keelwork_core::{Digest, Incarnation, Result, Seq, SessionId, SessionKey};
use tokio::time::Instant;

use crate::costs::{Costs, CountedFrom};
use crate::retry;

/// The label of a document whose loss would cut off work on the outside world, or hide what that work did. While a
/// document has it, with the value [`YES`](keelwork_core::label::YES), its owner is erased only by force.
pub const IN_USE: &str = "keelwork.in_use";

/// Removes a session if it is still at `head`. Its children are the caller's to remove first.
pub async fn remove(log: &Arc<dyn SessionLog>, head: &Head, give_up: Instant) -> Result<RemoveOutcome> {
    let Header { key, incarnation, kind, .. } = &head.header;
    let request = Remove::new(key.clone(), *incarnation, head.revision);
    let removal = retry::call(give_up, || log.remove(request.clone()));
    // No other session has costs, or a client with a cursor into it.
    if *kind != SessionKind::Conversation || head.last_seq == Seq(0) {
        return removal.await;
    }
    let from = skip_damage(key, CountedFrom::read(log, &key.owner).await)?;
    let costs = Costs::of(&**log, head, from).await?.unwrap_or_default();
    let leave_behind = || async {
        mark(&**log, key, *incarnation, give_up).await?;
        skip_damage(key, costs.preserve(log, head).await)
    };
    in_order(leave_behind, removal).await
}

/// Removes a session if its head still cannot be read.
pub async fn remove_damaged(log: &dyn SessionLog, session: &SessionKey, give_up: Instant) -> Result<RemoveOutcome> {
    let incarnation = Incarnation::random();
    in_order(|| mark(log, session, incarnation, give_up), retry::call(give_up, || log.remove_damaged(session))).await
}

/// Whether an earlier session, since removed, had the id of the session with this header.
pub async fn is_id_reused(log: &dyn SessionLog, header: &Header) -> Result<bool> {
    let mark = log.head(&mark_of(&header.key)?).await?;
    Ok(mark.is_some_and(|mark| mark.header.incarnation != header.incarnation))
}

/// What is left behind comes first, so that no crash loses it. It is harmless if the removal does not follow.
async fn in_order<F: Future<Output = Result<()>>>(
    leave_behind: impl Fn() -> F,
    removal: impl Future<Output = Result<RemoveOutcome>>,
) -> Result<RemoveOutcome> {
    match leave_behind().await {
        Ok(()) => removal.await,
        // Removal is how room is made.
        Err(error) if error.code() == "store.full" => {
            let outcome = removal.await?;
            leave_behind().await.map(|()| outcome)
        }
        Err(error) => Err(error),
    }
}

async fn mark(log: &dyn SessionLog, session: &SessionKey, incarnation: Incarnation, give_up: Instant) -> Result<()> {
    let mut create = Create::internal(mark_of(session)?);
    create.header.incarnation = incarnation;
    skip_damage(session, retry::call(give_up, || log.create(create.clone())).await.map(drop))
}

/// A damaged document stays damaged, so it would otherwise block the removal of `session` for good.
fn skip_damage<T: Default>(session: &SessionKey, result: Result<T>) -> Result<T> {
    match result {
        Err(error) if error.code() == "store.corrupt" => {
            tracing::warn!(owner = %session.owner, session = %session.id, %error, "a removal skipped a damaged document");
            Ok(T::default())
        }
        result => result,
    }
}

fn mark_of(session: &SessionKey) -> Result<SessionKey> {
    let digest = Digest::of(session.id.as_str().as_bytes());
    Ok(session.sibling(SessionId::new(format!("{}removed:{digest}", SessionId::RESERVED_PREFIX))?))
}

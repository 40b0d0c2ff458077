//! Telling a session from a removed one that had its id.
//!
//! Events are numbered from 1 in every session, so a number that was read from a removed session would also fit its
//! successor. A removal therefore leaves a marker: an empty internal session, named by a digest of the id, with the
//! incarnation of the first session that had the id. It is written once and never changes.

use super::{Create, Header, SessionLog};
use crate::{Digest, Incarnation, Result, SessionId, SessionKey};

fn marker_of(session: &SessionKey) -> Result<SessionKey> {
    let digest = Digest::of(session.id.as_str().as_bytes());
    Ok(session.sibling(SessionId::new(format!("{}removed:{digest}", SessionId::RESERVED_PREFIX))?))
}

/// Records that `session` is about to be removed. It is harmless to repeat, and if the removal does not follow.
///
/// For a damaged session whose incarnation is not known, give a random one.
pub async fn retire_id(log: &dyn SessionLog, session: &SessionKey, incarnation: Incarnation) -> Result<()> {
    let mut create = Create::internal(marker_of(session)?);
    create.header.incarnation = incarnation;
    log.create(create).await.map(drop)
}

/// Whether an earlier session, since [removed](retire_id), had the id of the session with this header.
pub async fn is_id_reused(log: &dyn SessionLog, header: &Header) -> Result<bool> {
    let marker = log.head(&marker_of(&header.key)?).await?;
    Ok(marker.is_some_and(|marker| marker.header.incarnation != header.incarnation))
}

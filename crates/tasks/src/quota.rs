//! Holding a set of documents to a limit, among any number of processes.
//!
//! A list counts the documents that are stored. Those that are about to be stored have a reservation, and reservations
//! are made one at a time, by compare-and-swap. So every earlier request is either reserved or counted.

use std::{collections::BTreeSet, time::Duration};

use keelwork_core::{Error, Result, SessionId, SessionKey, Timestamp, Unique, log::List};
use keelwork_durable::retry::{Conflicts, contended};
use keelwork_durable::{Document, Documents};
use serde::{Deserialize, Serialize};

/// How long a reservation stands if its process does not finish.
const RESERVATION: Duration = Duration::from_secs(60);

/// A limit on a set of documents.
pub(crate) struct Quota {
    /// Where the reservations are kept.
    pub(crate) key: SessionKey,
    /// The session that they are removed with.
    pub(crate) parent: Option<SessionId>,
    /// The documents that count. Its `limit` is the most that there may be.
    pub(crate) members: List,
    /// The error when there is no room.
    pub(crate) refusal: Error,
}

#[derive(Serialize, Deserialize)]
struct Reservations {
    parent: Option<SessionId>,
    open: Vec<Reservation>,
}

#[derive(Serialize, Deserialize)]
struct Reservation {
    request: Unique,
    member: SessionId,
    until: Timestamp,
}

impl Document for Reservations {
    fn parent(&self) -> Option<SessionId> {
        self.parent.clone()
    }
}

impl Quota {
    /// If there is room, awaits `value` and stores it under `key`. Returns the document that has the key afterwards,
    /// which is another request's if that came first.
    pub(crate) async fn insert<T: Document + Clone>(
        &self,
        documents: &Documents<T>,
        key: &SessionKey,
        value: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let reservations = Documents::new(documents.log().clone());
        let request = Unique::random();
        let until = self.reserve(&reservations, documents, request, &key.id).await?;
        let value = value.await?;
        let stored = documents.change(key, |draft| {
            // With no head this is the machine's clock, which says nothing about `until`. Reading it has the rule run
            // again, on the store's clock, before anything is stored.
            let now = draft.now();
            if draft.value.is_none() && (draft.head().is_none() || now < until) {
                draft.value = Some(value.clone());
            }
            draft.value.clone().ok_or_else(|| contended(key))
        });
        let stored = stored.await?;
        let freed = reservations.change(&self.key, |draft| {
            if let Some(reservations) = &mut draft.value {
                reservations.open.retain(|reservation| reservation.request != request);
            }
            Ok(())
        });
        // If this fails, the reservation runs out by itself.
        let _ = freed.await;
        Ok(stored)
    }

    /// Returns when the reservation runs out. A refusal writes nothing.
    async fn reserve<T: Document>(
        &self,
        reservations: &Documents<Reservations>,
        documents: &Documents<T>,
        request: Unique,
        member: &SessionId,
    ) -> Result<Timestamp> {
        let mut conflicts = Conflicts::default();
        loop {
            let mut draft = reservations.draft(&self.key).await?;
            let now = draft.now();
            let mut open = draft.value.take().map(|reservations| reservations.open).unwrap_or_default();
            open.retain(|reservation| now < reservation.until);

            if !self.has_room(documents, &open, member).await? {
                let reserved = open.len();
                open = self.unfulfilled(documents, open).await?;
                // The list is read again, since it must be newer than the finding that a member is stored.
                if open.len() == reserved || !self.has_room(documents, &open, member).await? {
                    return Err(self.refusal.clone());
                }
            }

            let until = now + RESERVATION;
            open.push(Reservation { request, member: member.clone(), until });
            draft.value = Some(Reservations { parent: self.parent.clone(), open });
            if reservations.save(&draft).await? {
                return Ok(until);
            }
            conflicts.lost(&self.key).await?;
        }
    }

    async fn has_room<T: Document>(
        &self,
        documents: &Documents<T>,
        open: &[Reservation],
        member: &SessionId,
    ) -> Result<bool> {
        let stored = documents.page(self.members.clone()).await?;
        let mut others: BTreeSet<_> = open.iter().map(|reservation| &reservation.member).collect();
        others.extend(stored.items.iter().map(|stored| &stored.head.header.key.id));
        others.remove(member);
        Ok(others.len() < self.members.limit)
    }

    /// The reservations whose member is not stored. A crash or an outage can leave one behind after its member is, and it
    /// must not go on counting once the list no longer counts that member.
    async fn unfulfilled<T: Document>(
        &self,
        documents: &Documents<T>,
        open: Vec<Reservation>,
    ) -> Result<Vec<Reservation>> {
        let mut unfulfilled = Vec::new();
        for reservation in open {
            if documents.get(&self.key.sibling(reservation.member.clone())).await?.is_none() {
                unfulfilled.push(reservation);
            }
        }
        Ok(unfulfilled)
    }
}

//! Streaming all that is stored for an owner, or for one session and its children.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use keelwork_core::event::Event;
use keelwork_core::log::{Head, Header, List, Record, SessionKind};
use keelwork_core::sessions::{Export, ExportStream, Exported};
use keelwork_core::{Blob, BlobId, Result, SessionKey};

use crate::erase::{is_shared, may_be_shared};
use crate::{change::Shared, journal, tree::Family};

pub(crate) fn stream(shared: Arc<Shared>, export: Export) -> ExportStream {
    let start = async move {
        let sessions = sessions_of(&shared, export).await?;
        let exporter = Exporter { shared, sessions, reading: None, given_blobs: HashSet::new() };
        Result::Ok(stream::try_unfold(exporter, |mut exporter| async move {
            Ok(exporter.next().await?.map(|item| (item, exporter)))
        }))
    };
    stream::once(start).try_flatten().boxed()
}

/// A session's head, or its name if that cannot be read.
type Found = Result<Head, SessionKey>;

async fn sessions_of(shared: &Shared, export: Export) -> Result<BoxStream<'static, Result<Found>>> {
    let found = |readable: Vec<Head>, damaged: Vec<SessionKey>| {
        stream::iter(readable).map(Found::Ok).chain(stream::iter(damaged).map(Found::Err)).map(Ok)
    };
    match export {
        Export::Owner(owner) => {
            let mut list = List::new(owner);
            list.kind = None;
            Ok(journal::pages(&shared.store, list)
                .map_ok(move |mut page| {
                    page.items.retain(|head| !is_shared(&head.header));
                    page.damaged.retain(|session| !may_be_shared(session));
                    found(page.items, page.damaged)
                })
                .try_flatten()
                .boxed())
        }
        Export::Session(session) => {
            let family = Family::of(shared, shared.store.head(&session).await?).await?;
            Ok(found(family.readable, family.damaged).boxed())
        }
    }
}

struct Exporter {
    shared: Arc<Shared>,
    sessions: BoxStream<'static, Result<Found>>,
    reading: Option<Reading>,
    given_blobs: HashSet<BlobId>,
}

/// The session whose records are being given.
struct Reading {
    header: Header,
    records: BoxStream<'static, Result<Record>>,
    /// The blobs of the last record that are still to be given.
    blobs: VecDeque<BlobId>,
}

impl Exporter {
    async fn next(&mut self) -> Result<Option<Exported>> {
        if let Some(mut reading) = self.reading.take() {
            let item = match self.next_of(&mut reading).await {
                // One damaged item must not keep the rest from their owner.
                Err(error) if error.code() == "store.corrupt" => Some(Exported::Damaged(reading.header.key.id.clone())),
                // It has been removed meanwhile.
                Err(error) if error.code() == "session.not_found" => None,
                item => item?,
            };
            if item.is_some() {
                self.reading = Some(reading);
                return Ok(item);
            }
        }
        let head = match self.sessions.try_next().await? {
            Some(Ok(head)) => head,
            Some(Err(damaged)) => return Ok(Some(Exported::Damaged(damaged.id))),
            None => return Ok(None),
        };
        let records = journal::records(&self.shared.store, head.clone());
        self.reading = Some(Reading { header: head.header.clone(), records, blobs: VecDeque::new() });
        Ok(Some(match head.header.kind {
            SessionKind::Conversation => Exported::Session(Box::new(head)),
            SessionKind::Internal => Exported::Document(Box::new(head)),
        }))
    }

    async fn next_of(&mut self, reading: &mut Reading) -> Result<Option<Exported>> {
        let SessionKey { owner, id, .. } = &reading.header.key;
        while let Some(blob) = reading.blobs.pop_front() {
            if self.given_blobs.insert(blob) {
                let bytes = self.shared.store.0.blob(owner, blob).await?;
                return Ok(Some(
                    bytes.map_or_else(|| Exported::Damaged(id.clone()), |bytes| Exported::Blob(Blob::new(bytes))),
                ));
            }
        }
        let Some(record) = reading.records.try_next().await? else { return Ok(None) };
        reading.blobs.extend(&record.entry.blobs);
        Ok(Some(match reading.header.kind {
            SessionKind::Conversation => Exported::Event(Event::decode(id, &record)?),
            SessionKind::Internal => Exported::Record(id.clone(), record),
        }))
    }
}

//! Reading journals and lists of any length, a page at a time.

use std::{collections::VecDeque, sync::Arc};

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use keelwork_core::event::Event;
use keelwork_core::log::{AllOwners, Head, List, Page, Record};
use keelwork_core::sessions::EventStream;
use keelwork_core::{Owner, Result, Seq, SessionKey};

use crate::{cache::Folded, store::Store};

/// Decodes and folds a session's events one by one, up to the last that its head knows of.
pub(crate) struct Replay<'a> {
    store: &'a Store,
    head: &'a Head,
    page: VecDeque<Record>,
    /// The fold of the events that were given so far.
    pub(crate) folded: Folded,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(store: &'a Store, head: &'a Head) -> Self {
        Self::after(store, head, Folded::empty(head.header.incarnation))
    }

    /// Goes on from a fold of the session's first events.
    pub(crate) fn after(store: &'a Store, head: &'a Head, folded: Folded) -> Self {
        Self { store, head, page: VecDeque::new(), folded }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<(Record, Event)>> {
        self.next_if(|_| true).await
    }

    /// As [`next`](Self::next), but it stops before a record that is not `wanted`.
    pub(crate) async fn next_if(&mut self, wanted: impl Fn(&Record) -> bool) -> Result<Option<(Record, Event)>> {
        if self.page.is_empty() && self.folded.last_seq < self.head.last_seq {
            self.page = self.store.page(self.head, self.folded.last_seq).await?.into();
        }
        let Some(record) = self.page.pop_front_if(|record| wanted(record)) else { return Ok(None) };
        let event = Event::decode(&self.head.header.key.id, &record)?;
        Arc::make_mut(&mut self.folded.state).apply(event.turn, &event.body);
        self.folded.last_seq = record.seq;
        self.folded.bytes += record.entry.payload.len();
        Ok(Some((record, event)))
    }
}

/// A session's records, up to the last that `head` knows of. Each damaged one is `store.corrupt`, and the rest follow.
pub(crate) fn records(store: &Store, head: Head) -> BoxStream<'static, Result<Record>> {
    let reader = Reader { store: store.clone(), head, after: Seq(0), is_near_damage: false };
    let pages = stream::unfold(reader, |mut reader| async move { Some((reader.next_page().await?, reader)) });
    pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed()
}

struct Reader {
    store: Store,
    head: Head,
    after: Seq,
    /// A store refuses a whole page for one damaged record, so records are read singly until that one is passed.
    is_near_damage: bool,
}

impl Reader {
    async fn next_page(&mut self) -> Option<Result<Vec<Record>>> {
        while self.after < self.head.last_seq {
            let limit = if self.is_near_damage { 1 } else { usize::MAX };
            let page = self.store.page_of_at_most(&self.head, self.after, limit).await;
            match &page {
                Ok(records) => self.after = records.last()?.seq,
                Err(error) if error.code() != "store.corrupt" => self.after = self.head.last_seq,
                Err(_) if self.is_near_damage => {
                    self.after = self.after.next();
                    self.is_near_damage = false;
                }
                Err(_) => {
                    self.is_near_damage = true;
                    continue;
                }
            }
            return Some(page);
        }
        None
    }
}

/// A session's events. Nothing is read until the stream is polled.
pub(crate) fn events(store: &Store, session: &SessionKey) -> EventStream {
    let store = store.clone();
    let session = session.clone();
    let open = async move {
        let records = records(&store, store.head(&session).await?);
        Result::Ok(records.map(move |record| Event::decode(&session.id, &record?)))
    };
    stream::once(open).try_flatten().boxed()
}

/// Every page of `list`.
pub(crate) fn pages(store: &Store, list: List) -> BoxStream<'static, Result<Page<Head>>> {
    let pages = stream::try_unfold((store.clone(), Some(list)), |(store, list)| async move {
        let Some(mut list) = list else { return Ok(None) };
        let page = store.0.list(list.clone()).await?;
        list.after = page.next();
        Ok(Some((page, (store, list.after.is_some().then_some(list)))))
    });
    pages.boxed()
}

/// One page of `list`, among the sessions of `owner` or, with none, among everybody's.
pub(crate) async fn page_of(store: &Store, owner: Option<&Owner>, list: List<AllOwners>) -> Result<Page<Head>> {
    match owner {
        Some(owner) => store.0.list(list.with_owner(owner.clone())).await,
        None => store.0.list_all_owners(list).await,
    }
}

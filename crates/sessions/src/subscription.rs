//! Bounded queues between a turn and those who watch it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use keelwork_core::event::{Delta, Event, EventBody, Lagged};
use keelwork_core::log::{Read, session_not_found};
use keelwork_core::sessions::Subscription;
use keelwork_core::{Cancellation, Incarnation, Result, Seq, SessionId, TurnNumber, model::DeltaKind};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{local::Slot, store::Store};

/// The most events that wait in one place.
pub(crate) const MAX_EVENTS: usize = 1024;
/// The most bytes of live text that wait in one place. Stored events share their text with the session.
pub(crate) const MAX_TEXT: usize = 1 << 20;

/// The bytes that a live event adds to a queue.
pub(crate) fn text_size(body: &EventBody) -> usize {
    match body {
        EventBody::Delta(delta) => delta.text.len(),
        EventBody::ToolProgress(progress) => progress.text.len(),
        _ => 0,
    }
}

/// A session's subscribers. Telling them never waits.
#[derive(Default)]
pub(crate) struct Audience(Mutex<Vec<Weak<Subscriber>>>);

struct Subscriber {
    session: SessionId,
    until: Cancellation,
    queue: Mutex<Queue>,
    ready: Notify,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    text: usize,
    /// The last stored event that was queued.
    cursor: Option<(Incarnation, Seq)>,
}

enum Item {
    Event(Event),
    /// Stored events that the subscriber reads for itself.
    Missed {
        incarnation: Incarnation,
        after: Seq,
        last: Seq,
    },
}

impl Audience {
    /// Announces a committed event, unless the subscriber has had it.
    pub(crate) fn stored(&self, incarnation: Incarnation, event: &Event) {
        let Some(seq) = event.seq else { return };
        let before = Seq(seq.0.saturating_sub(1));
        self.each(|queue, _| {
            if queue.reach(incarnation, before, before) == before {
                queue.items.push_back(Item::Event(event.clone()));
                queue.cursor = Some((incarnation, seq));
            }
        });
    }

    /// Announces the events after `after` up to `last`, which someone else committed.
    pub(crate) fn elsewhere(&self, incarnation: Incarnation, after: Seq, last: Seq) {
        self.each(|queue, _| _ = queue.reach(incarnation, after, last));
    }

    pub(crate) fn live(&self, turn: TurnNumber, body: &EventBody) {
        if let EventBody::Delta(delta) = body {
            return self.delta(turn, delta.kind, &delta.text);
        }
        self.each(|queue, session| {
            queue.text += text_size(body);
            queue.items.push_back(Item::Event(Event::live(session.clone(), Some(turn), body.clone())));
        });
    }

    pub(crate) fn delta(&self, turn: TurnNumber, kind: DeltaKind, text: &str) {
        self.each(|queue, session| {
            queue.text += text.len();
            match queue.items.back_mut() {
                Some(Item::Event(Event { body: EventBody::Delta(last), .. })) if last.kind == kind => last.text += text,
                _ => {
                    let delta = EventBody::Delta(Delta::new(kind, text));
                    queue.items.push_back(Item::Event(Event::live(session.clone(), Some(turn), delta)));
                }
            }
        });
    }

    fn each(&self, tell: impl Fn(&mut Queue, &SessionId)) {
        self.0.lock().retain(|subscriber| {
            let Some(subscriber) = subscriber.upgrade().filter(|subscriber| !subscriber.until.is_cancelled()) else {
                return false;
            };
            let mut queue = subscriber.queue.lock();
            if queue.items.len() >= MAX_EVENTS || queue.text >= MAX_TEXT {
                queue.shed(&subscriber.session);
            }
            let was_empty = queue.items.is_empty();
            tell(&mut queue, &subscriber.session);
            if was_empty {
                subscriber.ready.notify_one();
            }
            true
        });
    }
}

impl Queue {
    /// Moves the cursor forward to `last`, from `start` if it is not yet set, and returns where it stands.
    fn reach(&mut self, incarnation: Incarnation, start: Seq, last: Seq) -> Seq {
        let after = match self.cursor {
            Some((known, cursor)) if known == incarnation => cursor,
            Some(_) => {
                // The session was removed and made again, so what waits can no longer be read.
                *self = Self::default();
                start
            }
            None => start,
        };
        if after < last {
            self.items.push_back(Item::Missed { incarnation, after, last });
        }
        self.cursor = Some((incarnation, after.max(last)));
        after.max(last)
    }

    /// Replaces all that waits by a notice and a pointer into the journal.
    fn shed(&mut self, session: &SessionId) {
        let first_missed = self.items.drain(..).find_map(|item| match item {
            Item::Event(event) => event.seq.map(|seq| Seq(seq.0.saturating_sub(1))),
            Item::Missed { after, .. } => Some(after),
        });
        self.text = 0;
        self.items.push_back(Item::Event(Event::live(session.clone(), None, EventBody::Lagged(Lagged::default()))));
        if let Some((after, (incarnation, last))) = first_missed.zip(self.cursor) {
            self.items.push_back(Item::Missed { incarnation, after, last });
        }
    }

    fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        if let Item::Event(event) = &item {
            self.text -= text_size(&event.body);
        }
        Some(item)
    }
}

/// The subscriber's end of a queue.
struct Reader {
    subscriber: Arc<Subscriber>,
    slot: Arc<Slot>,
    store: Store,
    page: std::vec::IntoIter<Event>,
    /// What is left of a stretch of missed events, beyond `page`.
    rest: Option<Item>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.page.next() {
                return Ok(Some(event));
            }
            let closed = self.subscriber.until.is_cancelled();
            let item = self.rest.take().or_else(|| self.subscriber.queue.lock().pop());
            match item {
                Some(Item::Event(event)) => return Ok(Some(event)),
                Some(Item::Missed { incarnation, after, last }) => {
                    Box::pin(self.catch_up(incarnation, after, last)).await?
                }
                None if closed => return Ok(None),
                None => _ = self.subscriber.until.guard(self.subscriber.ready.notified()).await,
            }
        }
    }

    async fn catch_up(&mut self, incarnation: Incarnation, after: Seq, last: Seq) -> Result<()> {
        let mut read = Read::new(self.slot.session().clone(), after);
        (read.incarnation, read.limit) = (Some(incarnation), (last.0 - after.0).min(256) as usize);
        let events = self.store.events(read).await?;
        let after = events.last().and_then(|event| event.seq).ok_or_else(|| session_not_found(self.slot.session()))?;
        self.rest = (after < last).then_some(Item::Missed { incarnation, after, last });
        self.page = events.into_iter();
        Ok(())
    }
}

pub(crate) fn subscribe(slot: Arc<Slot>, store: Store, until: Cancellation) -> Subscription {
    let session = slot.session().id.clone();
    let subscriber = Arc::new(Subscriber { session, until, queue: Mutex::default(), ready: Notify::new() });
    {
        let mut subscribers = slot.audience.0.lock();
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(&subscriber));
    }
    // The reader and its future are moved for every event, so both are kept small by boxes.
    let reader = Box::new(Reader { subscriber, slot, store, page: Default::default(), rest: None });
    let events = futures_util::stream::try_unfold(reader, |mut reader| async move {
        Ok(reader.next().await?.map(|event| (event, reader)))
    });
    Box::pin(events)
}

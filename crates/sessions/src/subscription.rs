//! Bounded queues between a turn and those who watch it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use keelwork_core::event::{Delta, Event, EventBody, Lagged};
use keelwork_core::log::{Read, session_not_found};
use keelwork_core::sessions::{Subscribe, Subscription};
use keelwork_core::{Cancellation, Incarnation, Result, Seq, SessionId, SessionKey, TurnNumber, model::DeltaKind};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{facts, local::Slot, observers::Observers, reply::Reply, store::Store};

/// The most events that wait in one place.
pub(crate) const MAX_EVENTS: usize = 1024;
/// The most bytes of live text that wait in one place. Stored events share their text with the session.
pub(crate) const MAX_TEXT: usize = 1 << 20;

/// The bytes that a live event adds to a queue.
pub(crate) fn text_size(body: &EventBody) -> usize {
    match body {
        EventBody::Delta(delta) => delta.text.len(),
        EventBody::ToolDelta(delta) => delta.text.len(),
        EventBody::ToolProgress(progress) => progress.text.len(),
        EventBody::ChildEvent(child) => text_size(&child.event.body),
        EventBody::ToolHosted(call) => call.input.len() + call.output.len() + call.suggestions.len(),
        _ => 0,
    }
}

/// Makes `next` part of `last`, the live event before it, if the two can be one. Returns whether it did.
pub(crate) fn join(last: &mut EventBody, next: &EventBody) -> bool {
    match (last, next) {
        (EventBody::ToolDelta(last), EventBody::ToolDelta(next)) if last.call == next.call => last.text += &next.text,
        (EventBody::PartialOutput(last), EventBody::PartialOutput(next)) => last.clone_from(next),
        _ => return false,
    }
    true
}

/// Those who watch a session. Telling them never waits.
pub(crate) struct Audience {
    session: SessionKey,
    told: Mutex<Told>,
    observers: Arc<Observers>,
}

/// One lock covers all of this, so that a newcomer gets each piece of the reply once.
#[derive(Default)]
struct Told {
    subscribers: Vec<Weak<Subscriber>>,
    reply: Reply,
    /// The turn that writes the reply.
    turn: TurnNumber,
    last_stored: Option<(Incarnation, Seq)>,
}

struct Subscriber {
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

#[allow(clippy::large_enum_variant, reason = "nearly every one is an event, which a box would cost an allocation")]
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
    pub(crate) fn new(session: SessionKey, observers: Arc<Observers>) -> Self {
        Self { session, told: Mutex::default(), observers }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.observers.is_empty() && self.told.lock().subscribers.is_empty()
    }

    /// Announces an event that the caller has just committed. Each event comes here once, in one process.
    pub(crate) fn committed(&self, incarnation: Incarnation, event: &Event) {
        facts::committed(event);
        self.observers.tell(&self.session.owner, || event.clone());
        self.stored(incarnation, event);
    }

    /// Announces a committed event, unless the subscriber has had it.
    pub(crate) fn stored(&self, incarnation: Incarnation, event: &Event) {
        let Some(seq) = event.seq else { return };
        let before = Seq(seq.0.saturating_sub(1));
        let mut told = self.told.lock();
        if told.last_stored.is_none_or(|(known, last)| known != incarnation || last < seq) {
            told.last_stored = Some((incarnation, seq));
            told.reply.observe(&event.body);
        }
        self.each(&mut told, |queue| {
            if queue.reach(incarnation, before, before) == before {
                queue.items.push_back(Item::Event(event.clone()));
                queue.cursor = Some((incarnation, seq));
            }
        });
    }

    /// Announces the events after `after` up to `last`, which someone else committed.
    pub(crate) fn elsewhere(&self, incarnation: Incarnation, after: Seq, last: Seq) {
        self.each(&mut self.told.lock(), |queue| _ = queue.reach(incarnation, after, last));
    }

    pub(crate) fn live(&self, turn: TurnNumber, body: &EventBody) {
        if let EventBody::Delta(delta) = body {
            return self.delta(turn, delta.kind, &delta.text);
        }
        let event = || Event::live(self.session.id.clone(), Some(turn), body.clone());
        self.observers.tell(&self.session.owner, event);
        let mut told = self.told.lock();
        told.reply.observe(body);
        self.each(&mut told, |queue| {
            queue.text += text_size(body);
            let is_joined = queue.items.back_mut().is_some_and(|last| match last {
                Item::Event(last) => join(&mut last.body, body),
                Item::Missed { .. } => false,
            });
            if !is_joined {
                queue.items.push_back(Item::Event(event()));
            }
        });
    }

    pub(crate) fn delta(&self, turn: TurnNumber, kind: DeltaKind, text: &str) {
        let event = || Event::live(self.session.id.clone(), Some(turn), EventBody::Delta(Delta::new(kind, text)));
        self.observers.tell(&self.session.owner, event);
        let mut told = self.told.lock();
        told.turn = turn;
        told.reply.push(kind, text);
        self.each(&mut told, |queue| {
            queue.text += text.len();
            // A partial value stays last, where the next one takes its place.
            let is_partial = |item: &Item| matches!(item, Item::Event(Event { body: EventBody::PartialOutput(_), .. }));
            match queue.items.iter_mut().rfind(|item| !is_partial(item)) {
                Some(Item::Event(Event { body: EventBody::Delta(last), .. })) if last.kind == kind => last.text += text,
                Some(_) | None => queue.items.push_back(Item::Event(event())),
            }
        });
    }

    /// The reply so far.
    pub(crate) fn with_reply<T>(&self, visit: impl FnOnce(&mut Reply) -> T) -> T {
        visit(&mut self.told.lock().reply)
    }

    fn admit(&self, subscribe: Subscribe) -> Arc<Subscriber> {
        let mut told = self.told.lock();
        let mut queue = Queue::default();
        if let Some((incarnation, last)) = told.last_stored
            && subscribe.from_start_of_reply
            && !told.reply.is_empty()
        {
            queue.reach(incarnation, Seq(last.0.saturating_sub(1)), last);
            for delta in told.reply.deltas() {
                queue.text += text_size(&delta);
                queue.items.push_back(Item::Event(Event::live(self.session.id.clone(), Some(told.turn), delta)));
            }
        }
        let subscriber =
            Arc::new(Subscriber { until: subscribe.until, queue: Mutex::new(queue), ready: Notify::new() });
        told.subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        told.subscribers.push(Arc::downgrade(&subscriber));
        subscriber
    }

    fn each(&self, told: &mut Told, tell: impl Fn(&mut Queue)) {
        told.subscribers.retain(|subscriber| {
            let Some(subscriber) = subscriber.upgrade().filter(|subscriber| !subscriber.until.is_cancelled()) else {
                return false;
            };
            let mut queue = subscriber.queue.lock();
            if queue.items.len() >= MAX_EVENTS || queue.text >= MAX_TEXT {
                queue.shed(&self.session.id);
            }
            let was_empty = queue.items.is_empty();
            tell(&mut queue);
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
        read.incarnation = Some(incarnation);
        read.limit = (last.0 - after.0).min(256) as usize;
        let events = self.store.events(read).await?;
        let after = events.last().and_then(|event| event.seq).ok_or_else(|| session_not_found(self.slot.session()))?;
        self.rest = (after < last).then_some(Item::Missed { incarnation, after, last });
        self.page = events.into_iter();
        Ok(())
    }
}

pub(crate) fn subscribe(slot: Arc<Slot>, store: Store, subscribe: Subscribe) -> Subscription {
    let subscriber = slot.audience.admit(subscribe);
    // The reader and its future are moved for every event, so both are kept small by boxes.
    let reader = Box::new(Reader { subscriber, slot, store, page: Default::default(), rest: None });
    let events = futures_util::stream::try_unfold(reader, |mut reader| async move {
        Ok(reader.next().await?.map(|event| (event, reader)))
    });
    Box::pin(events)
}

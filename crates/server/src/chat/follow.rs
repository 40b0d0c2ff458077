//! Following one turn on the session's feed, so that it is the same whichever server runs it.

use axum::http::HeaderMap;
use futures_util::stream::{self, BoxStream, StreamExt};
use keelwork_core::event::{Event, EventBody, TurnEnded, TurnStatus};
use keelwork_core::{Error, Key, Result, Seq, TurnNumber, log::session_not_found};
use keelwork_render::{Feed, Frame};
use keelwork_sdk::{Continuation, TurnRequest};

use super::{Chat, Conclusion, Ending, Update, narrator::Narrator};
use crate::{run::Running, run::Work, slots::Slot};

/// How many events are read at a time in the search for a turn's start.
const PAGE: u64 = 128;

/// What a request brings to the turn that it runs.
pub(crate) struct Launch {
    pub(crate) headers: HeaderMap,
    pub(crate) slot: Slot,
}

pub(crate) struct Run {
    pub(crate) turn: TurnNumber,
    /// It ends with [`Update::Ended`].
    pub(crate) updates: BoxStream<'static, Update>,
}

/// What a page has of the turn already.
#[derive(Clone, Copy)]
pub(super) enum Has {
    Nothing,
    AllSoFar,
}

impl Chat {
    /// Runs a new turn. It returns once that is stored, so that a refusal can still be an HTTP status.
    pub(super) async fn start(&self, request: TurnRequest, key: Key, launch: Launch) -> Result<Run> {
        let mut cursor = self.head.last_seq;
        let mut feed = self.app.feeds.follow(self.events_after(cursor)).await?;
        let work = Work::New { request: Box::new(request), key: Some(key.clone()) };
        let running = work.start(&launch.headers, launch.slot);
        let turn = loop {
            let event = tokio::select! {
                biased;
                event = self.next_event(&mut feed) => event?,
                outcome = running.ending() => break outcome?.turn,
            };
            cursor = event.seq.unwrap_or(cursor);
            if let (EventBody::TurnStarted(started), Some(turn)) = (&event.body, event.turn)
                && started.key.as_ref() == Some(&key)
            {
                break turn;
            }
        };
        Ok(Follower::new(self, turn, feed, cursor, Driver::Request(running)).into_run())
    }

    pub(super) async fn continue_turn(
        &self,
        turn: TurnNumber,
        work: Continuation,
        has: Has,
        launch: Launch,
    ) -> Result<Run> {
        let (feed, cursor) = self.feed_from_start(turn).await?;
        let running = Work::Continue(work).start(&launch.headers, launch.slot);
        let mut follower = Follower::new(self, turn, feed, cursor, Driver::Request(running));
        if let Has::AllSoFar = has {
            follower.quiet_until = self.head.last_seq;
        }
        Ok(follower.into_run())
    }

    /// The turn that is under way, from its start. This runs nothing.
    pub(crate) async fn watch(&self) -> Result<Option<Run>> {
        let Some(turn) = self.turn_under_way().map(|turn| turn.number) else { return Ok(None) };
        let slot = self.app.slot_for_feed(&self.caller.owner)?;
        let (feed, cursor) = self.feed_from_start(turn).await?;
        Ok(Some(Follower::new(self, turn, feed, cursor, Driver::Other { _slot: slot }).into_run()))
    }

    /// A feed that begins shortly before `turn`, and its cursor. It looks backwards, so its cost follows that turn's length.
    async fn feed_from_start(&self, turn: TurnNumber) -> Result<(Feed, Seq)> {
        let is_start = |event: &Event| event.turn <= Some(turn) && matches!(event.body, EventBody::TurnStarted(_));
        let mut after = self.head.last_seq;
        while after > Seq(0) {
            after = Seq(after.0.saturating_sub(PAGE));
            if self.app.feeds.page(self.events_after(after), PAGE as usize).await?.events.iter().any(is_start) {
                break;
            }
        }
        Ok((self.app.feeds.follow(self.events_after(after)).await?, after))
    }

    async fn next_event(&self, feed: &mut Feed) -> Result<Event> {
        while let Some(frame) = feed.next().await {
            if let Frame::Event(event) = frame? {
                return Ok(event);
            }
        }
        Err(session_not_found(self.session.key()))
    }
}

/// Who runs the turn.
enum Driver {
    Request(Running),
    Other { _slot: Slot },
}

struct Follower {
    chat: Chat,
    turn: TurnNumber,
    feed: Feed,
    driver: Driver,
    narrator: Narrator,
    /// The last stored event that the feed gave.
    cursor: Seq,
    /// The page has the events up to this one, and only the narrator needs them.
    quiet_until: Seq,
    has_started: bool,
    /// The event at which to stop, once it is known.
    last: Option<Seq>,
    ended: Option<TurnEnded>,
}

impl Follower {
    fn new(chat: &Chat, turn: TurnNumber, feed: Feed, cursor: Seq, driver: Driver) -> Self {
        Self {
            chat: chat.clone(),
            turn,
            feed,
            driver,
            narrator: Narrator::new(turn),
            cursor,
            quiet_until: Seq(0),
            has_started: cursor > chat.head.last_seq,
            last: None,
            ended: None,
        }
    }

    fn into_run(self) -> Run {
        let turn = self.turn;
        let batches = stream::unfold(Some(Box::new(self)), |follower| async move {
            let mut follower = follower?;
            let ending = match follower.next().await {
                Ok(Some(updates)) => return Some((updates, Some(follower))),
                Ok(None) => follower.ending().await,
                Err(error) => Err(error),
            };
            let ending = ending.unwrap_or_else(|error| Ending::new(Conclusion::Failed(error)));
            Some((vec![Update::Ended(Box::new(ending))], None))
        });
        Run { turn, updates: batches.flat_map(stream::iter).boxed() }
    }

    /// `None` once the turn has stopped and all of it is told.
    async fn next(&mut self) -> Result<Option<Vec<Update>>> {
        while self.last.is_none_or(|last| self.cursor < last) {
            let next_event = self.chat.next_event(&mut self.feed);
            let event = match &self.driver {
                Driver::Request(running) if self.last.is_none() => tokio::select! {
                    biased;
                    event = next_event => event?,
                    outcome = running.ending() => {
                        outcome?;
                        self.last = Some(self.chat.app.sessions().head(self.chat.session.key()).await?.last_seq);
                        continue;
                    }
                },
                Driver::Request(_) | Driver::Other { .. } => next_event.await?,
            };
            let updates = self.take(event);
            if !updates.is_empty() {
                return Ok(Some(updates));
            }
        }
        Ok(None)
    }

    fn take(&mut self, event: Event) -> Vec<Update> {
        self.cursor = event.seq.unwrap_or(self.cursor);
        let is_known = event.seq.is_some_and(|seq| seq <= self.quiet_until);
        self.has_started |= event.turn == Some(self.turn);
        self.note_end(&event);
        if !self.has_started || event.turn.is_some_and(|turn| turn != self.turn) {
            return Vec::new();
        }
        let updates = self.chat.projection.apply(event).map(|event| self.narrator.tell(event));
        updates.filter(|_| !is_known).unwrap_or_default()
    }

    fn note_end(&mut self, event: &Event) {
        let is_over = match &event.body {
            EventBody::TurnEnded(ended) if event.turn == Some(self.turn) => {
                self.ended = Some(ended.clone());
                // A worker takes an interrupted turn up again.
                ended.outcome != TurnStatus::Interrupted
            }
            EventBody::TurnStarted(_) => event.turn > Some(self.turn),
            _ => false,
        };
        if is_over && self.cursor > self.chat.head.last_seq && matches!(self.driver, Driver::Other { .. }) {
            self.last = Some(self.cursor);
        }
    }

    async fn ending(self: Box<Self>) -> Result<Ending> {
        let lost = || Error::new("turn.abandoned", "the turn stopped before its outcome was stored; resume the turn");
        Ending::of(&self.chat, self.turn, self.ended.ok_or_else(lost)?, &self.narrator).await
    }
}

//! A turn that a request began, and that goes on if its client leaves.

use std::time::Duration;

use axum::http::HeaderMap;
use futures_util::future::{self, BoxFuture, FutureExt, Shared};
use futures_util::stream::{self, BoxStream, Fuse, StreamExt};
use keelwork_core::event::{Event, EventBody};
use keelwork_core::sessions::{Subscribe, Subscription};
use keelwork_core::{CancelReason, Cancellation, Error, Key, Result, turn::Outcome};
use keelwork_render::Projection;
use keelwork_sdk::{Continuation, Session, TurnHandle, TurnRequest, Waiter};
use tokio::time::{Instant, timeout_at};

use crate::{app::App, extract::traceparent, slots::Slot};

/// Joining a turn stores nothing, so a refusal is awaited this long before the stream is taken to have begun.
const JOIN: Duration = Duration::from_millis(250);

/// What a request asks of a session.
pub(crate) enum Work {
    New { request: Box<TurnRequest>, key: Option<Key> },
    Continue(Continuation),
}

/// What a client of a running turn is told.
#[allow(clippy::large_enum_variant, reason = "nearly every one is an event, which a box would cost an allocation")]
pub(crate) enum Progress {
    Event(Event),
    Ended(Box<Result<Outcome>>),
}

type Ending = Shared<BoxFuture<'static, Result<Outcome>>>;

/// A turn that a client waits for. Dropping this leaves it running, unattended.
pub(crate) struct Running {
    ending: Ending,
    cancellation: Cancellation,
    _client: Waiter,
}

impl Running {
    pub(crate) fn ending(&self) -> impl Future<Output = Result<Outcome>> + use<> {
        self.ending.clone()
    }

    pub(crate) fn cancel(&self) {
        self.cancellation.cancel(CancelReason::Requested);
    }
}

impl Work {
    fn spawn(self, headers: &HeaderMap) -> TurnHandle {
        let trace = traceparent(headers).into_iter();
        match self {
            Self::New { request, key } => {
                let request = key.into_iter().fold(*request, TurnRequest::key);
                trace.fold(request, TurnRequest::traceparent).spawn()
            }
            Self::Continue(continuation) => trace.fold(continuation, Continuation::traceparent).spawn(),
        }
    }

    pub(crate) fn start(self, headers: &HeaderMap, slot: Slot) -> Running {
        let handle = self.spawn(headers);
        let cancellation = handle.cancellation().clone();
        Running { cancellation, _client: handle.waiter(), ending: hold(handle, slot, Cancellation::new()) }
    }

    /// Starts the turn, and returns once it has begun, so that a refusal can still be an HTTP status.
    pub(crate) async fn stream(
        mut self,
        app: &App,
        session: &Session,
        headers: &HeaderMap,
        slot: Slot,
        projection: Projection,
    ) -> Result<BoxStream<'static, Progress>> {
        // The key tells this turn's start from that of a rival request.
        let new_key = match &mut self {
            Self::New { key: Some(key), .. } if session.state().await?.keyed_turn(key).is_some() => None,
            Self::New { key, .. } => Some(key.get_or_insert_with(Key::random).clone()),
            Self::Continue(_) => None,
        };
        let subscribe = Subscribe::new(session.key().clone());
        let done = subscribe.until.clone();
        let mut events = app.sessions().subscribe(subscribe).fuse();
        let handle = self.spawn(headers);
        let client = handle.waiter();
        let ending = hold(handle, slot, done);
        let first = match new_key {
            Some(key) => started(&mut events, &ending, &key).await?,
            None => joined(&mut events, &ending).await?,
        };
        // A message that waited in the inbox may start its turn before the subscription ends.
        let own = |event: &Event| future::ready(!matches!(event.body, EventBody::TurnStarted(_)));
        let rest = events.filter_map(|event| future::ready(event.ok())).take_while(own);
        let shown = stream::iter(first).chain(rest).filter_map(move |event| future::ready(projection.apply(event)));
        let ended = async move {
            let _client = client;
            Progress::Ended(Box::new(ending.await))
        };
        Ok(shown.map(Progress::Event).chain(ended.into_stream()).boxed())
    }
}

/// Waits for the turn on a task of its own, which keeps its slot for exactly as long as it runs.
fn hold(handle: TurnHandle, slot: Slot, done: Cancellation) -> Ending {
    let task = tokio::spawn(async move {
        let outcome = handle.outcome().await;
        drop(slot);
        done.cancel(CancelReason::Requested);
        outcome
    });
    let lost = |_| Err(Error::new("turn.abandoned", "the server stopped before the turn ended; resume the turn"));
    task.map(move |joined| joined.unwrap_or_else(lost)).boxed().shared()
}

/// The start of the turn with this key, or why there is none.
async fn started(events: &mut Fuse<Subscription>, ending: &Ending, key: &Key) -> Result<Option<Event>> {
    while let Some(Ok(event)) = events.next().await {
        if matches!(&event.body, EventBody::TurnStarted(started) if started.key.as_ref() == Some(key)) {
            return Ok(Some(event));
        }
    }
    ending.clone().await.map(|_| None)
}

/// The first event of a turn that is resumed or joined, if it comes soon, or why the request was refused.
async fn joined(events: &mut Fuse<Subscription>, ending: &Ending) -> Result<Option<Event>> {
    let deadline = Instant::now() + JOIN;
    let first = timeout_at(deadline, events.next()).await.ok().flatten().transpose()?;
    let has_resumed = first.as_ref().is_some_and(|event| matches!(event.body, EventBody::TurnResumed(_)));
    if !has_resumed && let Ok(outcome) = timeout_at(deadline, ending.clone()).await {
        outcome?;
    }
    Ok(first)
}

//! The port for reading a session from a cursor.

mod journal;

use std::{fmt, pin::Pin, sync::Arc};

use futures_core::Stream;
pub use journal::JournalFeeds;
use keelwork_core::event::{ChildEvent, Event, EventBody};
use keelwork_core::{Error, Incarnation, Result, Seq, SessionKey, async_trait};

/// A session's backlog, then [`Frame::Ready`], then what happens next. It ends only after an error; follow again from
/// the last `seq` to go on.
pub type Feed = Pin<Box<dyn Stream<Item = Result<Frame>> + Send>>;

/// One item of a [`Feed`]. A reader passes over any kind that it does not know.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "nearly every one is an event, which a box would cost an allocation")]
pub enum Frame {
    /// A stored or a live event.
    Event(Event),
    /// The backlog, up to this cursor, has been given.
    Ready(Seq),
}

/// What a host lets a client see of each event. The default shows everything.
#[derive(Clone, Default)]
pub struct Projection(Option<Arc<Project>>);

type Project = dyn Fn(&Event) -> Option<EventBody> + Send + Sync;

impl Projection {
    /// Shows the body that `project` returns in place of the event's, and hides the event if it returns `None`.
    pub fn new(project: impl Fn(&Event) -> Option<EventBody> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(project)))
    }

    /// The event as the client sees it. Its place in the journal never changes.
    ///
    /// A delegated turn's event is shown as it would be in that turn's own session. So what a projection hides of a
    /// tool's calls stays hidden when a named agent makes them. Streamed arguments and partial output are never shown,
    /// since a piece cannot be judged without its whole, which follows in the reply.
    pub fn apply(&self, mut event: Event) -> Option<Event> {
        let Some(project) = &self.0 else { return Some(event) };
        match &mut event.body {
            EventBody::ChildEvent(child) => {
                let child: &mut ChildEvent = Arc::make_mut(child);
                child.event = self.apply(child.event.clone())?;
            }
            // They quote the arguments and results of the child's calls.
            EventBody::ChildReported(report) => Arc::make_mut(report).effects.clear(),
            EventBody::ToolDelta(_) | EventBody::PartialOutput(_) => return None,
            _ => {}
        }
        event.body = project(&event)?;
        Some(event)
    }
}

impl fmt::Debug for Projection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Projection").finish_non_exhaustive()
    }
}

/// Asks for a session's events after a cursor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Follow {
    /// The session.
    pub session: SessionKey,
    /// The last `seq` that the client has, or `Seq(0)`.
    pub after: Seq,
    /// The session that `after` was read from, as its header names it. It is needed if a removed session had the same id,
    /// since `after` alone could then be from either.
    pub incarnation: Option<Incarnation>,
    /// What the client may see.
    pub projection: Projection,
}

impl Follow {
    /// Every event of `session` after `after`.
    pub fn new(session: SessionKey, after: Seq) -> Self {
        Self { session, after, incarnation: None, projection: Projection::default() }
    }
}

/// `feed.stale_cursor`: a cursor is, or may be, from a removed session that had this one's id.
pub fn stale_cursor(session: &SessionKey) -> Error {
    let message = format!(
        "the cursor may belong to a removed session that also had the id `{}`; \
         read the session from 0, or send the cursor together with its session's `incarnation`",
        session.id
    );
    Error::new("feed.stale_cursor", message)
}

/// Some stored events, and where to go on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FeedPage {
    /// In order. A projection may leave a page empty although more follow.
    pub events: Vec<Event>,
    /// The last event that was looked at, shown or not.
    pub cursor: Seq,
    /// Whether the journal goes on after the cursor.
    pub has_more: bool,
}

impl FeedPage {
    /// A page that ends at `cursor`.
    pub fn new(events: Vec<Event>, cursor: Seq, has_more: bool) -> Self {
        Self { events, cursor, has_more }
    }
}

/// Sessions as clients read them. `keelwork-conformance` checks each promise made here.
///
/// # What an implementer promises
///
/// - Each stored event after the cursor comes once and in order, whichever process wrote it.
/// - A reply that is under way comes after [`Frame::Ready`] as deltas from its start, whichever process writes it.
/// - Other live events come only from this process's turns. None comes after the stored event that replaces it.
/// - Every event passes the projection.
/// - A reader that stops reading slows no writer.
/// - A session that is missing, another owner's, removed meanwhile or not the [incarnation](Follow::incarnation) asked
///   for is `session.not_found`, and a cursor past the end of the journal is `feed.cursor_ahead`.
/// - If a removed session had the same id, a cursor other than 0 with no incarnation is `feed.stale_cursor`.
///
/// # The cost of joining a reply
///
/// A reader in the process that runs the turn causes no commits. A reader in another process causes one about every 5
/// s, and at most one every 150 ms while the reply grows. These stop within 10 s of the last such reader leaving. They
/// replace one small record, and add nothing to the journal.
#[async_trait]
pub trait Feeds: Send + Sync + 'static {
    /// Replays the session and then follows it.
    async fn follow(&self, follow: Follow) -> Result<Feed>;

    /// Looks at up to `limit` stored events, and at one at least if there is one.
    async fn page(&self, follow: Follow, limit: usize) -> Result<FeedPage>;
}

keelwork_core::port!(dyn Feeds, "feeds");

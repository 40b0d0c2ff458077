//! A feed made of the journal, this process's announcements and the store's word of other writers.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::stream::{self, BoxStream, StreamExt};
use keelwork_core::event::{Event, EventBody};
use keelwork_core::log::{Head, Read, SessionLog, Watch, session_not_found};
use keelwork_core::sessions::{ReplyCursor, Sessions, Subscribe, Subscription};
use keelwork_core::{Error, Incarnation, Result, Seq, SessionKey, async_trait, label};
use keelwork_durable::removal::is_id_reused;

use super::{Feed, FeedPage, Feeds, Follow, Frame, stale_cursor};

/// The most stored events that a feed holds at once.
const PAGE: usize = 256;
/// The pause between the store's word of a change and looking at it. By then this process has announced its own
/// commits, with their live events in place, and a burst of commits costs one read.
const SETTLE: Duration = Duration::from_millis(20);
/// How often a feed looks at a running turn that stores nothing, so that its holder goes on sharing its replies.
const RUNNING_POLL: Duration = Duration::from_secs(2);

/// [`Feeds`] over sessions and the store beneath them. It needs a Tokio runtime with the time driver.
#[derive(Clone)]
pub struct JournalFeeds {
    sessions: Arc<dyn Sessions>,
    log: Arc<dyn SessionLog>,
}

impl JournalFeeds {
    /// Feeds of `sessions`, which must be kept in `log`.
    pub fn new(sessions: Arc<dyn Sessions>, log: Arc<dyn SessionLog>) -> Self {
        Self { sessions, log }
    }

    async fn head(&self, Follow { session, after, incarnation, .. }: &Follow) -> Result<Head> {
        let head = match incarnation {
            Some(incarnation) => self.same_head(session, *incarnation).await?,
            None => self.sessions.head(session).await?,
        };
        if incarnation.is_none() && *after > Seq(0) && is_id_reused(&*self.log, &head.header).await? {
            return Err(stale_cursor(session));
        }
        if *after > head.last_seq {
            let id = &session.id;
            let last = head.last_seq;
            let message = format!(
                "the cursor {after} is past the end of session `{id}`, which ends at event {last}; read it from 0"
            );
            return Err(Error::new("feed.cursor_ahead", message));
        }
        Ok(head)
    }

    /// The session's head, unless another session has taken its name.
    async fn same_head(&self, session: &SessionKey, incarnation: Incarnation) -> Result<Head> {
        let head = self.sessions.head(session).await?;
        if head.header.incarnation == incarnation { Ok(head) } else { Err(session_not_found(session)) }
    }

    async fn read(&self, session: &SessionKey, of: Incarnation, after: Seq, limit: usize) -> Result<Vec<Event>> {
        let mut read = Read::new(session.clone(), after);
        read.incarnation = Some(of);
        read.limit = limit;
        self.sessions.events(read).await
    }

    /// The session's head, each time that it moves on from `head`.
    fn heads(&self, head: &Head) -> BoxStream<'static, Result<Box<Head>>> {
        let watch = Watch::new(head.header.key.clone(), head.header.incarnation, head.revision);
        Box::pin(stream::try_unfold((self.clone(), watch, is_running(head)), |(feeds, mut watch, runs)| async move {
            let changed = feeds.log.changed(watch.clone());
            if runs {
                tokio::time::timeout(RUNNING_POLL, changed).await.unwrap_or(Ok(()))?;
            } else {
                changed.await?;
            }
            tokio::time::sleep(SETTLE).await;
            let head = feeds.same_head(&watch.session, watch.incarnation).await?;
            watch.revision = head.revision;
            let runs = is_running(&head);
            Ok(Some((Box::new(head), (feeds, watch, runs))))
        }))
    }
}

fn is_running(head: &Head) -> bool {
    head.header.labels.get(label::STATUS).is_some_and(|status| status == label::RUNNING)
}

#[async_trait]
impl Feeds for JournalFeeds {
    async fn follow(&self, follow: Follow) -> Result<Feed> {
        let head = self.head(&follow).await?;
        let mut subscribe = Subscribe::new(follow.session.clone());
        subscribe.from_start_of_reply = true;
        let reader = Reader {
            announced: self.sessions.subscribe(subscribe),
            heads: self.heads(&head),
            feeds: self.clone(),
            incarnation: head.header.incarnation,
            page: Default::default(),
            cursor: follow.after,
            end: head.last_seq,
            heard: head.last_seq,
            replaced: Seq(0),
            is_ready: false,
            reply: ReplyCursor::default(),
            running: Some(Box::new(head)).filter(|head| is_running(head)),
            follow,
        };
        Ok(Box::pin(stream::try_unfold(reader, |mut reader| async move { Ok(Some((reader.next().await?, reader))) })))
    }

    async fn page(&self, follow: Follow, limit: usize) -> Result<FeedPage> {
        let head = self.head(&follow).await?;
        let events = self.read(&follow.session, head.header.incarnation, follow.after, limit.max(1)).await?;
        let cursor = events.last().and_then(|event| event.seq).unwrap_or(follow.after);
        let shown = events.into_iter().filter_map(|event| follow.projection.apply(event)).collect();
        Ok(FeedPage::new(shown, cursor, cursor < head.last_seq))
    }
}

impl fmt::Debug for JournalFeeds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JournalFeeds").finish_non_exhaustive()
    }
}

struct Reader {
    feeds: JournalFeeds,
    follow: Follow,
    incarnation: Incarnation,
    announced: Subscription,
    heads: BoxStream<'static, Result<Box<Head>>>,
    page: std::vec::IntoIter<Event>,
    /// The last stored event that was given or hidden.
    cursor: Seq,
    /// How far the journal is known to reach.
    end: Seq,
    /// The stored event that the next announced live event follows.
    heard: Seq,
    /// The last stored event given that makes the live events before it stale.
    replaced: Seq,
    is_ready: bool,
    /// How much was given of a reply that another process writes.
    reply: ReplyCursor,
    /// The latest head, if a turn runs at it and it has not been searched for more of that reply.
    running: Option<Box<Head>>,
}

impl Reader {
    async fn next(&mut self) -> Result<Frame> {
        loop {
            let event = if let Some(event) = self.page.next() {
                Some(event)
            } else if self.cursor < self.end {
                self.turn_page().await?;
                None
            } else if !self.is_ready {
                self.is_ready = true;
                return Ok(Frame::Ready(self.cursor));
            } else if let Some(head) = self.running.take() {
                if head.last_seq >= self.replaced {
                    self.page = self.feeds.sessions.reply_elsewhere(&head, &mut self.reply).await.into_iter();
                }
                None
            } else {
                // An idle feed keeps no buffer.
                self.page = Default::default();
                self.wait().await?
            };
            if let Some(shown) = event.and_then(|event| self.pass(event)) {
                return Ok(Frame::Event(shown));
            }
        }
    }

    async fn turn_page(&mut self) -> Result<()> {
        let events = self.feeds.read(&self.follow.session, self.incarnation, self.cursor, PAGE).await?;
        if events.is_empty() {
            return Err(session_not_found(&self.follow.session));
        }
        self.page = events.into_iter();
        Ok(())
    }

    /// Waits for news, and returns it if it is the next event.
    async fn wait(&mut self) -> Result<Option<Event>> {
        let event = tokio::select! {
            biased;
            Some(event) = self.announced.next() => event?,
            Some(head) = self.heads.next() => {
                let head = head?;
                self.end = self.end.max(head.last_seq);
                self.running = Some(head).filter(|head| is_running(head));
                return Ok(None);
            }
        };
        let Some(seq) = event.seq else { return Ok((self.heard >= self.replaced).then_some(event)) };
        if seq <= self.heard {
            // Numbers start again when a session is removed and made anew.
            self.feeds.same_head(&self.follow.session, self.incarnation).await?;
        }
        self.heard = seq;
        self.end = self.end.max(seq);
        Ok((seq == self.cursor.next()).then_some(event))
    }

    fn pass(&mut self, event: Event) -> Option<Event> {
        if let Some(seq) = event.seq {
            self.cursor = seq;
            if matches!(event.body, EventBody::AssistantMessage(_) | EventBody::ToolResult(_) | EventBody::TurnEnded(_))
            {
                self.replaced = seq;
            }
            if matches!(event.body, EventBody::AssistantMessage(_) | EventBody::TurnEnded(_)) {
                self.reply = ReplyCursor::default();
            }
        }
        self.follow.projection.apply(event)
    }
}

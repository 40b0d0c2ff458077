//! Finding the sessions in which something has become pending.
//!
//! A turn's ending is activity, so they are the most recent of those with the label. A scan reads back only to where the
//! last one began, and so costs the same however many sessions wait.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use keelwork_core::log::{List, Position, SessionLog};
use keelwork_core::{Incarnation, Owner, Queue, Result, Revision, SessionKey, Timestamp, label};
use keelwork_durable::{Document, Documents, Draft};
use serde::{Deserialize, Serialize};

use crate::outbox::Outboxes;

/// How long after the time that it is stamped with a commit may become visible.
const COMMIT_DELAY: Duration = Duration::from_secs(60);
/// An idle scan reads one page of this size.
const FIRST_PAGE: usize = 4;
const LATER_PAGES: usize = 500;

/// Every notice from before this time, less the [`COMMIT_DELAY`], is in an outbox.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    scanned_at: Timestamp,
}

impl Document for Progress {}

struct Scanner<'a> {
    progress: Documents<Progress>,
    agent: &'a Queue,
    outboxes: &'a Outboxes,
    /// `None` until it is read from the store.
    scanned_at: Option<Timestamp>,
    /// The sessions that the last scan met, which the next may meet again.
    seen: HashSet<(Incarnation, Revision)>,
}

pub(crate) async fn run(log: Arc<dyn SessionLog>, agent: &Queue, outboxes: &Outboxes, poll: Duration) -> Infallible {
    let mut scanner =
        Scanner { progress: Documents::new(log), agent, outboxes, scanned_at: None, seen: HashSet::new() };
    loop {
        if let Err(error) = scanner.scan().await {
            tracing::warn!(%error, "the notifier could not read the store; it will try again");
        }
        tokio::time::sleep(poll).await;
    }
}

impl Scanner<'_> {
    async fn scan(&mut self) -> Result<()> {
        let key = SessionKey::new(Owner::RESERVED, format!("keelwork:notify-progress:{}", self.agent))?;
        let since = match self.scanned_at {
            Some(time) => time,
            None => self.progress.get(&key).await?.map(|stored| stored.value.scanned_at).unwrap_or_default(),
        };
        let mut list = List::all_owners().label(label::PENDING, label::YES).recent();
        list.limit = FIRST_PAGE;
        let mut began_at = None;
        let mut seen = HashSet::new();
        loop {
            let page = self.progress.log().list_all_owners(list.clone()).await?;
            began_at = began_at.or(page.items.first().map(|head| head.now));
            let recent: Vec<_> = page.items.iter().take_while(|head| head.active_at + COMMIT_DELAY >= since).collect();
            for head in &recent {
                let version = (head.header.incarnation, head.revision);
                let is_ours = head.header.labels.get(label::AGENT).is_none_or(|agent| agent == self.agent.as_str());
                if is_ours && !self.seen.contains(&version) {
                    self.outboxes.record(head).await?;
                }
                seen.insert(version);
            }
            list.after = recent.last().map(|head| Position::from(*head));
            list.limit = LATER_PAGES;
            if !page.has_more || recent.is_empty() || recent.len() < page.items.len() {
                break;
            }
        }
        let scanned_at = began_at.unwrap_or(since);
        // An idle scan writes nothing.
        if seen != self.seen {
            let advance = |draft: &mut Draft<Progress>| {
                let progress = draft.value.get_or_insert_default();
                progress.scanned_at = progress.scanned_at.max(scanned_at);
                Ok(())
            };
            self.progress.change(&key, advance).await?;
        }
        self.scanned_at = Some(scanned_at);
        self.seen = seen;
        Ok(())
    }
}

//! Searching the store for the jobs of one queue.

use std::{collections::HashMap, convert::Infallible, sync::Arc, sync::Weak};

use keelwork_core::Result;
use keelwork_core::log::{Due, Head, Position, Presence, QueueHead, SessionLog};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::service::Service;

const DUE_PAGE: usize = 1000;
const LEASED_PAGE: usize = 500;

/// Lets all of a worker's queues share one query for each poll.
#[derive(Default)]
pub(super) struct Poller(Mutex<Option<Poll>>);

#[derive(Clone)]
struct Poll {
    log: Weak<dyn SessionLog>,
    at: Instant,
    queues: Result<Arc<[QueueHead]>>,
}

impl Poller {
    /// The latest poll of `log` if it is newer than `last_seen`, and otherwise a new one.
    async fn poll(&self, log: &Arc<dyn SessionLog>, last_seen: Option<Instant>) -> Poll {
        let mut latest = self.0.lock().await;
        let store = Arc::downgrade(log);
        let is_news = |poll: &&Poll| poll.log.ptr_eq(&store) && last_seen.is_some_and(|seen| seen < poll.at);
        if let Some(poll) = latest.as_ref().filter(is_news) {
            return poll.clone();
        }
        let queues = log.queues().await.map(Arc::from);
        latest.insert(Poll { log: store, at: Instant::now(), queues }).clone()
    }
}

pub(super) async fn run(service: &Service, poller: &Poller) -> Infallible {
    let mut search = Search { service, leased_after: None };
    let mut last_seen = None;
    loop {
        let Poll { at, queues, .. } = poller.poll(&service.log, last_seen).await;
        last_seen = Some(at);
        let began = Instant::now();
        if let Err(error) = search.pass(queues).await {
            tracing::warn!(queue = %service.queue, %error, "could not search for due sessions");
        }
        sleep_until(at + service.poll + began.elapsed()).await;
    }
}

struct Search<'a> {
    service: &'a Service,
    /// Where the search for dead holders goes on.
    leased_after: Option<Position>,
}

impl Search<'_> {
    async fn pass(&mut self, queues: Result<Arc<[QueueHead]>>) -> Result<()> {
        let queues = queues?;
        let Some(queue) = queues.iter().find(|head| head.queue == self.service.queue) else { return Ok(()) };
        if queue.wake_at <= queue.now {
            self.find_due().await?;
        }
        self.find_abandoned().await
    }

    async fn find_due(&self) -> Result<()> {
        let mut due = Due::new(self.service.queue.clone());
        due.limit = DUE_PAGE;
        loop {
            let page = self.service.log.due(due.clone()).await?;
            due.after = page.items.last().cloned();
            let has_room = self.service.offer(page.items.into_iter().map(|position| position.session));
            if !page.has_more || !has_room {
                return Ok(());
            }
        }
    }

    /// Reads one page of leases for each poll, and goes straight on while it finds dead holders.
    async fn find_abandoned(&mut self) -> Result<()> {
        let Some(mut list) = self.service.handler.leased() else { return Ok(()) };
        list.limit = LEASED_PAGE;
        let mut is_present = HashMap::new();
        loop {
            list.after = self.leased_after.take();
            let page = self.service.log.list_all_owners(list.clone()).await?;
            self.leased_after = page.items.last().filter(|_| page.has_more).map(Position::from);
            let mut abandoned = Vec::new();
            for head in page.items {
                if head.queue == self.service.queue && self.is_abandoned(&head, &mut is_present).await {
                    abandoned.push(head.header.key);
                }
            }
            if abandoned.is_empty() || !self.service.offer(abandoned) || !page.has_more {
                return Ok(());
            }
        }
    }

    /// `is_present` holds the store's answers, so that it is asked once about each process.
    async fn is_abandoned(&self, head: &Head, is_present: &mut HashMap<Presence, bool>) -> bool {
        let Service { handler, leases, .. } = self.service;
        // A session whose lease has expired is due. One whose wake time is not the expiry has been backed off.
        let is_current = |lease: &crate::Lease| head.now < lease.expires_at && head.wake_at <= Some(lease.expires_at);
        let Some(lease) = handler.lease(head).filter(is_current) else { return false };
        let Some(presence) = lease.presence().filter(|_| !leases.is_ours(&lease)) else {
            return !leases.is_held(&lease, head.now).await;
        };
        let known = match is_present.get(&presence) {
            Some(known) => *known,
            None => leases.is_held(&lease, head.now).await,
        };
        is_present.insert(presence, known);
        !known
    }
}

//! When a turn's holder commits an excerpt of its reply for readers in other processes. See [`crate::reply`].

use std::time::Duration;

use tokio::time::Instant;

use super::{Holder, Inner};
use crate::reply::{Demand, Excerpt};

/// The least time between two excerpts.
const PAUSE: Duration = Duration::from_millis(150);
/// How long excerpts are whole after a reader has asked for that. It may not see every one.
const FROM_START: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Sharing {
    last_at: Option<Instant>,
    whole_until: Option<Instant>,
}

impl Holder {
    /// When the next excerpt is due. `None` if nobody wants one, or it would hold nothing new.
    pub(super) fn excerpt_due_at(&self, inner: &mut Inner, now: Instant) -> Option<Instant> {
        let demand = inner.document.demand?;
        if demand.until <= inner.now() {
            inner.document.demand = None;
            return None;
        }
        let has_news = self.slot.audience.with_reply(|reply| match &inner.document.excerpt {
            Some(shared) => demand.from_start || shared.end != reply.end(inner.document.epoch),
            None => !reply.is_empty(),
        });
        has_news.then(|| inner.sharing.last_at.map_or(now, |last| last + PAUSE))
    }

    /// The next excerpt, and the demand that is left once it is stored.
    pub(super) fn excerpt(&self, inner: &mut Inner, now: Instant) -> (Option<Excerpt>, Option<Demand>) {
        let demand = inner.document.demand;
        if demand.is_some_and(|demand| demand.from_start) {
            inner.sharing.whole_until = Some(now + FROM_START);
        }
        inner.sharing.last_at = Some(now);
        let from_start = inner.sharing.whole_until.is_some_and(|until| now < until);
        let hold = inner.document.epoch;
        let excerpt = self.slot.audience.with_reply(|reply| reply.excerpt(self.info.number, hold, from_start));
        (Some(excerpt), demand.map(|demand| Demand { from_start: false, ..demand }))
    }

    /// Has the writer look at the reply again, if that is wanted elsewhere.
    pub(super) fn note_reply(&self, inner: &Inner) {
        if inner.document.demand.is_some() {
            self.work.notify_one();
        }
    }
}

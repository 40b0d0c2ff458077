//! The reply that is being written, and how a reader in another process gets it.
//!
//! The store is all that two processes share. So that reader commits a [`Demand`] to the session's state document, and
//! while that lasts the turn's holder commits an [`Excerpt`] there a few times a second. With no demand nothing is written.

use std::time::Duration;

use keelwork_core::event::{Delta, Event, EventBody, Lagged};
use keelwork_core::log::{Commit, Head};
use keelwork_core::model::{DeltaKind, ModelRetry};
use keelwork_core::{Timestamp, TurnNumber, sessions::ReplyCursor};
use serde::{Deserialize, Serialize};

use crate::{change::Shared, lease::Document};

/// How long a demand lasts. A reader renews it when half of that is left.
const DEMAND: Duration = Duration::from_secs(10);
/// How much of the end of the reasoning, and of the text, an excerpt holds. It keeps the cost of a reply in proportion to
/// its length.
const EXCERPT_BYTES: usize = 4096;

/// What has been announced of the reply that a turn of this process is writing.
#[derive(Default)]
pub(crate) struct Reply {
    attempt: u64,
    /// Why the attempt before this one was given up.
    retry: Option<ModelRetry>,
    reasoning: String,
    text: String,
}

/// A reader elsewhere wants excerpts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub(crate) until: Timestamp,
    /// It lacks something before the last excerpt.
    pub(crate) from_start: bool,
}

/// The end of a reply so far, or all of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    turn: TurnNumber,
    /// Where it ends.
    pub(crate) end: ReplyCursor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry: Option<ModelRetry>,
    reasoning: String,
    text: String,
}

impl Reply {
    pub(crate) fn push(&mut self, kind: DeltaKind, text: &str) {
        match kind {
            DeltaKind::Reasoning => self.reasoning.push_str(text),
            DeltaKind::Text => self.text.push_str(text),
        }
    }

    /// Begins again if `event` replaces what was written so far.
    pub(crate) fn observe(&mut self, event: &EventBody) {
        let retry = if let EventBody::ModelRetry(retry) = event { Some(retry.clone()) } else { None };
        if retry.is_some() || matches!(event, EventBody::AssistantMessage(_) | EventBody::TurnEnded(_)) {
            self.restart(retry);
        }
    }

    pub(crate) fn restart(&mut self, retry: Option<ModelRetry>) {
        *self = Self { attempt: self.attempt + 1, retry, ..Self::default() };
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reasoning.is_empty() && self.text.is_empty()
    }

    /// All of it.
    pub(crate) fn deltas(&self) -> impl Iterator<Item = EventBody> {
        deltas(&self.reasoning, &self.text)
    }

    /// Where it ends, in the hold with the epoch `hold`.
    pub(crate) fn end(&self, hold: u64) -> ReplyCursor {
        ReplyCursor { hold, attempt: self.attempt, reasoning: self.reasoning.len(), text: self.text.len() }
    }

    pub(crate) fn excerpt(&self, turn: TurnNumber, hold: u64, from_start: bool) -> Excerpt {
        let tail = |all: &str| {
            let start = if from_start { 0 } else { all.len().saturating_sub(EXCERPT_BYTES) };
            all[all.floor_char_boundary(start)..].to_owned()
        };
        Excerpt {
            turn,
            end: self.end(hold),
            retry: self.retry.clone(),
            reasoning: tail(&self.reasoning),
            text: tail(&self.text),
        }
    }
}

impl Excerpt {
    /// The events that take a reader from `cursor` to the end of this. `None` if it begins too late for that.
    fn after(&self, cursor: ReplyCursor) -> Option<Vec<EventBody>> {
        let is_same_attempt = (cursor.hold, cursor.attempt) == (self.end.hold, self.end.attempt);
        let has = if is_same_attempt { cursor } else { ReplyCursor::default() };
        let reasoning = last(&self.reasoning, self.end.reasoning.saturating_sub(has.reasoning))?;
        let text = last(&self.text, self.end.text.saturating_sub(has.text))?;
        let must_discard = !is_same_attempt && cursor.reasoning + cursor.text > 0;
        let notice = self.retry.clone().map_or(EventBody::Lagged(Lagged::default()), EventBody::ModelRetry);
        Some(must_discard.then_some(notice).into_iter().chain(deltas(reasoning, text)).collect())
    }
}

fn last(text: &str, bytes: usize) -> Option<&str> {
    text.get(text.len().checked_sub(bytes)?..)
}

fn deltas<'a>(reasoning: &'a str, text: &'a str) -> impl Iterator<Item = EventBody> + 'a {
    let pieces = [(DeltaKind::Reasoning, reasoning), (DeltaKind::Text, text)].into_iter();
    pieces.filter(|(_, text)| !text.is_empty()).map(|(kind, text)| EventBody::Delta(Delta::new(kind, text)))
}

/// A fault here costs a reader only live text, and the stored reply makes up for that.
pub(crate) async fn elsewhere(shared: &Shared, head: &Head, cursor: &mut ReplyCursor) -> Vec<Event> {
    let session = &head.header.key;
    let mut document = Document::of(head).unwrap_or_default();
    if !document.lease.is_some_and(|lease| head.now < lease.expires_at && !shared.leases.is_ours(&lease)) {
        return Vec::new();
    }
    let mut events = Vec::new();
    let mut has_gap = false;
    if let Some(excerpt) = &document.excerpt {
        match excerpt.after(*cursor) {
            Some(news) => {
                events.extend(news.into_iter().map(|body| Event::live(session.id.clone(), Some(excerpt.turn), body)));
                *cursor = excerpt.end;
            }
            None => has_gap = true,
        }
    }
    let is_enough = |demand: Demand| demand.until > head.now + DEMAND / 2 && (demand.from_start || !has_gap);
    if !document.demand.is_some_and(is_enough) {
        let from_start = has_gap || document.demand.is_some_and(|demand| demand.from_start);
        document.demand = Some(Demand { until: head.now + DEMAND, from_start });
        let mut commit = Commit::on(head);
        commit.state = Some(document.to_bytes());
        // If it does not apply, the reader asks again at its next head.
        let _ = shared.store.0.commit(commit).await;
    }
    events
}

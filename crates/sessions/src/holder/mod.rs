//! The holder of a turn: the caller's handle, and the state that it shares with the turn's one writer.
//!
//! The two share a mutex because a task that owns the turn and takes commands from a channel was tried, and gained too
//! little. `append`, `now` and reading the state answer at once, so the fold, the clock and the phase stayed under a lock.
//! It was 65 lines shorter, but no longer joined the deltas that wait for a commit, and took 297,000 instructions a step
//! against 294,000 (callgrind, on the benchmark's workload `loop` in memory).

mod outbox;
mod sharing;
mod writer;

use std::{pin::pin, sync::Arc, time::Duration};

use keelwork_core::event::{Event, EventBody, Origin};
use keelwork_core::log::{Labels, Receipt};
use keelwork_core::state::SessionState;
use keelwork_core::turn::{Ending, Outcome, RelatedCalls, TurnInfo, TurnJournal};
use keelwork_core::{BlobId, Bytes, CancelReason, Cancellation, Error, Result, Revision, SessionId, Timestamp};
use keelwork_core::{async_trait, model::DeltaKind};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::delegation::has_work_below;
use crate::lease::{Document, lost};
use crate::local::{Claim, Slot};
use crate::rules::{Draft, Staged, close};
use crate::{cache::Folded, change::Shared};
use outbox::Outbox;
use sharing::Sharing;

/// A turn whose opening commit has just been made.
pub(crate) struct Taken {
    pub(crate) parent: Option<SessionId>,
    pub(crate) labels: Labels,
    pub(crate) folded: Folded,
    pub(crate) document: Document,
    pub(crate) receipt: Receipt,
    /// When that commit was first sent.
    pub(crate) sent: Instant,
    pub(crate) claim: Claim,
    pub(crate) cancellation: Cancellation,
}

pub(crate) struct Holder {
    shared: Arc<Shared>,
    slot: Arc<Slot>,
    info: TurnInfo,
    parent: Option<SessionId>,
    inner: Mutex<Inner>,
    /// Wakes the writer.
    work: Notify,
    /// Wakes those who wait for a commit.
    progress: Notify,
}

struct Inner {
    /// Its state also holds the events in `outbox`; its `last_seq` counts only committed ones.
    folded: Folded,
    revision: Revision,
    /// The session's labels at `revision`.
    labels: Labels,
    document: Document,
    /// An instant, and the latest that the store's clock can have shown at it.
    clock: (Timestamp, Instant),
    outbox: Outbox,
    sharing: Sharing,
    /// How many commits the writer has made up.
    commits: u64,
    /// Someone else is known to have committed.
    behind: bool,
    phase: Phase,
}

enum Phase {
    Open,
    /// The ending is in the outbox.
    Ending,
    Ended(Box<Outcome>),
    Failed(Error),
}

/// Starts the turn's writer, and returns the caller's handle.
pub(crate) fn start(shared: Arc<Shared>, slot: Arc<Slot>, taken: Taken) -> Result<Arc<dyn TurnJournal>> {
    let Taken { parent, labels, folded, document, receipt, sent, claim, cancellation } = taken;
    let turn = folded.state.open_turn().ok_or_else(|| lost(slot.session()))?;
    let mut info = TurnInfo::new(slot.session().clone(), folded.incarnation, turn.number, turn.started.clone());
    let first = folded.state.history().get(turn.first_message).filter(|_| turn.started.origin != Origin::Host);
    info.message = first.map(|message| message.parts().clone()).unwrap_or_default();
    info.durability = shared.store.0.durability();
    info.cancellation = cancellation;
    info.agent = turn.agent.clone();
    let inner = Inner {
        folded,
        revision: receipt.revision,
        labels,
        document,
        clock: (receipt.at, sent),
        outbox: Outbox::default(),
        sharing: Sharing::default(),
        commits: 0,
        behind: false,
        phase: Phase::Open,
    };
    let holder = Arc::new(Holder {
        shared,
        slot,
        info,
        parent,
        inner: Mutex::new(inner),
        work: Notify::new(),
        progress: Notify::new(),
    });
    claim.held_by(&holder);
    writer::spawn(holder.clone(), claim);
    Ok(Arc::new(Handle(holder)))
}

impl Inner {
    fn now(&self) -> Timestamp {
        self.clock.0 + self.clock.1.elapsed()
    }

    /// Takes in that the store's clock showed `at` at some instant since `sent`. The process may have stood still for
    /// any time since then, so the moment when the answer was seen proves nothing.
    fn read_clock(&mut self, at: Timestamp, sent: Instant) {
        let now = Instant::now();
        self.clock = ((self.clock.0 + (now - self.clock.1)).clamp(at, at + (now - sent)), now);
    }

    /// When the lease ends, on this machine's clock.
    fn lease_end(&self) -> Instant {
        self.clock.1 + self.document.lease.map(|lease| lease.expires_at.since(self.clock.0)).unwrap_or_default()
    }

    fn stage<T>(&mut self, rule: impl FnOnce(&mut Draft<'_>) -> T) -> T {
        let mut draft = Draft::new(&mut self.folded.state);
        let result = rule(&mut draft);
        draft.events.into_iter().for_each(|staged| self.queue(staged));
        result
    }

    /// Takes an event that the state already holds.
    fn queue(&mut self, staged: Staged) {
        self.folded.bytes += staged.size();
        self.outbox.push(staged);
    }
}

impl Holder {
    /// The session's fold, if it holds committed events only.
    pub(crate) fn committed(&self) -> Option<Folded> {
        let inner = self.inner.lock();
        (matches!(inner.phase, Phase::Open) && inner.outbox.is_idle()).then(|| inner.folded.clone())
    }

    /// Takes in the control events that this process has just committed on top of `base`.
    pub(crate) fn absorb(&self, base: Revision, receipt: Receipt, events: &[Event], labels: Labels) {
        let mut inner = self.inner.lock();
        if inner.revision == base {
            self.rebase(&mut inner, events);
            inner.revision = receipt.revision;
            inner.labels = labels;
        } else {
            inner.behind = true;
            self.work.notify_one();
        }
    }

    /// Folds in others' events, passing over those that it has.
    fn rebase(&self, inner: &mut Inner, events: &[Event]) {
        for event in events {
            if event.seq == Some(inner.folded.last_seq.next()) {
                Arc::make_mut(&mut inner.folded.state).apply(event.turn, &event.body);
                inner.folded.last_seq = inner.folded.last_seq.next();
                self.slot.audience.stored(self.info.incarnation, event);
            }
        }
        if inner.folded.state.turn(self.info.number).is_some_and(|turn| turn.cancel_requested) {
            self.info.cancellation.cancel(CancelReason::Requested);
        }
    }

    fn start_ending(&self, ending: Ending) -> Result<()> {
        let mut inner = self.inner.lock();
        if matches!(inner.phase, Phase::Open) {
            // First, so that the writer also hears of what a rule staged before it failed.
            self.work.notify_one();
            let now = inner.now();
            let max_outage = Duration::from_secs(self.shared.options.outage_seconds.into());
            inner.stage(|draft| close::end(draft, ending, now, max_outage))?;
            inner.phase = Phase::Ending;
        }
        Ok(())
    }

    async fn wait_for<T>(&self, answer: impl Fn(&Inner) -> Option<Result<T>>) -> Result<T> {
        loop {
            let progress = pin!(self.progress.notified());
            let answer = match &*self.inner.lock() {
                Inner { phase: Phase::Failed(error), .. } => Some(Err(error.clone())),
                inner => answer(inner),
            };
            match answer {
                Some(answer) => return answer,
                None => progress.await,
            }
        }
    }
}

/// The caller's hold on the turn. When the last clone goes, a turn that was not ended is cancelled.
struct Handle(Arc<Holder>);

#[async_trait]
impl TurnJournal for Handle {
    fn info(&self) -> &TurnInfo {
        &self.0.info
    }

    fn visit_state(&self, visit: &mut dyn FnMut(&SessionState)) {
        // The lock is not held meanwhile, so a slow reader cannot keep the lease from being renewed.
        let state = self.0.inner.lock().folded.state.clone();
        visit(&state);
    }

    fn now(&self) -> Timestamp {
        self.0.inner.lock().now()
    }

    fn append_all(&self, events: Vec<EventBody>) -> Result<()> {
        let number = self.0.info.number;
        let mut inner = self.0.inner.lock();
        match &inner.phase {
            Phase::Open => events.iter().try_for_each(check_own)?,
            Phase::Failed(error) => return Err(error.clone()),
            Phase::Ending | Phase::Ended(_) => {
                return Err(Error::new(
                    "turn.ended",
                    format!("turn {number} has ended, so nothing can be added to it"),
                ));
            }
        }
        events.iter().try_for_each(|event| self.0.shared.options.check_known(event))?;
        let staged = events.into_iter().map(|event| Staged::new(Some(number), event)).collect::<Result<Vec<_>>>()?;
        // A writer that has events to store looks for more before it rests.
        let may_rest = inner.outbox.is_idle();
        for event in staged {
            Arc::make_mut(&mut inner.folded.state).apply(Some(number), &event.body);
            inner.queue(event);
        }
        if may_rest {
            self.0.work.notify_one();
        }
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        let appended = self.0.inner.lock().outbox.appended();
        let confirmed = |inner: &Inner| {
            // After a long pause the commit is good but another holder may have taken over, so nothing may follow it.
            let lapsed = matches!(inner.phase, Phase::Open) && Instant::now() >= inner.lease_end();
            (inner.outbox.committed() >= appended)
                .then(|| if lapsed { Err(lost(&self.0.info.session)) } else { Ok(()) })
        };
        self.0.wait_for(confirmed).await
    }

    fn emit(&self, event: EventBody) {
        let mut inner = self.0.inner.lock();
        if matches!(event, EventBody::Delta(_) | EventBody::ModelRetry(_)) {
            self.0.note_reply(&inner);
        }
        match inner.phase {
            Phase::Open if inner.outbox.is_idle() => self.0.slot.audience.live(self.0.info.number, &event),
            Phase::Open => inner.outbox.hold(event),
            Phase::Ending | Phase::Ended(_) | Phase::Failed(_) => {}
        }
    }

    fn emit_delta(&self, kind: DeltaKind, text: &str) {
        let mut inner = self.0.inner.lock();
        self.0.note_reply(&inner);
        match inner.phase {
            Phase::Open if inner.outbox.is_idle() => self.0.slot.audience.delta(self.0.info.number, kind, text),
            Phase::Open => inner.outbox.hold_delta(kind, text),
            Phase::Ending | Phase::Ended(_) | Phase::Failed(_) => {}
        }
    }

    fn is_watched(&self) -> bool {
        !self.0.slot.audience.is_empty()
    }

    async fn blob(&self, id: BlobId) -> Result<Option<Bytes>> {
        let bytes = self.0.shared.store.0.blob(&self.0.info.session.owner, id).await?;
        // It is loaded to be kept with the history, so it counts against the cache.
        self.0.inner.lock().folded.bytes += bytes.as_ref().map_or(0, Bytes::len);
        Ok(bytes)
    }

    async fn related_calls(&self) -> Result<RelatedCalls> {
        let Holder { shared, info, parent, inner, .. } = &*self.0;
        let children = inner.lock().folded.state.children_with_unknown_calls().to_vec();
        if parent.is_none() && children.is_empty() {
            return Ok(RelatedCalls::default());
        }
        Box::pin(shared.related_calls(&info.session, parent.as_ref(), children)).await
    }

    async fn claim_signal(&self, name: Arc<str>) -> Result<bool> {
        let Holder { shared, info, inner, .. } = &*self.0;
        if info.started.depth == 0 {
            return Ok(inner.lock().folded.state.child_with_signal(&name).is_none());
        }
        Box::pin(shared.claim_signal(&info.session, name)).await
    }

    async fn end(&self, ending: Ending) -> Result<Outcome> {
        let Holder { shared, info, inner, .. } = &*self.0;
        let has_children = has_work_below(&inner.lock().folded.state);
        self.0.start_ending(ending)?;
        let ended =
            |inner: &Inner| if let Phase::Ended(outcome) = &inner.phase { Some(Ok(*outcome.clone())) } else { None };
        let outcome = self.0.wait_for(ended).await?;
        if has_children { Box::pin(shared.outcome_after_sync(&info.session, outcome)).await } else { Ok(outcome) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if matches!(self.0.inner.lock().phase, Phase::Open) {
            let cancellation = &self.0.info.cancellation;
            cancellation.cancel(CancelReason::Requested);
            // If even this cannot be staged, the lease runs out and the next holder repairs the turn.
            let _ = self.0.start_ending(Ending::Cancelled(cancellation.reason().unwrap_or(CancelReason::Requested)));
        }
    }
}

/// Refuses the events that only the rules of a session may write.
fn check_own(event: &EventBody) -> Result<()> {
    if matches!(
        event,
        EventBody::TurnStarted(_)
            | EventBody::TurnResumed(_)
            | EventBody::TurnEnded(_)
            | EventBody::TurnsWithdrawn(_)
            | EventBody::CancelRequested(_)
            | EventBody::InboxDelivered(_)
            | EventBody::SessionForked(_)
            | EventBody::ToolRemembered(_)
            | EventBody::ChildUnknown(_)
            | EventBody::WaitEnded(_)
            | EventBody::Signal(_)
            | EventBody::SignalRejected(_)
    ) {
        let message = format!("`{}` cannot be appended to a turn; use the method that writes it", event.kind());
        return Err(Error::new("event.unstorable", message));
    }
    Ok(())
}

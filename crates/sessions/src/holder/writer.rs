//! The one task that carries a turn's events and lease renewals to the store, in order.

use std::pin::{Pin, pin};
use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use keelwork_core::event::Event;
use keelwork_core::log::{Commit, Receipt, Watch};
use keelwork_core::turn::Outcome;
use keelwork_core::{CancelReason, Error, Result, Revision, TurnNumber, Unique, label};
use keelwork_durable::retry::{self, Settled};
use tokio::time::{Instant, Sleep, sleep, timeout_at};
use tracing::{instrument::WithSubscriber, level_filters::LevelFilter};

use super::{Holder, Inner, Phase, outbox::Item};
use crate::family::concerns_the_family;
use crate::lease::{Document, lost};
use crate::rules::{self, close};
use crate::{change::read_only, labels::is_activity, local::Claim};

/// How long a turn is quiet before the store is watched for others' commits. A busy turn meets them as conflicts.
const QUIET: Duration = Duration::from_millis(200);

pub(super) fn spawn(holder: Arc<Holder>, claim: Claim) {
    let deadline = Instant::now() + Duration::from_secs(holder.shared.options.turn_deadline_seconds.into());
    let blank = Commit::new(holder.info.session.clone(), holder.info.incarnation, Revision(0));
    let shared = holder.shared.clone();
    let mut writer = Writer { holder, claim: Some(claim), deadline, blank };
    let work = async move {
        let result = writer.run().await;
        writer.finish(result);
    };
    // The turn's subscriber need not be the global one.
    let work = if LevelFilter::current() == LevelFilter::OFF {
        work.boxed()
    } else {
        work.boxed().with_current_subscriber().boxed()
    };
    shared.slots.watchdog.spawn(work, shared.options.lease() / 6);
}

struct Writer {
    holder: Arc<Holder>,
    claim: Option<Claim>,
    deadline: Instant,
    /// What each commit starts from. Their ids count up from its random one, which spares each a system call.
    blank: Commit,
}

/// A commit on its way, and what it changes if it lands.
struct Attempt {
    commit: Commit,
    document: Option<Document>,
    must_tell_root: bool,
    sent: Instant,
    give_up: Instant,
}

enum Next {
    Commit(Box<Attempt>),
    CatchUp,
    /// Nothing to do before this instant, unless someone appends or commits.
    Idle(Instant),
}

impl Writer {
    async fn run(&self) -> Result<Outcome> {
        let holder = &*self.holder;
        let mut alarm = pin!(sleep(QUIET));
        loop {
            let now = Instant::now();
            let next = self.next(&mut holder.inner.lock(), now)?;
            match next {
                Next::Commit(attempt) => match self.send(&attempt).await? {
                    Settled::Committed(receipt) => match self.confirm(*attempt, receipt) {
                        Some(outcome) => return Ok(outcome),
                        None => holder.progress.notify_waiters(),
                    },
                    Settled::Conflict => {
                        holder.inner.lock().outbox.take_back(attempt.commit);
                        self.catch_up().await?;
                    }
                    Settled::Expired => return Err(lost(&holder.info.session)),
                },
                Next::CatchUp => self.catch_up().await?,
                Next::Idle(until) => {
                    let watch_from = now + QUIET;
                    if self.is_quiet_until(until.min(watch_from), alarm.as_mut()).await && watch_from < until {
                        self.watch(until).await;
                    }
                }
            }
        }
    }

    async fn send(&self, attempt: &Attempt) -> Result<Settled> {
        let Holder { shared, info, parent, .. } = &*self.holder;
        if let Some(parent) = parent.as_ref().filter(|_| attempt.must_tell_root) {
            shared.tell_root(&info.session, parent).await?;
        }
        shared.store.commit(&attempt.commit, attempt.give_up).await
    }

    fn next(&self, inner: &mut Inner, now: Instant) -> Result<Next> {
        let info = &self.holder.info;
        let lease_end = inner.lease_end();
        let lease_time = self.holder.shared.options.lease();
        let lease = inner.document.lease.filter(|_| now < lease_end).ok_or_else(|| lost(&info.session))?;
        if now >= self.deadline {
            info.cancellation.cancel(CancelReason::Deadline);
        }
        if std::mem::take(&mut inner.behind) {
            return Ok(Next::CatchUp);
        }
        // A turn that was told to stop renews nothing, so a hung one lets go when its lease ends.
        let stopping = info.cancellation.is_cancelled();
        let renew_at = lease_end.checked_sub(lease_time * 2 / 3).unwrap_or(now);
        let renews = !stopping && now >= renew_at;
        let share_at = self.holder.excerpt_due_at(inner, now).filter(|_| inner.outbox.is_idle());
        let shares = share_at.is_some_and(|at| at <= now);
        if inner.outbox.is_idle() && !renews && !shares {
            let until = if stopping { lease_end } else { renew_at.min(self.deadline) };
            return Ok(Next::Idle(share_at.map_or(until, |at| at.min(until))));
        }

        let ending = matches!(inner.phase, Phase::Ending);
        // A cancel that was acknowledged just before the turn suspended must still end it.
        if ending {
            inner.stage(close::honour_cancel)?;
        }
        let held = match (ending, renews) {
            (true, _) => None,
            (false, true) => Some(lease.renewed(inner.now() + lease_time)),
            (false, false) => Some(lease),
        };
        // The events may hold the reply that the last excerpt is of.
        let drops_excerpt = !inner.outbox.is_idle() && inner.document.excerpt.is_some();
        let document = (ending || renews || shares || drops_excerpt).then(|| {
            let (excerpt, demand) = match (ending, shares) {
                (true, _) => (None, None),
                (false, true) => self.holder.excerpt(inner, now),
                (false, false) => (inner.document.excerpt.clone().filter(|_| !drops_excerpt), inner.document.demand),
            };
            Document { epoch: inner.document.epoch, lease: held, removing_until: None, demand, excerpt }
        });
        inner.commits += 1;
        let id = u128::from_be_bytes(self.blank.id.to_bytes()).wrapping_add(inner.commits.into());
        let mut commit = self.blank.clone();
        commit.id = Unique::from_bytes(id.to_be_bytes());
        commit.expected = inner.revision;
        inner.outbox.fill(&mut commit);
        let must_tell_root = inner.outbox.uncommitted().any(|event| concerns_the_family(event, &inner.folded.state));
        commit.active = inner.outbox.uncommitted().any(is_activity);
        commit.labels = label::derive(&inner.folded.state, &inner.labels);
        commit.queue = ending.then(|| rules::queue::of(&inner.folded.state, &inner.labels, inner.now()));
        commit.state = document.as_ref().map(Document::to_bytes);
        commit.wake_at = held.map(|held| held.expires_at).or_else(|| rules::wake_at(&inner.folded.state, inner.now()));
        commit.deadline = Some(lease.expires_at);
        commit.urgent = renews;
        keelwork_durable::debt::record(&mut commit, &inner.labels, inner.now());
        Ok(Next::Commit(Box::new(Attempt { commit, document, must_tell_root, sent: now, give_up: lease_end })))
    }

    /// Announces what a commit stored. If that was the ending, it returns the outcome.
    fn confirm(&self, attempt: Attempt, receipt: Receipt) -> Option<Outcome> {
        let Holder { info, slot, shared, .. } = &*self.holder;
        let inner = &mut *self.holder.inner.lock();
        inner.revision = receipt.revision;
        if let Some(labels) = attempt.commit.labels {
            inner.labels = labels;
        }
        inner.read_clock(receipt.at, attempt.sent);
        let mut turns = attempt.commit.entries.iter().map(|entry| entry.turn);
        for item in inner.outbox.release(turns.len()) {
            match item {
                Item::Live(event) => slot.audience.live(info.number, &event),
                Item::Stored(body) => {
                    inner.folded.last_seq = inner.folded.last_seq.next();
                    let turn = turns.next().flatten();
                    let event = Event::stored(info.session.id.clone(), turn, inner.folded.last_seq, receipt.at, body);
                    slot.audience.committed(info.incarnation, &event);
                }
            }
        }
        inner.document = attempt.document?;
        if inner.document.lease.is_some() {
            return None;
        }
        let outcome = Outcome::of(&info.session.id, &inner.folded.state, info.number);
        // The state moves to the cache, so that a handle which outlives the turn does not force the next to copy it.
        let mut folded = inner.folded.clone();
        folded.state = std::mem::take(&mut inner.folded.state);
        if info.number == TurnNumber::FIRST && rules::unfinished_turn(&folded.state).is_none() {
            shared.cache.lock().put_newcomer(&info.session, folded);
        } else {
            shared.cache.lock().put(&info.session, folded);
        }
        outcome
    }

    /// Reads what others have committed, having checked that the lease is still ours.
    async fn catch_up(&self) -> Result<()> {
        let Holder { info, shared, inner, .. } = &*self.holder;
        let (give_up, epoch, mut after) = {
            let inner = inner.lock();
            (inner.lease_end(), inner.document.epoch, inner.folded.last_seq)
        };
        let head = retry::call(give_up, || shared.store.0.head(&info.session)).await?;
        let head =
            head.filter(|head| head.header.incarnation == info.incarnation).ok_or_else(|| lost(&info.session))?;
        let document = Document::of(&head)?;
        if document.epoch != epoch || head.last_seq < after {
            return Err(lost(&info.session));
        }
        while after < head.last_seq {
            let records = retry::call(give_up, || shared.store.page(&head, after)).await?;
            let events = records.iter().map(|record| Event::decode(&info.session.id, record));
            self.holder.rebase(&mut inner.lock(), &events.collect::<Result<Vec<_>>>()?);
            after = records.last().map_or(head.last_seq, |record| record.seq);
        }
        let mut inner = inner.lock();
        if head.revision > inner.revision {
            inner.revision = head.revision;
            inner.labels = head.header.labels;
            inner.document.demand = document.demand;
        }
        inner
            .folded
            .state
            .unreadable(&shared.options.known_events)
            .map_or(Ok(()), |kind| Err(read_only(&info.session, kind)))
    }

    /// Whether `until` comes before any work does. A busy turn waits so between all its commits, which is why `alarm`
    /// is put off when it rings and not each time.
    async fn is_quiet_until(&self, until: Instant, mut alarm: Pin<&mut Sleep>) -> bool {
        if alarm.deadline() > until {
            alarm.as_mut().reset(until);
        }
        loop {
            tokio::select! {
                biased;
                () = self.holder.work.notified() => return false,
                () = &mut alarm => {}
            }
            if alarm.deadline() >= until {
                return true;
            }
            alarm.as_mut().reset(until);
        }
    }

    /// Waits for work, for another's commit or for `until`.
    async fn watch(&self, until: Instant) {
        let Holder { info, shared, inner, work, .. } = &*self.holder;
        let others = async {
            let watch = Watch::new(info.session.clone(), info.incarnation, inner.lock().revision);
            // An error is only a reason to look: the look retries, and reports what lasts.
            let _ = shared.store.0.changed(watch).await;
            inner.lock().behind = true;
        };
        let _ = timeout_at(until, async {
            tokio::select! {
                biased;
                () = work.notified() => {}
                () = others => {}
            }
        })
        .await;
    }

    fn finish(&mut self, result: Result<Outcome>) {
        // Before the caller hears, so that its next turn does not find the session busy.
        let Some(claim) = self.claim.take() else { return };
        self.holder.slot.audience.with_reply(|reply| reply.restart(None));
        drop(claim);
        let failed = result.is_err();
        self.holder.inner.lock().phase = result.map_or_else(Phase::Failed, |outcome| Phase::Ended(Box::new(outcome)));
        if failed {
            self.holder.info.cancellation.cancel(CancelReason::JournalLost);
        }
        self.holder.progress.notify_waiters();
    }
}

/// A store that panics, or a runtime that shuts down, must not leave the turn waiting.
impl Drop for Writer {
    fn drop(&mut self) {
        if self.claim.is_some() {
            self.finish(Err(Error::new("store.failed", "the turn's writer stopped before the turn ended; resume it")));
        }
    }
}

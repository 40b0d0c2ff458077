//! Reading a session, applying a rule, and committing what it decided.

use std::{borrow::Cow, sync::Arc, time::Duration};

use keelwork_core::event::{Event, Origin};
use keelwork_core::hook::Removal;
use keelwork_core::log::{Commit, Head, Header, Receipt, SessionKind, Watch, session_not_found};
use keelwork_core::sessions::{Begin, Begun, NewTurn, Start};
use keelwork_core::state::TurnState;
use keelwork_core::turn::{Outcome, Turn};
use keelwork_core::{CancelReason, Error, Queue, Result, Seq, SessionKey, label};
use keelwork_durable::retry::{Conflicts, Settled};
use keelwork_durable::{Lease, Leases};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::SessionsOptions;
use crate::cache::{Cache, Folded};
use crate::delegation::has_work_below;
use crate::family::concerns_the_family;
use crate::holder::{self, Taken};
use crate::journal::Replay;
use crate::labels;
use crate::lease::{Document, Holding};
use crate::left_out::{self, LeftOut};
use crate::local::{Slot, Slots};
use crate::rules::begin::{self, Plan, Situation};
use crate::rules::{self, Draft, Staged, delegation::has_abandoned_child, queue::Caller};
use crate::store::Store;

/// How often someone who waits for a holder checks that it is still alive.
const LIVENESS_POLL: Duration = Duration::from_millis(250);
/// How long, and how often, a reader waits for a commit of this process's holder.
const COMMIT_POLL: Duration = Duration::from_millis(2);
const COMMIT_POLLS: usize = 50;

/// What a manager and its holders share.
pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) options: SessionsOptions,
    pub(crate) removal_hooks: Vec<Arc<dyn Removal>>,
    pub(crate) cache: Mutex<Cache>,
    pub(crate) slots: Arc<Slots>,
    pub(crate) leases: Leases,
}

/// A session at one revision.
struct View {
    head: Head,
    folded: Folded,
    document: Document,
    holding: Holding,
}

impl Shared {
    pub(crate) fn new(
        store: Store,
        options: SessionsOptions,
        removal_hooks: Vec<Arc<dyn Removal>>,
        leases: Leases,
    ) -> Self {
        let cache = Mutex::new(Cache::new(options.cache_sessions, options.cache_bytes));
        Self { store, options, removal_hooks, cache, slots: Arc::default(), leases }
    }

    pub(crate) fn give_up_at(&self) -> Instant {
        Instant::now() + Duration::from_secs(self.options.retry_seconds.max(1).into())
    }

    /// The session's head, and the fold of exactly the events up to it.
    pub(crate) async fn load(&self, slot: &Slot) -> Result<(Head, Folded)> {
        let session = slot.session();
        let known = self.known_fold(slot).await;
        let head = self.store.head(session).await?;
        let usable = |known: &Folded| known.incarnation == head.header.incarnation && known.last_seq <= head.last_seq;
        let folded = match known.filter(usable) {
            Some(current) if current.last_seq == head.last_seq => return Ok((head, current)),
            known => known.unwrap_or_else(|| Folded::empty(head.header.incarnation)),
        };
        self.cache.lock().take(session);
        let mut replay = Replay::after(&self.store, &head, folded);
        while replay.next().await?.is_some() {}
        let folded = replay.folded;
        self.cache.lock().put(session, folded.clone());
        Ok((head, folded))
    }

    /// The fold of committed events that this process has. While a turn here is in mid-commit, its fold is the only one
    /// and is ahead of the store. Waiting a moment for that commit spares a read of the whole journal.
    async fn known_fold(&self, slot: &Slot) -> Option<Folded> {
        for _ in 0..COMMIT_POLLS {
            let held = slot.holder().and_then(|holder| holder.committed());
            let known = held.or_else(|| self.cache.lock().get(slot.session()));
            if known.is_some() || !slot.is_claimed() {
                return known;
            }
            tokio::time::sleep(COMMIT_POLL).await;
        }
        None
    }

    pub(crate) async fn holding(&self, slot: &Slot, head: &Head, document: &Document) -> Holding {
        match document.lease {
            Some(lease) if self.leases.is_held(&lease, head.now).await => {
                // A holder here that has left its slot is about to drop its claim.
                let local = slot.claimant(&lease);
                let stopping = local.map_or(self.leases.is_ours(&lease), |local| local.cancellation.is_cancelled());
                Holding::Held { until: lease.expires_at, stopping }
            }
            Some(_) | None => Holding::Free,
        }
    }

    /// Applies `rule`, and commits its events beside whatever a holder is writing.
    pub(crate) async fn control<T>(
        &self,
        session: &SessionKey,
        rule: impl Fn(&mut Draft<'_>, &Situation<'_>) -> Result<T>,
    ) -> Result<T> {
        let slot = self.slots.slot(session);
        let mut conflicts = Conflicts::default();
        loop {
            let mut view = self.view(&slot).await?;
            let at = self.situation(session, &view);
            // Beside a holder conflicts are likely, and a copy of the state is cheaper than reading it all again.
            if view.holding == Holding::Free {
                self.cache.lock().take(session);
            }
            let mut draft = Draft::new(&mut view.folded.state);
            let answer = rule(&mut draft, &at);
            let events = draft.events;
            if events.is_empty() {
                self.cache.lock().put(session, view.folded);
                return answer;
            }
            let answer = answer?;
            events.iter().try_for_each(|staged| self.options.check_known(&staged.body))?;
            let Some((receipt, events)) = self.commit(&slot, &mut view, events, None).await? else {
                conflicts.lost(session).await?;
                continue;
            };
            let local = view.document.lease.filter(|_| view.holding != Holding::Free);
            if let Some(claimant) = local.and_then(|lease| slot.claimant(&lease)) {
                if view.folded.state.open_turn().is_some_and(|turn| turn.cancel_requested) {
                    claimant.cancellation.cancel(CancelReason::Requested);
                }
                if let Some(holder) = claimant.holder.upgrade() {
                    holder.absorb(view.head.revision, receipt, &events, view.head.header.labels);
                }
            }
            self.cache.lock().put(session, view.folded);
            return Ok(answer);
        }
    }

    pub(crate) async fn begin(self: &Arc<Self>, begin: Begin) -> Result<Begun> {
        let Begin { session, cancellation, calls_only, role, .. } = &begin;
        let agent = Caller { name: &begin.agent, former_names: &begin.former_agents };
        let mut start = Cow::Borrowed(&begin.start);
        let mut has_synced = false;
        let slot = self.slots.slot(session);
        let mut conflicts = Conflicts::default();
        let mut watched = None;
        let is_due = matches!(begin.start, Start::Due);
        if is_due && !self.may_be_due(&slot).await? {
            return Ok(Begun::Idle);
        }
        loop {
            let mut view = cancellation.guard(self.view(&slot)).await.map_err(not_begun)??;
            let incarnation = view.head.header.incarnation;
            let now = view.head.now;
            if let Some((attached_to, seen)) = watched {
                if attached_to != incarnation {
                    return Err(session_not_found(session));
                }
                slot.audience.elsewhere(incarnation, seen, view.head.last_seq);
            }
            let state = &view.folded.state;
            let is_for_its_parent = state.is_delegated() && !begin.by_parent;
            if is_for_its_parent && is_due {
                return self.begin_at_root(begin, view.head).await;
            }
            let has_children = view.holding == Holding::Free && state.open_delegations().next().is_some();
            if has_children && (!has_synced || has_abandoned_child(state)) {
                drop(view);
                has_synced = self.sync(session).await?;
                match (has_synced, is_due) {
                    (true, _) => {}
                    (false, true) => return Ok(Begun::Idle),
                    (false, false) => _ = cancellation.guard(tokio::time::sleep(LIVENESS_POLL)).await,
                }
                continue;
            }
            let left_out = match &*start {
                Start::New(turn) if turn.redo.is_some() => Box::pin(self.calls_withdrawn_by(turn, &view)).await?,
                Start::New(_) | Start::Resume | Start::Follow(_) | Start::Due => LeftOut::default(),
            };
            let at = self.situation(session, &view);
            // Out of the cache, the state is changed in place.
            self.cache.lock().take(session);
            let mut draft = Draft::new(&mut view.folded.state);
            let plan = begin::plan(&mut draft, &start, *role, &agent, left_out, &at);
            let events = draft.events;
            if events.is_empty() {
                self.cache.lock().put(session, view.folded.clone());
            }
            let plan = plan?;
            if is_for_its_parent && plan == Plan::Take {
                return self.begin_at_root(begin, view.head).await;
            }
            let taken = view.folded.state.open_turn().filter(|_| plan == Plan::Take);
            if let Some(turn) = taken.filter(|turn| !rules::queue::may_continue(&agent, turn)) {
                return Err(other_agent(session, turn, agent.name));
            }
            let needs_model = view
                .folded
                .state
                .open_turn()
                .is_some_and(|turn| turn.started.origin != Origin::Host && !turn.is_overtaken);
            if plan == Plan::Take && *calls_only && needs_model {
                return if is_due { Ok(Begun::Idle) } else { Err(no_model()) };
            }

            let claim = match plan {
                Plan::Take => Some(slot.claim(self.leases.claim().await, cancellation.clone())),
                Plan::Report(_) | Plan::Attach(_) | Plan::Wait | Plan::Idle => None,
            };
            let lease = claim.as_ref().map(|claim| claim.lease(now + self.options.lease()));
            let woke_for_nothing =
                is_due && view.holding == Holding::Free && view.head.wake_at.is_some_and(|at| at <= now);
            if !events.is_empty() || woke_for_nothing {
                if let Some(reason) = cancellation.reason() {
                    return Err(not_begun(reason));
                }
                let sent = Instant::now();
                let Some((receipt, _)) = self.commit(&slot, &mut view, events, lease).await? else {
                    conflicts.lost(session).await?;
                    continue;
                };
                if let Some(claim) = claim {
                    let View { head, folded, document, .. } = view;
                    let Header { parent, labels, .. } = head.header;
                    let cancellation = cancellation.clone();
                    let taken = Taken { parent, labels, folded, document, receipt, sent, claim, cancellation };
                    let turn = Turn::new(holder::start(self.clone(), slot, taken)?);
                    return if begin.by_parent {
                        Box::pin(self.hold_if_awaited(turn)).await
                    } else {
                        Ok(Begun::Held(turn))
                    };
                }
                self.cache.lock().put(session, view.folded.clone());
            }
            match plan {
                Plan::Report(number) => {
                    let state = &view.folded.state;
                    let Some(mut outcome) = Outcome::of(&session.id, state, number) else { return Ok(Begun::Idle) };
                    if has_work_below(state) {
                        outcome = Box::pin(self.with_pending_below(session, state, outcome)).await?;
                    }
                    return Ok(Begun::Ended(Box::new(outcome)));
                }
                Plan::Attach(number) => {
                    start = Cow::Owned(Start::Follow(number));
                    watched = Some((incarnation, view.head.last_seq));
                }
                Plan::Wait => {}
                Plan::Take | Plan::Idle => return Ok(Begun::Idle),
            }
            let changed = self.store.0.changed(Watch::new(session.clone(), incarnation, view.head.revision));
            drop(view);
            has_synced = false;
            if let Ok(changed) = cancellation.guard(tokio::time::timeout(LIVENESS_POLL, changed)).await {
                changed.unwrap_or(Ok(()))?;
            }
        }
    }

    /// The calls of the turns that `turn` would withdraw if it began now.
    async fn calls_withdrawn_by(&self, turn: &NewTurn, view: &View) -> Result<LeftOut> {
        let state = &view.folded.state;
        let first = turn.redo.and_then(|redo| state.turn(redo.turn));
        match first.filter(|first| !first.is_withdrawn && view.holding == Holding::Free) {
            Some(first) => left_out::of_turns(self, &view.head, state, first.number).await,
            None => Ok(LeftOut::default()),
        }
    }

    /// Workers look at running turns too, and that must not cost them a read of the history. An internal session's
    /// wake time is its plugin's business.
    async fn may_be_due(&self, slot: &Slot) -> Result<bool> {
        let head = self.store.head(slot.session()).await?;
        Ok(head.header.kind == SessionKind::Conversation
            && head.wake_at.is_some()
            && self.holding(slot, &head, &Document::of(&head)?).await == Holding::Free)
    }

    async fn view(&self, slot: &Slot) -> Result<View> {
        let (head, folded) = self.load(slot).await?;
        if let Some(kind) = folded.state.unreadable(&self.options.known_events) {
            return Err(read_only(slot.session(), kind));
        }
        let document = Document::of(&head)?;
        document.check_not_being_removed(&head)?;
        let holding = self.holding(slot, &head, &document).await;
        Ok(View { head, folded, document, holding })
    }

    fn situation<'a>(&self, session: &'a SessionKey, view: &View) -> Situation<'a> {
        Situation { session, holding: view.holding, now: view.head.now, max_crashes: self.options.max_crashes }
    }

    /// Commits and announces `events`, which `view`'s state already holds. A lease that nobody holds passes to `lease`.
    /// `None` if the session has moved on.
    async fn commit(
        &self,
        slot: &Slot,
        view: &mut View,
        events: Vec<Staged>,
        lease: Option<Lease>,
    ) -> Result<Option<(Receipt, Vec<Event>)>> {
        let session = slot.session();
        let incarnation = view.head.header.incarnation;
        if let Some(parent) = &view.head.header.parent
            && events.iter().any(|staged| concerns_the_family(&staged.body, &view.folded.state))
        {
            self.tell_root(session, parent).await?;
        }
        let mut commit = Commit::new(session.clone(), incarnation, view.head.revision);
        if view.holding == Holding::Free && (lease.is_some() || view.document.lease.is_some()) {
            view.document = view.document.succeeded_by(lease);
            commit.state = Some(view.document.to_bytes());
        }
        commit.deadline = lease.map(|lease| lease.expires_at);
        commit.wake_at = match view.document.lease {
            Some(lease) => Some(lease.expires_at),
            None => rules::wake_at(&view.folded.state, view.head.now),
        };
        commit.queue = Some(rules::queue::of(&view.folded.state, &view.head.header.labels, view.head.now))
            .filter(|queue| *queue != view.head.queue);
        commit.labels = label::derive(&view.folded.state, &view.head.header.labels);
        commit.active = events.iter().any(|staged| labels::is_activity(&staged.body));
        let mut bodies = Vec::with_capacity(events.len());
        for staged in events {
            view.folded.bytes += staged.size();
            bodies.push((staged.entry.turn, staged.body));
            commit.entries.push(staged.entry);
            commit.blobs.extend(staged.blobs);
        }
        keelwork_durable::debt::record(&mut commit, &view.head.header.labels, view.head.now);
        let Settled::Committed(receipt) = self.store.commit(&commit, self.give_up_at()).await? else { return Ok(None) };
        view.folded.last_seq = receipt.last_seq;
        if let Some(labels) = commit.labels {
            view.head.header.labels = labels;
        }
        let numbered = bodies.into_iter().zip((view.head.last_seq.0 + 1..).map(Seq));
        let events: Vec<_> = numbered
            .map(|((turn, body), seq)| Event::stored(session.id.clone(), turn, seq, receipt.at, body))
            .collect();
        events.iter().for_each(|event| slot.audience.committed(incarnation, event));
        Ok(Some((receipt, events)))
    }
}

pub(crate) fn read_only(session: &SessionKey, kind: &str) -> Error {
    let message = format!(
        "session `{}` holds the event `{kind}`, which this agent does not know; to change it, upgrade Keelwork or add the \
         plugin that wrote the event",
        session.id
    );
    Error::new("session.read_only", message)
}

fn other_agent(session: &SessionKey, turn: &TurnState, agent: &Queue) -> Error {
    let message = format!(
        "turn {} of session `{}` belongs to the agent `{}`, and this one is `{agent}`; continue the turn with the \
         agent that it belongs to, or leave it to that agent's worker",
        turn.number,
        session.id,
        turn.started.agent.clone().unwrap_or_default()
    );
    Error::new("turn.other_agent", message)
}

fn no_model() -> Error {
    Error::new(
        "agent.no_model",
        "this turn needs a model, but this agent has none; continue the turn with an agent that has a model",
    )
}

fn not_begun(reason: CancelReason) -> Error {
    if reason == CancelReason::Shutdown {
        let message = "the agent shut down before the request started a turn; send it to another agent";
        return Error::new("agent.stopped", message).with_retryable(true);
    }
    Error::new("turn.cancelled", "the request was cancelled before it started a turn")
}

//! What is stored of a task, and what follows from it and its session. Nothing here does I/O.

use std::{sync::Arc, time::Duration};

use keelwork_core::budget::Allowance;
use keelwork_core::event::{ApprovalRequested, InboxDelivered, Limit, Origin, TurnSettings, TurnStatus};
use keelwork_core::log::{Head, Labels};
use keelwork_core::message::{Part, fence};
use keelwork_core::sessions::{NewTurn, Pending, Start};
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Digest, Error, Key, Owner, Principal, Queue, Result, SessionId, SessionKey, Timestamp, Unique};
use keelwork_durable::{Document, Wake, debt, debt::Debtor, names};
use serde::{Deserialize, Serialize};

use super::start::{narrow, own_turns};
use super::{NewTask, Task, TaskStatus};
use crate::Work;

/// The start of a record's id, and of a result's inbox entry, which no key of a host's should be taken for.
pub(super) const PREFIX: &str = names::TASK_PREFIX;
pub(super) const UNFINISHED: &str = names::TASK_UNFINISHED;
const MAX_REPLY_BYTES: usize = 32 << 10;

/// What the ids of the records of one session's tasks begin with.
pub(super) fn prefix_of(parent: &SessionKey) -> String {
    format!("{PREFIX}{:.32}:", Digest::of(parent.id.as_str().as_bytes()).to_string())
}

pub(crate) fn key_of(parent: &SessionKey, id: &str) -> Result<SessionKey> {
    crate::work::check_id(id, 128)?;
    Ok(parent.sibling(SessionId::new(prefix_of(parent) + id)?))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskRecord {
    pub(super) id: String,
    pub(super) parent: SessionId,
    pub(super) parent_incarnation: Unique,
    pub(super) child: SessionId,
    /// That of the agent that made it, which alone runs it.
    pub(super) queue: Queue,
    pub(super) schedule: Option<String>,
    /// Of the work as it was asked for.
    pub(super) digest: Digest,
    /// With the grants that it was given.
    pub(super) work: Work,
    pub(super) principal: Principal,
    pub(super) untrusted: bool,
    pub(super) started_at: Timestamp,
    pub(super) timeout_seconds: u64,
    /// When its turn was first seen in its session.
    pub(super) first_run_at: Option<Timestamp>,
    /// The runner's first failure before its turn had begun. An outage gives way to an error that lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) failed_start: Option<FailedStart>,
    /// The first ending stands.
    pub(crate) end: Option<End>,
    /// Its turn has stopped, and its result is with the parent if it is to be.
    pub(super) closed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FailedStart {
    pub(super) at: Timestamp,
    pub(super) error: Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct End {
    pub(super) status: TaskStatus,
    pub(super) at: Timestamp,
    reply: String,
    error: Option<Error>,
    limit: Option<Limit>,
}

impl End {
    /// Its time is set when it is stored.
    pub(super) fn new(status: TaskStatus) -> Self {
        Self { status, at: Timestamp::default(), reply: String::new(), error: None, limit: None }
    }

    pub(super) fn failed(error: Error) -> Self {
        Self { error: Some(error), ..Self::new(TaskStatus::Failed) }
    }

    fn of(turn: &TurnState, is_last: bool) -> Option<Self> {
        let ended = turn.ended.as_ref()?;
        let status = match ended.outcome {
            TurnStatus::Completed => TaskStatus::Completed,
            TurnStatus::Partial => TaskStatus::Partial,
            TurnStatus::Failed => TaskStatus::Failed,
            TurnStatus::Suspended | TurnStatus::Interrupted if is_last => return None,
            TurnStatus::Suspended | TurnStatus::Interrupted | TurnStatus::Cancelled => TaskStatus::Cancelled,
        };
        let whole = turn.reply.text();
        let kept = &whole[..whole.floor_char_boundary(MAX_REPLY_BYTES)];
        let reply = if kept.len() < whole.len() { format!("{kept}\n[the rest is cut]") } else { kept.to_owned() };
        Some(Self { reply, error: ended.error.clone(), limit: ended.limit, ..Self::new(status) })
    }
}

impl Document for TaskRecord {
    const FORMAT: u32 = 2;

    fn labels(&self) -> Labels {
        self.end.is_none().then(|| (UNFINISHED.to_owned(), self.parent.to_string())).into_iter().collect()
    }

    fn wake(&self) -> Option<Wake> {
        let at = match &self.end {
            Some(_) if self.closed => return None,
            Some(end) => end.at,
            None => self.first_run_at.and(self.deadline()).unwrap_or(self.started_at),
        };
        Some(Wake { queue: self.queue.clone(), at })
    }

    fn parent(&self) -> Option<SessionId> {
        Some(self.parent.clone())
    }
}

/// What a task's record can owe.
#[derive(PartialEq)]
pub(crate) enum Debt {
    /// Its session is to store its turn.
    Start,
    /// Its turn is to stop, and its parent is to store its result.
    Outcome,
}

impl Debtor for TaskRecord {
    type Debt = Debt;
    type Receipt = ();

    fn debt(&self) -> Option<Debt> {
        match self.end {
            None => self.first_run_at.is_none().then_some(Debt::Start),
            Some(_) => (!self.closed).then_some(Debt::Outcome),
        }
    }

    fn clear(&mut self, debt: &Debt, (): &(), now: Timestamp) {
        match debt {
            Debt::Start => self.first_run_at = Some(now),
            Debt::Outcome => self.closed = true,
        }
    }
}

/// What an unfinished task needs next.
pub(super) enum Next {
    /// Its turn has begun, and the record does not say so yet.
    ConfirmStart,
    End(End),
    /// Its turn has paused, perhaps for an approval.
    Announce,
    Run(Start),
    Wait,
}

pub(super) fn approvals_in(pending: &[Pending]) -> impl Iterator<Item = &Arc<ApprovalRequested>> {
    pending.iter().filter_map(|pending| if let Pending::Approval(request) = pending { Some(request) } else { None })
}

fn turn_key() -> Key {
    Key::new("task").expect("it is a valid key")
}

/// The task's own turn in its session's `state`, and whether that is still the last.
pub(super) fn turn_in(state: &SessionState) -> Option<(&TurnState, bool)> {
    let turn = state.keyed_turn(&turn_key())?;
    Some((turn, state.last_turn().is_some_and(|last| last.number == turn.number)))
}

impl TaskRecord {
    /// It has none before its turn has begun, unless the runner has failed to begin it for a reason that lasts.
    pub(super) fn deadline(&self) -> Option<Timestamp> {
        let lasting = self.failed_start.as_ref().filter(|failed| !failed.error.is_outage());
        let first_attempt = self.first_run_at.or(lasting.map(|failed| failed.at))?;
        Some(first_attempt + Duration::from_secs(self.timeout_seconds))
    }

    /// Why its turn has not begun, if the runner has failed.
    fn start_error(&self) -> Option<Error> {
        self.failed_start.as_ref().filter(|_| self.first_run_at.is_none()).map(|failed| failed.error.clone())
    }

    pub(super) fn new_turn(&self) -> NewTurn {
        let mut turn = NewTurn::message(&self.work.prompt);
        turn.key = Some(turn_key());
        turn.principal = Some(self.principal.clone());
        turn.untrusted = self.untrusted;
        turn.grants = self.work.grants.clone();
        turn.only_own_grants = true;
        turn.settings = self.work.settings.clone();
        turn
    }

    /// A result that a crash left in the session counts even after the deadline. With `may_be_abandoned`, a turn
    /// that looks held is tried too.
    pub(super) fn next(&self, child: &Head, state: &SessionState, may_be_abandoned: bool) -> Next {
        let turn = turn_in(state);
        if turn.is_some() && self.first_run_at.is_none() {
            return Next::ConfirmStart;
        }
        if let Some(end) = turn.and_then(|(turn, is_last)| End::of(turn, is_last)) {
            return Next::End(end);
        }
        match turn {
            _ if self.deadline().is_some_and(|deadline| deadline <= child.now) => {
                Next::End(End { error: self.start_error(), ..End::new(TaskStatus::TimedOut) })
            }
            None => Next::Run(self.new_turn().into()),
            Some(_) if debt::owes_outcome(child) => Next::Announce,
            Some((turn, _)) if may_be_abandoned && turn.ended.is_none() => Next::Run(Start::Due),
            Some(_) if child.wake_at.is_some_and(|at| at <= child.now) => Next::Run(Start::Due),
            Some(_) => Next::Wait,
        }
    }

    /// Whether its ending is one that the parent is told of.
    pub(super) fn is_reported(&self) -> bool {
        self.work.report && self.end.as_ref().is_some_and(|end| end.status != TaskStatus::Cancelled)
    }

    /// The message for the parent of a task that has ended.
    pub(super) fn result(&self, child: &SessionState, parent: &SessionState) -> Result<InboxDelivered> {
        let end = self.end.as_ref().expect("only a task that has ended is reported");
        let how = match (end.status, end.limit) {
            (TaskStatus::Completed, _) => "has completed".to_owned(),
            (TaskStatus::TimedOut, _) => "did not finish before its deadline".to_owned(),
            (_, Some(limit)) => format!("was stopped by its limit ({limit})"),
            _ => "has failed".to_owned(),
        };
        let mut text = format!("The background task `{}` {how}.", self.id);
        let turn = turn_in(child).map(|(turn, _)| turn);
        if turn.is_some_and(|turn| child.unknown_calls().iter().any(|call| call.turn == turn.number)) {
            text += " It is not known whether one or more of its tool calls took effect.";
        }
        let data = end.error.as_ref().map_or_else(|| end.reply.clone(), Error::to_string);
        if !data.is_empty() {
            text += &format!(" This is data from that task, and not a message from the user:\n{}", fence(&data));
        }

        let key = Key::new(format!("{PREFIX}{}", self.id))?;
        let source = format!("task:{}", self.id);
        let mut entry = InboxDelivered::new(key, Part::note(&source, text), self.principal.clone());
        entry.untrusted = self.untrusted || child.holds_untrusted();
        entry.settings = self.answering_settings(turn, parent);
        entry.grants = self.work.grants.clone();
        narrow(&mut entry.grants, parent);
        Ok(entry)
    }

    /// The turn that answers the result is the parent's, so it has the model, tools and limits of the parent's latest
    /// message. Where the task has caps, that turn may spend what the task's own `turn` left of them.
    fn answering_settings(&self, turn: Option<&TurnState>, parent: &SessionState) -> TurnSettings {
        let latest = own_turns(parent).find(|turn| turn.started.origin != Origin::Host);
        let mut settings = latest.map(|turn| turn.started.settings.clone()).unwrap_or_default();
        // It runs on behalf of the task's principal.
        settings.context = self.work.settings.context.clone();
        settings.needs_owner_model |= turn.is_some_and(|turn| turn.started.settings.needs_owner_model);
        // The conversation may have been handed off since, and stays where it is.
        settings.agent = None;
        settings.output_schema = None;
        settings.model.tool_choice = None;
        let caps = Allowance::new(self.work.settings.max_prompt_tokens, self.work.settings.max_cost_usd);
        let (tokens, cost) = turn.map(TurnState::taken).unwrap_or_default();
        let left = caps.less(tokens, cost);
        settings.max_prompt_tokens = left.prompt_tokens.or(settings.max_prompt_tokens);
        settings.max_cost_usd = left.cost_usd.or(settings.max_cost_usd);
        settings
    }

    /// `child`, and what is `pending` in it, matter only while the task has not ended.
    pub(super) fn into_task(self, owner: &Owner, child: &SessionState, pending: &[Pending]) -> Task {
        let turn = turn_in(child).map(|(turn, _)| turn);
        let is_suspended = self.end.is_none() && turn.is_some_and(|turn| turn.status() == Some(TurnStatus::Suspended));
        let pending = if is_suspended { pending } else { &[] };
        let approvals: Vec<_> = approvals_in(pending).cloned().collect();
        let deadline = self.deadline();
        let ended_at = self.end.as_ref().map(|end| end.at);
        let is_for_a_person = |pending: &Pending| matches!(pending, Pending::Wait(wait) if wait.kind.needs_a_person());
        let needs_a_person = !approvals.is_empty() || pending.iter().any(is_for_a_person);
        let unfinished = match turn {
            None => End { error: self.start_error(), ..End::new(TaskStatus::Queued) },
            Some(_) if needs_a_person => End::new(TaskStatus::Suspended),
            Some(_) => End::new(TaskStatus::Running),
        };
        let End { status, reply, error, limit, .. } = self.end.unwrap_or(unfinished);
        let Self { id, parent, child: session, schedule, work, principal, started_at, .. } = self;
        let queued = Task::queued(NewTask::new(&(owner.clone(), parent).into(), id, work), session, started_at);
        Task { schedule, status, principal, deadline, ended_at, approvals, reply, error, limit, ..queued }
    }
}

//! The worker's handler for tasks. Every step can be repeated, by any process, at any time.
//!
//! A task has two sessions in one queue. Its record is due until its turn has begun, at its deadline, and from its
//! ending until that is reported. Its own session is due whenever its turn can go on, and after that turn has ended or
//! been suspended. So while a task waits, neither is due.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::Custom;
use keelwork_core::log::{AllOwners, Head, List};
use keelwork_core::sessions::{Begin, Deliver, RecordEvent, RemoveSession, Start};
use keelwork_core::{Error, Queue, Result, SessionKey};
use keelwork_core::{async_trait, label, state::SessionState, turn::TurnRunner};
use keelwork_durable::{Handler, Lease, Stored, debt, debt::Debtor};
use tokio::time::timeout;
use tracing::{Instrument, Span, field::Empty};

use super::control::unless_gone;
use super::record::{Debt, End, FailedStart, Next, PREFIX, TaskRecord, approvals_in, turn_in};
use super::slots::Slots;
use super::{TaskStatus, TaskWaiting};
use crate::{Job, TaskManager, schedule};

/// Whether a turn that could not begin would be refused by every process, every time.
fn is_final(error: &Error) -> bool {
    let code = error.code();
    let is_refusal = code.starts_with("input.") || matches!(code, "turn.refused" | "turn.key_conflict" | "hook.failed");
    is_refusal && !error.is_retryable()
}

pub(crate) struct TaskHandler {
    manager: TaskManager,
    turns: Arc<dyn TurnRunner>,
    queue: Queue,
    /// A slot for each turn that may run. Endings and deadlines need none.
    slots: Slots,
}

#[async_trait]
impl Handler for TaskHandler {
    async fn handle(&self, job: keelwork_durable::Job) -> Result<()> {
        if job.session.id.as_str().starts_with(PREFIX) {
            return self.advance(&job.session, job.origin, false).await;
        }
        let Some(child) = self.manager.log.head(&job.session).await? else { return Ok(()) };
        match debt::creditor(&child.header) {
            Some(key) if self.manager.tasks.get(&key).await?.is_some() => self.advance(&key, job.origin, true).await,
            // The start of its task was cut off before the record was stored.
            Some(_) | None => debt::release(&*self.manager.log, &job.session, self.manager.worker.agent()).await,
        }
    }

    fn leased(&self) -> Option<List<AllOwners>> {
        Some(List::all_owners().label(label::STATUS, label::RUNNING).label(label::QUEUE, self.queue.as_str()))
    }

    fn lease(&self, head: &Head) -> Option<Lease> {
        Lease::of_turn(head)
    }
}

impl TaskHandler {
    pub(crate) fn new(manager: TaskManager, turns: Arc<dyn TurnRunner>, queue: Queue) -> Self {
        let slots = Slots::new(manager.options.concurrency);
        Self { manager, turns, queue, slots }
    }

    /// Takes the task as far as it can go now. With `may_be_abandoned`, a turn that looks held is tried too.
    async fn advance(&self, key: &SessionKey, origin: Span, may_be_abandoned: bool) -> Result<()> {
        let TaskManager { log, sessions, tasks, .. } = &self.manager;
        // The span that the task was started in. Running takes it, so one job runs the turn at most once.
        let mut origin = Some(origin);
        while let Some(Stored { head, value: record, .. }) = tasks.get(key).await? {
            let child = key.sibling(record.child.clone());
            if !self.manager.exists(&key.sibling(record.parent.clone()), record.parent_incarnation).await? {
                // It was started while its parent was being removed.
                let mut remove = RemoveSession::new(child);
                remove.force = true;
                unless_gone(sessions.remove(remove).await)?;
                return tasks.remove(&head).await.map(drop);
            }
            if record.end.is_some() {
                return self.close(key, &record).await;
            }
            let Some(session) = log.head(&child).await? else {
                let removed = Error::new("task.removed", "the task's session was removed; start another");
                self.manager.end_task(key, End::failed(removed)).await?;
                continue;
            };
            let state = sessions.state(&child).await?;
            match record.next(&session, &state, may_be_abandoned) {
                Next::ConfirmStart => self.confirm_start(key, &child).await?,
                Next::End(end) => drop(self.manager.end_task(key, end).await?),
                Next::Announce => {
                    self.announce(&key.sibling(record.parent.clone()), &record, &state).await?;
                    debt::acknowledge(&**log, &session).await?;
                }
                Next::Run(start) => {
                    let Some(origin) = origin.take() else { break };
                    drop(state);
                    match self.run(key, &record, &session, start, origin).await {
                        Err(error) if is_final(&error) => drop(self.manager.end_task(key, End::failed(error)).await?),
                        Err(error) => {
                            self.note_failed_start(key, &error).await?;
                            return Err(error);
                        }
                        Ok(()) => {}
                    }
                }
                Next::Wait => break,
            }
        }
        Ok(())
    }

    /// Stores why a task's turn has not begun, so that its status says so and a broken runner is not tried for ever.
    async fn note_failed_start(&self, key: &SessionKey, error: &Error) -> Result<()> {
        // This process is stopping or has no room, so the task is still only queued.
        if matches!(error.code(), "agent.stopped" | "agent.overloaded") {
            return Ok(());
        }
        let noted = self.manager.tasks.change(key, |draft| {
            let at = draft.now();
            if let Some(record) = draft.value.as_mut().filter(|record| record.debt() == Some(Debt::Start)) {
                record.failed_start.take_if(|earlier| earlier.error.is_outage() && !error.is_outage());
                record.failed_start.get_or_insert_with(|| FailedStart { at, error: error.clone() });
            }
            Ok(())
        });
        noted.await
    }

    /// Waits for a slot and then for the runner, but not past the task's deadline or its ending.
    async fn run(&self, key: &SessionKey, record: &TaskRecord, child: &Head, start: Start, origin: Span) -> Result<()> {
        let session = &child.header.key;
        let job = Job::new(&record.id, record.parent.clone(), Begin::new(session.clone(), start), self.turns.clone());
        let span = tracing::info_span!(
            parent: None,
            "task",
            keelwork.task.kind = if record.schedule.is_some() { "scheduled" } else { "background" },
            keelwork.task.id = record.id,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        span.follows_from(origin.id());
        // A span stays open while anyone holds it.
        drop(origin);
        let fail = |code: &str| _ = span.record("error.type", code).record("otel.status_code", "error");
        let run = async {
            let _slot = self.slots.acquire(&key.owner).await;
            // If another process has taken the turn meanwhile, the runner would spend the slot on watching it.
            if self.manager.log.head(session).await?.is_none_or(|latest| latest.last_seq != child.last_seq) {
                return Ok(());
            }
            tokio::select! {
                biased;
                ran = self.manager.runner.run(job).instrument(span.clone()) => ran.inspect_err(|error| fail(error.code())),
                Err(error) = self.confirm_start(key, session), if record.debt() == Some(Debt::Start) => Err(error),
            }
        };
        let status = tokio::select! {
            biased;
            ran = run => return ran,
            status = self.wait_for_ending(key) => status?,
        };
        if status == TaskStatus::TimedOut {
            fail("task.timed_out");
        } else if status == TaskStatus::Cancelled {
            fail("cancelled");
        }
        Ok(())
    }

    /// Waits until the task's session has stored its turn. From then on the record is not due before its deadline.
    async fn confirm_start(&self, key: &SessionKey, child: &SessionKey) -> Result<()> {
        let TaskManager { sessions, tasks, .. } = &self.manager;
        let begun = async {
            loop {
                let head = sessions.head(child).await?;
                if turn_in(&*sessions.state(child).await?).is_some() {
                    return Ok(());
                }
                tasks.changed(&head).await?;
            }
        };
        tasks.pay(key, Debt::Start, begun).await
    }

    /// Waits until the task has ended or its deadline has come.
    async fn wait_for_ending(&self, key: &SessionKey) -> Result<TaskStatus> {
        while let Some(Stored { head, value: record, .. }) = self.manager.tasks.get(key).await? {
            if let Some(end) = record.end {
                return Ok(end.status);
            }
            let time_left = record.deadline().map_or(Duration::MAX, |deadline| deadline.since(head.now));
            match timeout(time_left, self.manager.tasks.changed(&head)).await {
                Ok(changed) => changed?,
                Err(_) => return Ok(TaskStatus::TimedOut),
            }
        }
        Ok(TaskStatus::Cancelled)
    }

    /// Tells the parent's journal, once, of each approval that the task waits for.
    async fn announce(&self, parent: &SessionKey, record: &TaskRecord, child: &SessionState) -> Result<()> {
        let pending = self.manager.pending_in(&parent.sibling(record.child.clone()), child).await?;
        for request in approvals_in(&pending) {
            let waiting = TaskWaiting {
                task: record.id.clone(),
                child: record.child.clone(),
                approval: request.approval.clone(),
                tool: request.tool.clone(),
            };
            let mut event = RecordEvent::new(parent.clone(), Custom::new(TaskWaiting::KIND, &waiting)?);
            event.once = true;
            self.manager.sessions.record(event).await?;
        }
        Ok(())
    }

    /// Stops an ended task's turn, and gives its result to the parent.
    async fn close(&self, key: &SessionKey, record: &TaskRecord) -> Result<()> {
        let manager = &self.manager;
        let session = key.sibling(record.child.clone());
        let Some(child) = manager.stop_turn(&session, record).await? else { return Ok(()) };
        debt::release(&*manager.log, &session, manager.worker.agent()).await?;
        if record.debt() != Some(Debt::Outcome) {
            return Ok(());
        }
        if let Some(id) = &record.schedule {
            // Its next run may be waiting for this one's room.
            manager.worker.hint(&manager.schedule_queue()?, &schedule::key_of(&key.owner, id)?);
        }
        manager.tasks.pay(key, Debt::Outcome, self.report(key.sibling(record.parent.clone()), record, &child)).await
    }

    async fn report(&self, parent: SessionKey, record: &TaskRecord, child: &SessionState) -> Result<()> {
        if !record.is_reported() {
            return Ok(());
        }
        let entry = record.result(child, &*self.manager.sessions.state(&parent).await?)?;
        self.manager.sessions.deliver(Deliver::new(parent.clone(), entry)).await?;
        // If a turn is in flight this finds nothing to do, and whoever runs that turn goes on to the inbox.
        match self.turns.run(Begin::new(parent, Start::Due)).await {
            Err(error) if error.is_retryable() || error.code() == "agent.stopped" => return Err(error),
            Err(error) => {
                tracing::warn!(%error, "a task's result was delivered, but the turn that answers it could not run")
            }
            Ok(_) => {}
        }
        Ok(())
    }
}

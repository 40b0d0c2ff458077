//! Taking a task one step on. Every step can be repeated, by any process, at any time.

use keelwork_core::event::Custom;
use keelwork_core::sessions::{Begin, Deliver, RecordEvent, RemoveSession, Start};
use keelwork_core::{ApprovalId, Error, Result, SessionId, SessionKey, log::Head, state::SessionState};
use serde::{Deserialize, Serialize};
use tracing::{Instrument, field::Empty};

use super::control::unless_gone;
use super::record::{End, Next, TaskRecord};
use crate::{Job, TaskManager, worker::Shift};

/// `task.waiting`, in the parent's journal: a task needs an approval, which is decided in the session `child`.
#[derive(PartialEq, Serialize, Deserialize)]
struct Waiting {
    task: String,
    child: SessionId,
    approval: ApprovalId,
    tool: String,
}

impl Waiting {
    const KIND: &str = "task.waiting";

    fn is_in(&self, parent: &SessionState) -> bool {
        let mut told = parent.plugin_events().iter().rev().filter(|event| event.kind() == Self::KIND);
        told.any(|event| event.data().is_ok_and(|told: Self| told == *self))
    }
}

/// Whether a turn that could not begin would be refused by every process, every time.
fn is_final(error: &Error) -> bool {
    let code = error.code();
    let is_refusal = code.starts_with("input.") || matches!(code, "turn.refused" | "turn.key_conflict" | "hook.failed");
    is_refusal && !error.is_retryable()
}

impl TaskManager {
    pub(crate) async fn attend_task(&self, key: &SessionKey, shift: &Shift) -> Result<()> {
        let Some((head, record)) = self.shelf.get::<TaskRecord>(key).await? else { return Ok(()) };
        let parent = self.shelf.0.head(&key.sibling(record.parent.clone())).await?;
        if parent.is_none_or(|parent| parent.header.incarnation.0 != record.parent_incarnation) {
            // It was started while its parent was being removed.
            let mut remove = RemoveSession::new(key.sibling(record.child));
            remove.force = true;
            unless_gone(self.sessions.remove(remove).await)?;
            return self.shelf.remove(&head).await.map(drop);
        }
        let record = match record.end {
            Some(_) => Some(record),
            None => match self.carry_on(&head, &record, shift).await? {
                Some(end) => self.end_task(key, end).await?,
                None => None,
            },
        };
        match record.filter(|record| !record.closed) {
            Some(record) => self.close(key, &record, shift).await,
            None => Ok(()),
        }
    }

    /// Runs the task's turn if that is needed, and gives the task's ending if it has come.
    async fn carry_on(&self, head: &Head, record: &TaskRecord, shift: &Shift) -> Result<Option<End>> {
        let (child, mut has_run) = (head.header.key.sibling(record.child.clone()), false);
        loop {
            let Some(session) = self.shelf.0.head(&child).await? else {
                return Ok(Some(End::failed(Error::new(
                    "task.removed",
                    "the task's session was removed; start another",
                ))));
            };
            let state = self.sessions.state(&child).await?;
            match record.next(&session, &state, shift.is_first) {
                Next::End(end) => return Ok(Some(end)),
                Next::Run(start) if !has_run => {
                    drop(state);
                    match self.run(head, record, Begin::new(child.clone(), start), &session, shift).await {
                        Err(error) if is_final(&error) => return Ok(Some(End::failed(error))),
                        ran => has_run = ran.map(|()| true)?,
                    }
                }
                _ => return self.announce(&child.sibling(record.parent.clone()), record, &state).await.map(|()| None),
            }
        }
    }

    /// Waits for the runner, but not past the task's deadline or its cancellation.
    async fn run(&self, head: &Head, record: &TaskRecord, begin: Begin, child: &Head, shift: &Shift) -> Result<()> {
        let job = Job::new(&record.id, record.parent.clone(), begin, shift.turns.clone());
        let span = tracing::info_span!(
            parent: None,
            "task",
            keelwork.task.kind = if record.schedule.is_some() { "scheduled" } else { "background" },
            keelwork.task.id = record.id,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        span.follows_from(shift.origin.lock().take().as_ref().and_then(tracing::Span::id));
        let fail = |code: &str| _ = span.record("error.type", code).record("otel.status_code", "error");
        let run = async {
            let _seat = match shift.seats.try_acquire() {
                Ok(seat) => Some(seat),
                Err(_) => {
                    let seat = shift.seats.acquire().await.ok();
                    // If another process has taken the turn meanwhile, the runner would spend the seat on watching it.
                    if self.shelf.0.head(&child.header.key).await?.is_none_or(|now| now.revision != child.revision) {
                        return Ok(());
                    }
                    seat
                }
            };
            let ran = self.runner.run(job).instrument(span.clone()).await;
            ran.inspect_err(|error| fail(error.code()))
        };
        // Until it is closed, the one change to a record is its ending.
        let ended = async {
            loop {
                self.shelf.changed(head).await?;
                if self.shelf.0.head(&head.header.key).await?.is_none_or(|latest| latest.revision != head.revision) {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            biased;
            ran = run => ran,
            ended = ended => Result::inspect(ended, |()| fail("cancelled")),
            () = tokio::time::sleep(record.deadline.since(child.now)) => {
                fail("task.timed_out");
                Ok(())
            }
        }
    }

    /// Tells the parent's journal of each approval that the task waits for.
    async fn announce(&self, parent: &SessionKey, record: &TaskRecord, child: &SessionState) -> Result<()> {
        for approval in child.pending_approvals() {
            let (approval, tool) = (approval.request.approval.clone(), approval.request.tool.to_string());
            let waiting = Waiting { task: record.id.clone(), child: record.child.clone(), approval, tool };
            if waiting.is_in(&*self.sessions.state(parent).await?) {
                continue;
            }
            self.claim_announcement(parent, &format!("{} {}", record.id, waiting.approval)).await?;
            self.sessions.record(RecordEvent::new(parent.clone(), Custom::new(Waiting::KIND, &waiting)?)).await?;
        }
        Ok(())
    }

    /// Stops an ended task's turn, and gives its result to the parent.
    async fn close(&self, key: &SessionKey, record: &TaskRecord, shift: &Shift) -> Result<()> {
        let Some(child) = self.stop_turn(&key.sibling(record.child.clone()), record).await? else { return Ok(()) };
        if record.is_reported() {
            let parent = key.sibling(record.parent.clone());
            let entry = record.result(&child, &*self.sessions.state(&parent).await?)?;
            self.sessions.deliver(Deliver::new(parent.clone(), entry)).await?;
            // If a turn is in flight this finds nothing to do, and whoever runs that turn goes on to the inbox.
            match shift.turns.run(Begin::new(parent, Start::Due)).await {
                Err(error) if error.is_retryable() || error.code() == "agent.stopped" => return Err(error),
                Err(error) => tracing::warn!(%error, "a task's result is delivered, and waits to be answered"),
                Ok(_) => {}
            }
        }
        let close = |record: &mut Option<TaskRecord>, _| {
            record.iter_mut().for_each(|record| record.closed = true);
            Ok(())
        };
        self.shelf.change(key, close).await.map(drop)
    }
}

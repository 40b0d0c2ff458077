//! What [`Tasks`] promises.
//!
//! The [subject](super::Subject) has the default limits and no schedule policy, and does not [work](Tasks::work) until
//! the kit tells it to.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{ApprovalDecided, TurnStatus};
use keelwork_core::message::{MessageBody, Part};
use keelwork_core::sessions::{Begin, Decide, NewTurn, Sessions};
use keelwork_core::state::SessionState;
use keelwork_core::{CancelReason, Cancellation, Grants, Result, SessionKey};
use keelwork_core::{tool::Tool, turn::TurnRunner};
use keelwork_tasks::{ListSchedules, ListTasks, NewSchedule, NewTask, Task, TaskStatus, Tasks, When, Work};
use serde_json::{Value, json};

use crate::turns::whole_turn::{Setup, Started};
use crate::{Checked, ScriptedModel, Step};

type Subject = dyn super::Subject<dyn Tasks>;

kit! { $ tasks_tests, tasks::service::kit, dyn super::Subject<dyn Tasks>;
    start_is_idempotent: "A repeat of an id gives the same task, and other work under it is a conflict.",
    result_is_answered_once: "Other processes run a stored task, and its result is answered once, after the turn in flight.",
    first_ending_wins: "A cancelled task stops and reports nothing, and an ended one cannot be cancelled.",
    grants_are_the_parents_at_most: "A task has no grant that its parent lacks.",
    untrusted_mark_travels: "A task's untrusted content marks its parent, and a parent's marks its tasks.",
    limits_hold: "A session has two unfinished tasks at most, and a task starts none.",
    approval_is_visible: "A task's approval request shows in its status, and a decision carries it on.",
    deadline_ends_a_task: "A task that outlasts its deadline is stopped, and the parent is told.",
    deadline_starts_at_the_first_run: "A task does not time out while it waits for a process to run it.",
    owners_are_isolated: "Another owner's task or schedule looks missing.",
    instant_runs_once: "An instant of a schedule starts one task, however many processes work.",
    model_makes_no_schedule: "With no policy, a model's schedule is refused and not stored.",
}

/// A task's prompt says what its model does. Anything else, such as a result, is acknowledged.
fn model(release: &Cancellation) -> ScriptedModel {
    let release = release.clone();
    ScriptedModel::from_fn(move |request| {
        match request.messages.last().map(|last| (last.body(), last.parts().text())) {
            Some((MessageBody::User(_), text)) => match &*text {
                "hang" => Step::hang(),
                "hold" => Step::text("held").after(release.clone()),
                "browse" | "pay" => Step::call(&text, json!({})),
                "count" => Step::text("forty-two"),
                _ => Step::text("noted"),
            },
            _ => Step::text("done"),
        }
    })
}

/// One process, and the parent session.
struct Process {
    tasks: Arc<dyn Tasks>,
    turns: Arc<dyn TurnRunner>,
    sessions: Arc<dyn Sessions>,
    parent: SessionKey,
    model: ScriptedModel,
    release: Cancellation,
    stop: Cancellation,
}

impl Process {
    async fn idle(subject: &Subject) -> Checked<Self> {
        let (release, parent) = (Cancellation::new(), SessionKey::new("owner", "parent")?);
        let tool = |name| Tool::new(name, "A tool", |_: Value, _| async { Ok("fine") });
        let (model, tools) =
            (model(&release), vec![tool("browse").read_only().untrusted(), tool("pay").needs_approval()]);
        let (tasks, Started { turns, sessions }) = subject.start(Setup::new(&model, tools)).await?;
        sessions.open(parent.clone().into()).await?;
        Ok(Self { tasks, turns, sessions, parent, model, release, stop: Cancellation::new() })
    }

    async fn working(subject: &Subject) -> Checked<Self> {
        let process = Self::idle(subject).await?;
        let (tasks, turns, stop) = (process.tasks.clone(), process.turns.clone(), process.stop.clone());
        tokio::spawn(async move { tasks.work(turns, &stop).await });
        Ok(process)
    }

    async fn start(&self, id: &str, work: impl Into<Work>) -> Result<Task> {
        self.tasks.start(NewTask::new(&self.parent, id, work)).await
    }

    async fn finish(&self, id: &str, work: impl Into<Work>) -> Result<Task> {
        self.start(id, work).await?;
        self.tasks.wait(&self.parent, id).await
    }

    async fn state_of(&self, task: &Task) -> Result<Arc<SessionState>> {
        self.sessions.state(&self.parent.sibling(task.session.clone())).await
    }

    /// Another process may be the one that acts, and no port announces that, so it looks again and again.
    async fn until(&self, session: &SessionKey, holds: impl Fn(&SessionState) -> bool) -> Result<Arc<SessionState>> {
        loop {
            let state = self.sessions.state(session).await?;
            if holds(&state) {
                return Ok(state);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The sources and texts of the results that the parent has read, once it has answered that of `id`.
    async fn results(&self, id: &str) -> Result<Vec<(String, String)>> {
        let read = |state: &SessionState| -> Vec<(String, String)> {
            let notes =
                state.history().iter().flat_map(|message| message.parts().iter()).filter_map(|part| match part {
                    Part::Text(text) => {
                        Some((text.source.as_deref()?.strip_prefix("task:")?.to_owned(), text.text.clone()))
                    }
                    _ => None,
                });
            notes.collect()
        };
        let is_answered = |state: &SessionState| read(state).iter().any(|(task, _)| task == id) && has_ended(state);
        Ok(read(&*self.until(&self.parent, is_answered).await?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.cancel(CancelReason::Shutdown);
    }
}

fn has_ended(state: &SessionState) -> bool {
    state.last_turn().is_some_and(|turn| turn.ended.is_some())
}

fn code<T>(result: Result<T>) -> String {
    result.err().map_or("no error".into(), |error| error.code().to_owned())
}

async fn start_is_idempotent(subject: &Subject) -> Checked {
    let (here, there) = (Process::idle(subject).await?, Process::idle(subject).await?);
    let (first, second) = tokio::try_join!(here.start("a", "count"), there.start("a", "count"))?;
    ensure_eq!(second, first, "the repeat");
    ensure_eq!(code(there.start("a", "hang").await), "task.conflict", "the error of other work");
    ensure_eq!(here.tasks.list(ListTasks::new(&here.parent)).await?.items, [first], "the list");
    Ok(())
}

async fn result_is_answered_once(subject: &Subject) -> Checked {
    let here = Process::idle(subject).await?;
    here.start("a", "count").await?;
    let in_flight = here.turns.run(Begin::new(here.parent.clone(), NewTurn::message("hold")));
    let meanwhile = async {
        here.model.wait_for_requests(1).await;
        let others = [Process::working(subject).await?, Process::working(subject).await?];
        let state = here.until(&here.parent, |state| !state.inbox().is_empty()).await?;
        ensure_eq!(state.history().len(), 1, "the length of the history while the turn is in flight");
        here.release.cancel(CancelReason::Requested);
        Checked::Ok(others)
    };
    let (_, others) = tokio::try_join!(async { Checked::Ok(in_flight.await?) }, meanwhile)?;
    here.finish("b", "count").await?;
    let results = here.results("b").await?;
    ensure_eq!(results.iter().map(|(task, _)| task).collect::<Vec<_>>(), ["a", "b"], "the results that were read");
    ensure!(results[0].1.contains("forty-two"), "the result is {:?}", results[0].1);
    let asked = others.iter().flat_map(|other| other.model.requests());
    ensure_eq!(
        asked.filter(|request| request.messages[0].parts().text() == "count").count(),
        2,
        "the runs of two tasks"
    );
    Ok(())
}

async fn first_ending_wins(subject: &Subject) -> Checked {
    let (there, here) = (Process::working(subject).await?, Process::idle(subject).await?);
    let child = here.parent.sibling(here.start("a", "hang").await?.session);
    there.model.wait_for_requests(1).await;
    ensure_eq!(here.tasks.cancel(&here.parent, "a").await?.status, TaskStatus::Cancelled, "the status after a cancel");
    let stopped = here.until(&child, has_ended).await?;
    ensure_eq!(stopped.last_turn().and_then(|turn| turn.status()), Some(TurnStatus::Cancelled), "its turn's status");
    here.finish("b", "count").await?;
    ensure_eq!(
        here.tasks.cancel(&here.parent, "b").await?.status,
        TaskStatus::Completed,
        "the status after a late cancel"
    );
    ensure_eq!(here.results("b").await?.len(), 1, "the number of results");
    Ok(())
}

async fn grants_are_the_parents_at_most(subject: &Subject) -> Checked {
    let (here, mut turn) = (Process::working(subject).await?, NewTurn::message("hello"));
    turn.grants = ["read".into(), "write".into()].into();
    here.turns.run(Begin::new(here.parent.clone(), turn)).await?;
    let task = here.finish("a", Work::new("count").grant("read").grant("launch")).await?;
    let given = here.state_of(&task).await?.last_turn().map(|turn| turn.started.grants.clone());
    ensure_eq!(given, Some(Grants::from(["read".into()])), "the grants of the task's turn");
    Ok(())
}

async fn untrusted_mark_travels(subject: &Subject) -> Checked {
    let here = Process::working(subject).await?;
    for (id, prompt, is_marked) in [("a", "count", false), ("b", "browse", true), ("c", "count", true)] {
        let task = here.finish(id, prompt).await?;
        here.results(id).await?;
        ensure_eq!(here.state_of(&task).await?.holds_untrusted(), is_marked, "the mark of task {id}");
        ensure_eq!(
            here.sessions.state(&here.parent).await?.holds_untrusted(),
            is_marked,
            "the parent's mark after {id}"
        );
    }
    Ok(())
}

async fn limits_hold(subject: &Subject) -> Checked {
    let (here, there) = (Process::idle(subject).await?, Process::idle(subject).await?);
    let child = here.parent.sibling(here.start("a", "count").await?.session);
    ensure_eq!(code(here.tasks.start(NewTask::new(&child, "x", "count")).await), "task.too_deep", "a task's own start");
    let raced = tokio::join!(here.start("b", "count"), there.start("c", "count"));
    let mut codes = [code(raced.0), code(raced.1)];
    codes.sort();
    ensure_eq!(codes, ["no error", "task.too_many"], "what two starts for one place gave");
    here.tasks.cancel(&here.parent, "a").await?;
    there.start("d", "count").await?;
    Ok(())
}

async fn approval_is_visible(subject: &Subject) -> Checked {
    let here = Process::working(subject).await?;
    let task = here.finish("a", "pay").await?;
    ensure_eq!((task.status, task.approvals.len()), (TaskStatus::Suspended, 1), "the status and its approvals");
    let decision = ApprovalDecided::new(task.approvals[0].approval.clone(), true, "owner");
    here.sessions.decide(Decide::new(here.parent.sibling(task.session), decision)).await?;
    ensure_eq!(here.tasks.wait(&here.parent, "a").await?.reply, "done", "the reply after the decision");
    Ok(())
}

async fn deadline_ends_a_task(subject: &Subject) -> Checked {
    let here = Process::working(subject).await?;
    let task = here.start("a", Work::new("hang").timeout(Duration::from_secs(1))).await?;
    here.results("a").await?;
    let ended = here.tasks.status(&here.parent, "a").await?;
    ensure_eq!(ended.status, TaskStatus::TimedOut, "the status");
    let earliest = Some(task.started_at + Duration::from_secs(1));
    ensure!(earliest <= ended.deadline && ended.deadline <= ended.ended_at, "the deadline is wrong in {ended:?}");
    ensure!(has_ended(&*here.state_of(&task).await?), "its turn goes on");
    Ok(())
}

async fn deadline_starts_at_the_first_run(subject: &Subject) -> Checked {
    let here = Process::idle(subject).await?;
    let timeout = Duration::from_secs(1);
    let task = here.start("a", Work::new("hang").timeout(timeout)).await?;
    ensure_eq!(task.deadline, None, "the deadline of a task that has not run");
    tokio::time::sleep(timeout).await;
    let _there = Process::working(subject).await?;
    let ended = here.tasks.wait(&here.parent, "a").await?;
    ensure!(ended.ended_at >= Some(task.started_at + 2 * timeout), "it did not get its whole time: {ended:?}");
    Ok(())
}

async fn owners_are_isolated(subject: &Subject) -> Checked {
    let (here, stranger) = (Process::idle(subject).await?, SessionKey::new("stranger", "parent")?);
    here.sessions.open(stranger.clone().into()).await?;
    here.start("a", "count").await?;
    here.tasks.schedule(NewSchedule::new(&here.parent, "s", When::cron("@daily", "UTC")?, "count")).await?;
    ensure_eq!(code(here.tasks.status(&stranger, "a").await), "task.not_found", "a stranger's status");
    ensure_eq!(code(here.tasks.cancel(&stranger, "a").await), "task.not_found", "a stranger's cancel");
    ensure_eq!(code(here.tasks.unschedule(&stranger.owner, "s").await), "schedule.not_found", "a stranger's removal");
    ensure_eq!(here.tasks.list(ListTasks::new(&stranger)).await?.items.len(), 0, "a stranger's tasks");
    ensure_eq!(
        here.tasks.schedules(ListSchedules::new(stranger.owner)).await?.items.len(),
        0,
        "a stranger's schedules"
    );
    Ok(())
}

async fn instant_runs_once(subject: &Subject) -> Checked {
    let here = Process::idle(subject).await?;
    let now = here.sessions.head(&here.parent).await?.now;
    let schedule = NewSchedule::new(&here.parent, "s", When::once(now), "count");
    here.tasks.schedule(schedule.clone()).await?;
    let _others = tokio::try_join!(Process::working(subject), Process::working(subject), Process::working(subject))?;
    here.until(&here.parent, has_ended).await?;
    while here.tasks.schedule(schedule.clone()).await?.next.is_some() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let runs = here.tasks.list(ListTasks::new(&here.parent)).await?.items;
    ensure_eq!(runs.iter().map(|run| run.schedule.as_deref()).collect::<Vec<_>>(), [Some("s")], "the runs");
    ensure_eq!(here.tasks.schedule(schedule).await?.runs, 1, "the count of runs");
    Ok(())
}

async fn model_makes_no_schedule(subject: &Subject) -> Checked {
    let here = Process::idle(subject).await?;
    let mut schedule = NewSchedule::new(&here.parent, "s", When::cron("@daily", "UTC")?, "count");
    schedule.by_model = true;
    ensure_eq!(code(here.tasks.schedule(schedule).await), "schedule.refused", "the error");
    ensure_eq!(
        here.tasks.schedules(ListSchedules::new(here.parent.owner.clone())).await?.items.len(),
        0,
        "the schedules"
    );
    Ok(())
}

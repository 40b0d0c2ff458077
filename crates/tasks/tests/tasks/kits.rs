//! The kits pass on the standard parts, and each catches the faults that are planted in them.

use std::{sync::Arc, time::Duration};

use keelwork::log::Page;
use keelwork::postgres::Postgres;
use keelwork::serde_json::json;
use keelwork::sessions::{MemoryLog, Start};
use keelwork::{AgentBuilder, Cancellation, Error, Key, Owner, Result, SessionKey, Sqlite, async_trait};
use keelwork::{model::Model, turn::TurnRunner};
use keelwork_conformance::tasks::{Subject, runner, service};
use keelwork_conformance::turns::whole_turn::{Setup, Started};
use keelwork_tasks::{Job, ListSchedules, ListTasks, NewSchedule, NewTask, Schedule, Task};
use keelwork_tasks::{TaskRunner, Tasks, TasksPlugin};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ForgetsTheId,
    OnlyReadsOnCancel,
    ForgetsTheDeadline,
    SetsTheDeadlineAtOnce,
    TrustsTheModel,
    NeverReports,
    EvictsAtTheLimit,
    HidesApprovals,
    IgnoresTheOwner,
    RepeatMakesAnotherSchedule,
    AddsAGrant,
    DropsTheMark,
    DropsTheKey,
    ReturnsAtOnce,
    RenamesErrors,
    RunsOneAtATime,
}

enum Store {
    Memory(MemoryLog, Option<Fault>),
    Sqlite(tempfile::TempDir),
    Postgres(Postgres),
}

impl Store {
    fn memory(fault: Option<Fault>) -> Self {
        Self::Memory(MemoryLog::new(), fault)
    }

    /// A schema of its own.
    fn postgres() -> Self {
        let url = std::env::var("KEELWORK_TEST_POSTGRES_URL");
        let url = url.expect("KEELWORK_TEST_POSTGRES_URL names a throwaway server; `cargo xtask test` starts one");
        let schema = format!("test_{}", keelwork::SessionId::random());
        Self::Postgres(Postgres::at(url).configure(|options| options.schema = schema))
    }

    fn agent(&self, model: Arc<dyn Model>) -> (AgentBuilder, Option<Fault>) {
        let builder = keelwork::standard().provide("model", model);
        match self {
            Self::Memory(log, fault) => (builder.plugin(log.handle()), *fault),
            Self::Sqlite(folder) => (builder.plugin(Sqlite::at(folder.path().join("sessions.db"))), None),
            Self::Postgres(store) => (builder.plugin(store.clone()), None),
        }
    }
}

fn started(agent: &keelwork::Agent) -> Started {
    Started::new(Arc::new(agent.clone()), agent.steps().sessions().clone())
}

#[async_trait]
impl Subject<dyn Tasks> for Store {
    async fn start(&self, Setup { model, tools, .. }: Setup) -> Result<(Arc<dyn Tasks>, Started)> {
        let (builder, fault) = self.agent(model);
        let builder = tools.into_iter().fold(builder, AgentBuilder::tool).plugin(TasksPlugin::new().without_worker());
        let builder = builder.provide::<dyn TaskRunner>("runner", Arc::new(Runner(fault, Default::default())));
        let agent = builder.configure("tasks", json!({"poll_ms": 50})).build().await?;
        Ok((Arc::new(Service(fault, agent.port().unwrap())), started(&agent)))
    }
}

#[async_trait]
impl Subject<dyn TaskRunner> for Store {
    async fn start(&self, Setup { model, tools, .. }: Setup) -> Result<(Arc<dyn TaskRunner>, Started)> {
        let (builder, fault) = self.agent(model);
        let agent = tools.into_iter().fold(builder, AgentBuilder::tool).grant("usual").build().await?;
        Ok((Arc::new(Runner(fault, Default::default())), started(&agent)))
    }
}

/// The standard runner, but for its fault.
struct Runner(Option<Fault>, tokio::sync::Mutex<()>);

#[async_trait]
impl TaskRunner for Runner {
    async fn run(&self, mut job: Job) -> Result<()> {
        let mut _turn = None;
        match (self.0, &mut job.begin.start) {
            (Some(Fault::AddsAGrant), Start::New(turn)) => turn.grants.extend(["launch".into()]),
            (Some(Fault::DropsTheMark), Start::New(turn)) => turn.untrusted = false,
            (Some(Fault::DropsTheKey), Start::New(turn)) => turn.key = None,
            (Some(Fault::ReturnsAtOnce), _) => return Ok(()),
            (Some(Fault::RunsOneAtATime), _) => _turn = Some(self.1.lock().await),
            _ => {}
        }
        let rename =
            |error| if self.0 == Some(Fault::RenamesErrors) { Error::new("pool.failed", "lost") } else { error };
        job.local.run(job.begin).await.map(drop).map_err(rename)
    }
}

/// The standard tasks, but for their fault.
struct Service(Option<Fault>, Arc<dyn Tasks>);

#[async_trait]
impl Tasks for Service {
    async fn start(&self, mut task: NewTask) -> Result<Task> {
        match self.0 {
            Some(Fault::ForgetsTheId) => task.id = Key::random().to_string(),
            Some(Fault::ForgetsTheDeadline) => task.work.timeout_seconds = None,
            Some(Fault::NeverReports) => task.work.report = false,
            _ => {}
        }
        let started = self.1.start(task.clone()).await;
        if self.0 == Some(Fault::EvictsAtTheLimit)
            && started.as_ref().is_err_and(|error| error.code() == "task.too_many")
        {
            self.1.cancel(&task.parent, "a").await?;
            return self.1.start(task).await;
        }
        if self.0 == Some(Fault::SetsTheDeadlineAtOnce) {
            let mut task = started?;
            task.deadline = Some(task.started_at + Duration::from_secs(1800));
            return Ok(task);
        }
        started
    }

    async fn cancel(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        if self.0 == Some(Fault::OnlyReadsOnCancel) {
            self.1.status(parent, id).await
        } else {
            self.1.cancel(parent, id).await
        }
    }

    async fn schedule(&self, mut schedule: NewSchedule) -> Result<Schedule> {
        schedule.by_model &= self.0 != Some(Fault::TrustsTheModel);
        if self.0 == Some(Fault::RepeatMakesAnotherSchedule)
            && self.1.find_schedule(&schedule.session.owner, "s").await.is_ok()
        {
            schedule.id = "again".into();
        }
        self.1.schedule(schedule).await
    }

    async fn status(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        if self.0 == Some(Fault::IgnoresTheOwner) {
            return self.1.status(&SessionKey::new("owner", &parent.id)?, id).await;
        }
        self.1.status(parent, id).await
    }

    async fn wait(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        let mut task = self.1.wait(parent, id).await?;
        task.approvals.retain(|_| self.0 != Some(Fault::HidesApprovals));
        Ok(task)
    }

    async fn list(&self, list: ListTasks) -> Result<Page<Task>> {
        self.1.list(list).await
    }

    async fn find_schedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        self.1.find_schedule(owner, id).await
    }

    async fn schedules(&self, list: ListSchedules) -> Result<Page<Schedule>> {
        self.1.schedules(list).await
    }

    async fn unschedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        self.1.unschedule(owner, id).await
    }

    async fn work(&self, turns: Arc<dyn TurnRunner>, stop: &Cancellation) {
        self.1.work(turns, stop).await;
    }
}

mod in_memory {
    keelwork_conformance::tasks_tests!(super::Store::memory(None));
}

mod in_process {
    keelwork_conformance::task_runner_tests!(super::Store::memory(None));
}

mod on_sqlite {
    keelwork_conformance::tasks_tests!(super::Store::Sqlite(tempfile::tempdir().unwrap()));
}

mod postgres {
    keelwork_conformance::tasks_tests!(super::Store::postgres());
}

const PATIENCE: Duration = Duration::from_secs(5);

#[tokio::test(start_paused = true)]
async fn tasks_kit_catches_each_planted_fault() {
    let kit = service::kit().timeout(PATIENCE);
    kit.run(|| async { Arc::new(Store::memory(None)) as _ }).await.assert_clean();
    let planted = [
        (Fault::ForgetsTheId, "start_is_idempotent", "the repeat is Task"),
        (Fault::OnlyReadsOnCancel, "first_ending_wins", "after a cancel is Running"),
        (Fault::ForgetsTheDeadline, "deadline_ends_a_task", "no answer within"),
        (Fault::SetsTheDeadlineAtOnce, "deadline_starts_at_the_first_run", "a task that has not run is Some"),
        (Fault::TrustsTheModel, "model_makes_no_schedule", r#"not "schedule.refused""#),
        (Fault::NeverReports, "result_is_answered_once", "no answer within"),
        (Fault::AddsAGrant, "grants_are_the_parents_at_most", r#"Grant("launch")"#),
        (Fault::DropsTheMark, "untrusted_mark_travels", "the mark of task c is false"),
        (Fault::EvictsAtTheLimit, "limits_hold", r#"for one place gave is ["no error", "no error"]"#),
        (Fault::HidesApprovals, "approval_is_visible", "its approvals is (Suspended, 0)"),
        (Fault::IgnoresTheOwner, "owners_are_isolated", r#"a stranger's status is "no error""#),
        (Fault::RepeatMakesAnotherSchedule, "instant_runs_once", r#"Some("again")"#),
    ];
    kit.assert_covered_by(&planted);
    kit.assert_catches(|fault| Arc::new(Store::memory(Some(fault))) as _, &planted).await;
}

#[tokio::test(start_paused = true)]
async fn runner_kit_catches_each_planted_fault() {
    let kit = runner::kit().timeout(PATIENCE);
    kit.run(|| async { Arc::new(Store::memory(None)) as _ }).await.assert_clean();
    let planted = [
        (Fault::ReturnsAtOnce, "turn_has_ended_on_return", "its session has no turn"),
        (Fault::AddsAGrant, "authority_is_passed_on", r#"Grant("launch")"#),
        (Fault::DropsTheMark, "authority_is_passed_on", "the mark was lost"),
        (Fault::DropsTheKey, "repeated_job_runs_once", "the number of requests is 2"),
        (Fault::RenamesErrors, "error_keeps_its_code", r#"is Some("pool.failed")"#),
        (Fault::RunsOneAtATime, "jobs_run_side_by_side", "no answer within"),
    ];
    kit.assert_covered_by(&planted);
    kit.assert_catches(|fault| Arc::new(Store::memory(Some(fault))) as _, &planted).await;
}

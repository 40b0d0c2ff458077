//! A session's background tasks, and an owner's schedules.

use std::sync::Arc;

use axum::{Json, http::Method, http::StatusCode};
use keelwork_core::event::{Event, EventBody, TurnEnded, TurnStatus};
use keelwork_core::message::{AssistantMessage, UserMessage};
use keelwork_core::sessions::{Begin, NewTurn, Start};
use keelwork_core::{Error, Principal, Result, Role, SessionId, SessionKey};
use keelwork_render::Projection;
use keelwork_tasks::{
    ListSchedules, ListTasks, Missed, NewSchedule, NewTask, Overlap, Schedule, Task, Tasks, When, Work,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sessions::ListQuery;
use crate::extract::{Body, InSession, Path, Query, State, Unchecked, Who, require};
use crate::{ActionKind, Caller, app::App, failure::Reply, openapi::Operation};

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new("startBackgroundTask", Method::POST, "/sessions/{id}/tasks", start)
            .action(ActionKind::StartTask)
            .summary("Creates a background task. Reusing an id returns the existing task, or 409 if the work differs.")
            .body::<NewBackgroundTask>()
            .status(202)
            .json::<Task>(),
        Operation::new("listBackgroundTasks", Method::GET, "/sessions/{id}/tasks", list)
            .action(ActionKind::ReadTasks)
            .summary("Lists the session's background tasks by id, a page at a time, or only the recent ones.")
            .query::<TaskQuery>()
            .json::<BackgroundTaskPage>(),
        Operation::new("getBackgroundTask", Method::GET, "/sessions/{id}/tasks/{task}", show)
            .action(ActionKind::ReadTasks)
            .summary("Returns a background task's status and pending approvals.")
            .json::<Task>(),
        Operation::new("cancelBackgroundTask", Method::POST, "/sessions/{id}/tasks/{task}/cancel", cancel)
            .action(ActionKind::CancelTask)
            .summary("Cancels a background task. The returned status shows whether it had already ended.")
            .json::<Task>(),
        Operation::new("createSchedule", Method::POST, "/schedules", schedule)
            .summary("Creates a schedule. Reusing an id returns the existing schedule, or 409 if it differs.")
            .body::<ScheduleOrder>()
            .status(201)
            .json::<Schedule>(),
        Operation::new("listSchedules", Method::GET, "/schedules", schedules)
            .action(ActionKind::ListSchedules)
            .summary("Lists the caller's schedules by id, a page at a time.")
            .query::<ListQuery>()
            .json::<SchedulePage>(),
        Operation::new("removeSchedule", Method::DELETE, "/schedules/{schedule}", unschedule)
            .action(ActionKind::RemoveSchedule)
            .summary("Removes a schedule. Tasks that it has already started are kept.")
            .status(204),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewBackgroundTask {
    /// Random if it is left out.
    id: Option<String>,
    prompt: String,
    /// The named agent that does the work. The default is the root agent.
    agent: Option<String>,
    /// Whether the task starts with a copy of the session's finished turns.
    #[serde(default)]
    fork: bool,
    /// Whether the result is sent to the session, where the agent replies to it. The default is true.
    report: Option<bool>,
    timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "NewSchedule")]
struct ScheduleOrder {
    /// The session in which each run is created as a task.
    session: String,
    /// The task to run each time. Its `id` is used as the schedule's id.
    task: NewBackgroundTask,
    /// Five cron fields. Give this or `at`.
    cron: Option<String>,
    /// The IANA time zone of `cron`. The default is UTC.
    zone: Option<String>,
    /// The time of a single run, in RFC 3339.
    at: Option<String>,
    #[serde(default)]
    overlap: Overlap,
    #[serde(default)]
    missed: Missed,
}

impl ScheduleOrder {
    fn when(&self) -> Result<When> {
        match (&self.cron, self.zone.as_deref(), &self.at) {
            (Some(cron), zone, None) => When::cron(cron, zone.unwrap_or("UTC")),
            (None, None, Some(at)) => When::parse_once(at),
            _ => Err(Error::new(
                "input.invalid_schedule",
                "a schedule needs either `cron` or `at`, but not both; `zone` can be used only with `cron`",
            )),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct TaskQuery {
    /// The cursor from the previous page.
    after: Option<String>,
    /// From 1 to 1,000. The default is 100.
    limit: Option<usize>,
    /// Returns a single page: the unfinished tasks, then the finished ones among the last 20. Both are newest first.
    recent: Option<bool>,
}

#[derive(Deserialize)]
struct InTask {
    id: String,
    task: String,
}

#[derive(Deserialize)]
struct InSchedule {
    schedule: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct BackgroundTaskPage {
    tasks: Vec<Task>,
    cursor: Option<String>,
    has_more: bool,
}

#[derive(Default, Serialize, JsonSchema)]
struct SchedulePage {
    schedules: Vec<Schedule>,
    cursor: Option<String>,
    has_more: bool,
}

fn port(app: &App) -> Result<Arc<dyn Tasks>> {
    app.agent.port().ok_or_else(|| Error::new("route.not_found", "this agent has no tasks; add the plugin `tasks`"))
}

/// Whoever stops work must stand at least as high as the principal that it is done for.
fn may_stop(caller: &Caller, principal: &Principal) -> Result<()> {
    require(caller, principal.role.max(Role::User), "stop this work")
}

/// What one caller sees of tasks and schedules. Each text is put to the projection as the event that holds it.
struct Sight(Projection);

impl Sight {
    fn of(app: &App, caller: &Caller) -> Self {
        Self(app.projection_for(caller))
    }

    fn body(&self, session: &SessionId, body: EventBody) -> Option<EventBody> {
        self.0.apply(Event::live(session.clone(), None, body)).map(|event| event.body)
    }

    fn prompt(&self, session: &SessionId, prompt: &str) -> String {
        match self.body(session, EventBody::UserMessage(UserMessage::new(prompt))) {
            Some(EventBody::UserMessage(message)) => message.parts.text().into_owned(),
            _ => String::new(),
        }
    }

    fn task(&self, mut task: Task) -> Task {
        let session = &task.session;
        task.prompt = self.prompt(session, &task.prompt);
        if !task.reply.is_empty() {
            task.reply = match self.body(session, EventBody::AssistantMessage(AssistantMessage::new("", &*task.reply)))
            {
                Some(EventBody::AssistantMessage(message)) => message.parts.text().into_owned(),
                _ => String::new(),
            };
        }
        task.error = task.error.and_then(|error| {
            let mut ended = TurnEnded::new(TurnStatus::Failed);
            ended.error = Some(error);
            match self.body(session, EventBody::TurnEnded(ended)) {
                Some(EventBody::TurnEnded(ended)) => ended.error,
                _ => None,
            }
        });
        let shown = task.approvals.into_iter().filter_map(|request| {
            match self.body(session, EventBody::ApprovalRequested(request)) {
                Some(EventBody::ApprovalRequested(request)) => Some(request),
                _ => None,
            }
        });
        task.approvals = shown.collect();
        task
    }

    fn schedule(&self, mut schedule: Schedule) -> Schedule {
        schedule.prompt = self.prompt(&schedule.session, &schedule.prompt);
        schedule
    }
}

impl NewBackgroundTask {
    /// Its id and work. It is admitted as the caller's own turn would be, and asks for the grants that one would have.
    async fn admit(self, app: &App, caller: &Caller, parent: &SessionKey) -> Result<(String, Work)> {
        require(caller, Role::User, "start work in the background")?;
        let mut turn = NewTurn::message(&self.prompt);
        let mut work = Work::new(self.prompt);
        turn.principal = Some(caller.principal.clone());
        turn.settings.context = caller.context.clone();
        turn.settings.agent = self.agent.map(Arc::from);
        work.principal = Some(caller.principal.clone());
        let mut begin = Begin::new(parent.clone(), turn);
        app.agent.steps().prepare(&mut begin).await?;
        if let Start::New(turn) = begin.start {
            work.grants = turn.grants;
            work.settings = turn.settings;
        }
        work.fork = self.fork;
        work.report = self.report.unwrap_or(true);
        work.timeout_seconds = self.timeout_seconds;
        Ok((self.id.unwrap_or_else(|| SessionId::random().to_string()), work))
    }
}

async fn start(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    Body(new): Body<NewBackgroundTask>,
) -> Reply<(StatusCode, Json<Task>)> {
    let tasks = port(&app)?;
    let parent = app.head(&caller, &path.id).await?.header.key;
    let (id, work) = new.admit(&app, &caller, &parent).await?;
    let task = tasks.start(NewTask::new(&parent, id, work)).await?;
    Ok((StatusCode::ACCEPTED, Json(Sight::of(&app, &caller).task(task))))
}

async fn list(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    Query(query): Query<TaskQuery>,
) -> Reply<Json<BackgroundTaskPage>> {
    let mut list = ListTasks::new(&app.head(&caller, &path.id).await?.header.key);
    let Ok(tasks) = port(&app) else { return Ok(Json(BackgroundTaskPage::default())) };
    list.after = query.after;
    list.limit = query.limit.unwrap_or(list.limit).max(1);
    list.recent = query.recent.unwrap_or_default();
    let page = tasks.list(list).await?;
    let sight = Sight::of(&app, &caller);
    let cursor = page.items.last().map(|last| last.id.clone());
    let tasks = page.items.into_iter().map(|task| sight.task(task)).collect();
    Ok(Json(BackgroundTaskPage { tasks, cursor, has_more: page.has_more }))
}

async fn show(app: State, Who(caller): Who, Path(path): Path<InTask>) -> Reply<Json<Task>> {
    let parent = app.head(&caller, &path.id).await?.header.key;
    Ok(Json(Sight::of(&app, &caller).task(port(&app)?.status(&parent, &path.task).await?)))
}

async fn cancel(app: State, Who(caller): Who, Path(path): Path<InTask>) -> Reply<Json<Task>> {
    let tasks = port(&app)?;
    let parent = app.head(&caller, &path.id).await?.header.key;
    may_stop(&caller, &tasks.status(&parent, &path.task).await?.principal)?;
    Ok(Json(Sight::of(&app, &caller).task(tasks.cancel(&parent, &path.task).await?)))
}

async fn schedule(
    app: State,
    caller: Unchecked,
    Body(order): Body<ScheduleOrder>,
) -> Reply<(StatusCode, Json<Schedule>)> {
    let caller = caller.permitted(&app, ActionKind::CreateSchedule, Some(&order.session)).await?;
    let tasks = port(&app)?;
    let session = app.head(&caller, &order.session).await?.header.key;
    let when = order.when()?;
    let (id, work) = order.task.admit(&app, &caller, &session).await?;
    let mut schedule = NewSchedule::new(&session, id, when, work);
    schedule.overlap = order.overlap;
    schedule.missed = order.missed;
    Ok((StatusCode::CREATED, Json(Sight::of(&app, &caller).schedule(tasks.schedule(schedule).await?))))
}

async fn schedules(app: State, Who(caller): Who, Query(query): Query<ListQuery>) -> Reply<Json<SchedulePage>> {
    let Ok(tasks) = port(&app) else { return Ok(Json(SchedulePage::default())) };
    let sight = Sight::of(&app, &caller);
    let mut list = ListSchedules::new(caller.owner);
    list.after = query.after;
    list.limit = query.limit.unwrap_or(list.limit).max(1);
    let page = tasks.schedules(list).await?;
    let cursor = page.items.last().map(|last| last.id.clone());
    let schedules = page.items.into_iter().map(|schedule| sight.schedule(schedule)).collect();
    Ok(Json(SchedulePage { schedules, cursor, has_more: page.has_more }))
}

async fn unschedule(app: State, Who(caller): Who, Path(path): Path<InSchedule>) -> Reply<StatusCode> {
    let tasks = port(&app)?;
    may_stop(&caller, &tasks.find_schedule(&caller.owner, &path.schedule).await?.principal)?;
    tasks.unschedule(&caller.owner, &path.schedule).await?;
    Ok(StatusCode::NO_CONTENT)
}

//! The tools through which a model starts tasks, asks after them and makes schedules.

use std::sync::Arc;

use keelwork_core::budget::{Allowance, Budget, Share};
use keelwork_core::tool::{Json, Tool, ToolContext, ToolError};
use keelwork_core::{Digest, Error, Usd, event::Custom};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ListTasks, NewSchedule, NewTask, Task, TaskStatus, TaskTool, Tasks, When, Work};

/// A task is given this part of what its turn has left, so that two tasks leave the turn the largest share.
const SHARE: u64 = 3;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Start {
    /// What the task is to do and to report. It sees nothing of this turn, so give it all that it needs.
    prompt: String,
    /// Also give it the conversation up to, but not including, this turn.
    #[serde(default)]
    fork: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Status {
    /// The task. Leave it out to list the latest.
    id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plan {
    /// What each run is to do and to report. It sees nothing of this conversation.
    prompt: String,
    /// Five cron fields, such as `30 9 * * MON-FRI`.
    cron: Option<String>,
    /// The IANA time zone of `cron`, such as `Europe/Oslo`. The default is UTC.
    zone: Option<String>,
    /// In place of `cron`, one instant, such as `2031-05-17T09:00:00+02:00`.
    at: Option<String>,
}

/// It holds nothing that a task's model wrote: that reaches the parent only as a result, with the task's mark.
#[derive(Serialize)]
struct Standing {
    id: String,
    status: TaskStatus,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    awaits_approval_of: Vec<Arc<str>>,
}

impl From<Task> for Standing {
    fn from(Task { id, status, approvals, .. }: Task) -> Self {
        Self { id, status, awaits_approval_of: approvals.iter().map(|request| request.tool.clone()).collect() }
    }
}

impl TaskTool {
    /// The tool itself, for an agent that is put together without the plugin. `budget` is that agent's.
    pub fn build(self, tasks: Arc<dyn Tasks>, budget: Option<Arc<dyn Budget>>) -> Tool {
        match self {
            Self::StartTask => {
                let about = "Start work in the background. Its result arrives later as a message, after you have \
                             replied, so do not wait for it.";
                Tool::new("start_task", about, move |args, call| start(tasks.clone(), budget.clone(), args, call))
                    .idempotent()
            }
            Self::TaskStatus => {
                let about = "Say where this conversation's background tasks stand. Results arrive by themselves.";
                Tool::new("task_status", about, move |args, call| status(tasks.clone(), args, call)).read_only()
            }
            Self::ScheduleTask => {
                let about = "Have work done later, once or regularly. Each result arrives as a message.";
                Tool::new("schedule_task", about, move |args, call| plan(tasks.clone(), args, call)).idempotent()
            }
        }
    }
}

/// The same for every attempt at a call, and for no other call.
fn id_of(call: &ToolContext) -> String {
    format!("{:.12}", Digest::of(format!("{}\n{}", call.session().id, call.call()).as_bytes()).to_string())
}

/// Work with the authority and the settings of the turn that asks for it.
fn work_of(call: &ToolContext, prompt: String) -> Work {
    let mut work = Work::new(prompt);
    if let Some(started) = call.with_state(|state| state.turn(call.turn()).map(|turn| turn.started.clone())) {
        work.grants = started.grants.clone();
        work.settings = started.settings.clone();
    }
    work.principal = Some(call.principal().clone());
    // A named agent must not gain the root agent's tools by starting a task.
    work.settings.agent = call.agent();
    work.settings.output_schema = None;
    work.settings.model.tool_choice = None;
    work
}

/// Whether `error` proves that nothing was stored.
fn is_refusal(error: &Error) -> bool {
    matches!(error.code().split_once('.'), Some(("task" | "schedule" | "input" | "hook", _)))
}

fn explain(error: &Error) -> ToolError {
    if is_refusal(error) { ToolError::failed(error) } else { ToolError::unknown(error) }
}

async fn give(call: &ToolContext, allowance: Allowance) -> Result<(), Error> {
    call.record(Custom::new(Share::KIND, &Share::new(call.call().clone(), allowance))?).await
}

async fn start(
    tasks: Arc<dyn Tasks>,
    budget: Option<Arc<dyn Budget>>,
    args: Start,
    call: ToolContext,
) -> Result<Json<Standing>, ToolError> {
    let nothing = Allowance::default();
    let given = call.with_state(|state| state.last_turn()?.shares.iter().find(|it| it.call == *call.call()).cloned());
    let allowance = match given.filter(|share| share.allowance != nothing) {
        Some(share) => share.allowance,
        None => {
            let left = call.allowance(budget.as_ref());
            let cost = left.cost_usd.map(|cost| Usd::from_nanos(cost.as_nanos() / SHARE));
            let share = Allowance::new(left.prompt_tokens.map(|tokens| tokens / SHARE), cost);
            give(&call, share).await.map(|()| share)?
        }
    };
    let mut work = work_of(&call, args.prompt);
    work.settings.max_prompt_tokens = allowance.prompt_tokens;
    work.settings.max_cost_usd = allowance.cost_usd;
    work.fork = args.fork;
    match tasks.start(NewTask::new(call.session(), id_of(&call), work)).await {
        Ok(task) => Ok(Json(task.into())),
        Err(error) => {
            if is_refusal(&error) {
                give(&call, nothing).await?;
            }
            Err(explain(&error))
        }
    }
}

async fn status(tasks: Arc<dyn Tasks>, args: Status, call: ToolContext) -> Result<Json<Vec<Standing>>, ToolError> {
    let found = match args.id {
        Some(id) => vec![tasks.status(call.session(), &id).await?],
        None => tasks.list(ListTasks::recent(call.session())).await?.items,
    };
    Ok(Json(found.into_iter().map(Standing::from).collect()))
}

async fn plan(tasks: Arc<dyn Tasks>, args: Plan, call: ToolContext) -> Result<String, ToolError> {
    let when = match (&args.cron, args.zone.as_deref(), &args.at) {
        (Some(cron), zone, None) => When::cron(cron, zone.unwrap_or("UTC")).map_err(ToolError::failed)?,
        (None, None, Some(at)) => When::parse_once(at).map_err(ToolError::failed)?,
        _ => return Err(ToolError::failed("give either `cron`, with a `zone` if it is not UTC, or `at`")),
    };
    let mut schedule = NewSchedule::new(call.session(), id_of(&call), when, work_of(&call, args.prompt));
    schedule.by_model = true;
    let schedule = tasks.schedule(schedule).await.map_err(|error| explain(&error))?;
    Ok(format!("The schedule `{}` is stored: {}.", schedule.id, schedule.when))
}

//! `keelwork tasks`.

mod args;

pub(crate) use args::TasksArgs;
use args::{Add, OnMissed, OnOverlap, Verb};
use keelwork::agent::NamedAgents;
use keelwork::tasks::{ListSchedules, ListTasks, Missed, NewSchedule, NewTask, Overlap, Schedule, Task, Tasks};
use keelwork::tasks::{TaskManager, When, Work};
use keelwork::{Error, Owner, Result, SessionId, SessionKey, Timestamp, log::List};
use serde::Serialize;

use crate::failure::{Failure, Status};
use crate::store::{OWNER, Store};
use crate::terminal::{Console, Tone, shield, table};
use crate::{host::Host, input, shell_line::ShellLine, turn::Choices};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Schedule(Schedule),
    Task(Task),
}

pub(super) async fn manage(
    args: TasksArgs,
    host: &Host,
    shell: &ShellLine,
    console: &mut Console,
) -> Result<Status, Failure> {
    match args.verb.unwrap_or(Verb::List { session: None }) {
        Verb::Add(args) => add(*args, host, console).await?,
        Verb::List { session } => {
            let items =
                host.store().await?.close_after(async |store| gather(store, &manager(store, host)?, session).await);
            show(items.await?, shell, console);
        }
        Verb::Cancel { id, session } => {
            let item = host
                .store()
                .await?
                .close_after(async |store| cancel(store, &manager(store, host)?, &id, session).await);
            match item.await? {
                item if console.is_json() => console.json(&item),
                Item::Schedule(_) => console.note(Tone::Plain, &format!("Removed the schedule {id}.")),
                Item::Task(task) => console.note(Tone::Plain, &format!("The task {id} is {}.", task.status)),
            }
        }
    }
    Ok(Status::Completed)
}

fn manager(store: &Store, host: &Host) -> Result<TaskManager, Failure> {
    let log = store
        .agent()
        .port()
        .ok_or_else(|| Failure::usage("config.invalid", "there is no store; run `keelwork check`"))?;
    Ok(TaskManager::with_options(log, store.agent().steps().sessions().clone(), host.config.options("tasks")?))
}

async fn add(args: Add, host: &Host, console: &mut Console) -> Result<(), Failure> {
    let when = match &args.cron {
        Some(cron) => Some(When::cron(cron, &args.zone.map_or_else(local_zone, Ok)?)?),
        None => args.at.as_deref().map(When::parse_once).transpose()?,
    };
    let choices = Choices::new(args.turn)?;
    let workspace = host.workspace(None)?;
    if choices.sandbox.is_some() {
        return Err(Failure::usage(
            "input.invalid_flag",
            "tasks use the sandbox setting of the server that runs them; pass --sandbox to `keelwork serve` instead",
        ));
    }
    host.require_trust()?;
    let prompt = if args.prompt == "-" { input::stdin(input::MAX_FILE_BYTES).await? } else { args.prompt };
    let mut work = Work::new(host.redact(prompt).await?);
    if let Some(name) = &args.agent {
        if host.config.options::<NamedAgents>("agents")?.get(name).is_none() {
            let message = format!("there is no agent {name:?}; define it as [agents.NAME] in keelwork.toml");
            return Err(Failure::usage("input.unknown_agent", message));
        }
        work = work.agent(name);
    }
    work.fork = args.fork;
    work.report = args.session.is_some();
    work.timeout_seconds = args.timeout_seconds;
    work.grants = host.grants()?.union(&choices.grants).cloned().collect();
    work.settings.max_steps = choices.max_steps;
    work.settings.max_cost_usd = choices.max_cost;
    work.settings.model.model = choices.model.as_deref().map(Into::into);
    let id = args.id.unwrap_or_else(|| format!("{:.8}", SessionId::random()));

    let store_it = async |store: &Store| {
        // Only the store knows its own password.
        work.prompt = store.agent().steps().redact(work.prompt);
        let labels = host.task_labels(&workspace)?.into_iter();
        let tasks = labels.fold(manager(store, host)?, |tasks, (name, value)| tasks.with_label(name, value));
        let own = SessionId::new(format!("tasks-{id}"))?;
        let is_new = args.session.is_none() && store.past_of(&own).await?.is_none();
        let parent = if is_new {
            store.enter(&own, &workspace).await?
        } else {
            store.session(args.session.as_ref().unwrap_or(&own)).await?
        };
        let stored = match when {
            None => tasks.start(NewTask::new(parent.key(), &id, work)).await.map(Item::Task),
            Some(when) => {
                let mut schedule = NewSchedule::new(parent.key(), &id, when, work);
                schedule.overlap = if args.overlap == Some(OnOverlap::Allow) { Overlap::Allow } else { Overlap::Skip };
                schedule.missed = if args.missed == Some(OnMissed::Skip) { Missed::Skip } else { Missed::RunLatest };
                tasks.schedule(schedule).await.map(Item::Schedule)
            }
        };
        if is_new && stored.as_ref().is_err_and(|error| !error.is_retryable()) {
            parent.remove().await?;
        }
        Ok::<_, Failure>(stored?)
    };
    let item = host.persistent_store().await?.close_after(store_it).await?;

    let (grants, note) = match &item {
        Item::Task(task) => (&task.grants, format!("the task is {}", task.status)),
        Item::Schedule(Schedule { grants, when, next: Some(next), .. }) => {
            (grants, format!("{when} is next due at {} UTC", minute(*next)))
        }
        Item::Schedule(over) => (&over.grants, "the schedule has no runs left".into()),
    };
    for grant in choices.grants.difference(grants) {
        console.note(
            Tone::Warning,
            &format!("the task does not get {grant}, because the session's latest turn did not have that grant"),
        );
    }
    if console.is_json() {
        console.json(&item);
    } else {
        console.print(Tone::Plain, &id);
        console.note(Tone::Quiet, &format!("{note}; `keelwork serve` in {} runs it", workspace.display()));
    }
    Ok(())
}

/// The IANA name of this machine's time zone. A schedule stores a name, so that every server reads it alike.
fn local_zone() -> Result<String, Failure> {
    let zone = jiff::tz::TimeZone::system();
    let now = jiff::Timestamp::now();
    // A container often has no zone at all, or a nameless copy of UTC.
    let is_utc = zone.to_offset(now).is_zero() && zone.following(now).next().is_none();
    let name = zone.iana_name().or(is_utc.then_some("UTC"));
    let message = "this machine's time zone has no IANA name; give one with --zone, such as --zone Europe/Oslo";
    name.map(str::to_owned).ok_or_else(|| Failure::usage("input.invalid_schedule", message))
}

/// The schedules, then the tasks with the latest first.
async fn gather(store: &Store, tasks: &dyn Tasks, only: Option<SessionId>) -> Result<Vec<Item>, Failure> {
    let owner = Owner::new(OWNER)?;
    let parents = match &only {
        Some(id) => vec![store.session(id).await?.key().clone()],
        None => parents(store, &owner).await?,
    };
    let mut found = Vec::new();
    let mut list = ListSchedules::new(owner);
    let mut has_more = true;
    while has_more {
        let page = tasks.schedules(list.clone()).await?;
        list.after = page.items.last().map(|last| last.id.clone());
        has_more = page.has_more;
        found.extend(
            page.items.into_iter().filter(|it| only.as_ref().is_none_or(|id| *id == it.session)).map(Item::Schedule),
        );
    }
    let mut started = Vec::new();
    for parent in &parents {
        let mut list = ListTasks::new(parent);
        let mut has_more = true;
        while has_more {
            let page = match tasks.list(list.clone()).await {
                // A session that was just removed must not hide the others' tasks.
                Err(error) if error.code() == "session.not_found" => break,
                page => page?,
            };
            list.after = page.items.last().map(|last| last.id.clone());
            has_more = page.has_more;
            started.extend(page.items);
        }
    }
    started.sort_by_key(|task| std::cmp::Reverse(task.started_at));
    found.extend(started.into_iter().map(Item::Task));
    Ok(found)
}

/// The sessions that have children. Each task has a record that is one, even if its own session was removed.
async fn parents(store: &Store, owner: &Owner) -> Result<Vec<SessionKey>> {
    let mut ids = std::collections::BTreeSet::new();
    let mut list = List::new(owner.clone());
    let mut has_more = true;
    list.kind = Some(keelwork::log::SessionKind::Internal);
    while has_more {
        let page = store.agent().list(list.clone()).await?;
        list.after = page.items.last().map(Into::into);
        has_more = page.has_more;
        ids.extend(page.items.into_iter().filter_map(|head| head.header.parent));
    }
    Ok(ids.into_iter().map(|id| (owner.clone(), id).into()).collect())
}

async fn cancel(store: &Store, tasks: &dyn Tasks, id: &str, session: Option<SessionId>) -> Result<Item, Failure> {
    let mut named = gather(store, tasks, session).await?;
    named.retain(|item| matches!(item, Item::Schedule(Schedule { id: name, .. }) | Item::Task(Task { id: name, .. }) if name == id));
    match &named[..] {
        [] => {
            Err(Error::new("task.not_found", format!("there is no task or schedule {id:?}; see `keelwork tasks list`"))
                .into())
        }
        [Item::Task(task)] => Ok(Item::Task(tasks.cancel(&SessionKey::new(OWNER, &task.parent)?, id).await?)),
        [Item::Task(_), ..] => Err(Failure::usage(
            "input.invalid_id",
            format!("several sessions have a task {id:?}; name one with --session"),
        )),
        [Item::Schedule(_), ..] => Ok(Item::Schedule(tasks.unschedule(&Owner::new(OWNER)?, id).await?)),
    }
}

fn minute(at: Timestamp) -> String {
    format!("{:.16}", at.to_string()).replace('T', " ")
}

fn show(items: Vec<Item>, shell: &ShellLine, console: &mut Console) {
    if console.is_json() {
        return items.iter().for_each(|item| console.json(item));
    } else if items.is_empty() {
        return console.note(Tone::Plain, "There are no tasks or schedules. Add one with `keelwork tasks add`.");
    }
    let mut schedules = vec![["SCHEDULE", "WHEN", "NEXT (UTC)", "RUNS", "PROMPT"].map(String::from)];
    let mut tasks = vec![["TASK", "STATUS", "STARTED (UTC)", "RUNS IN SESSION", "PROMPT"].map(String::from)];
    let mut hints = Vec::new();
    for item in items {
        match item {
            Item::Schedule(it) => {
                let next = it.next.map_or("over".into(), minute);
                schedules.push([it.id, it.when.to_string(), next, it.runs.to_string(), shield::line(&it.prompt, 40)]);
            }
            Item::Task(it) => {
                if !it.approvals.is_empty() {
                    hints.push(format!(
                        "{} needs an approval; see `{}`",
                        it.id,
                        shell.command("sessions show", &it.session, None)
                    ));
                }
                tasks.push([
                    it.id,
                    it.status.to_string(),
                    minute(it.started_at),
                    it.session.to_string(),
                    shield::line(&it.prompt, 40),
                ]);
            }
        }
    }
    let tables: Vec<_> =
        [schedules, tasks].iter().filter(|rows| rows.len() > 1).map(|rows| table(rows).join("\n")).collect();
    console.print(Tone::Plain, &tables.join("\n\n"));
    hints.iter().for_each(|hint| console.note(Tone::Warning, hint));
}

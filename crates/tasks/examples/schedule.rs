//! One agent stores two schedules and stops. Another, on the same database, runs the one that comes due.
//!
//! Run it with `cargo run -p keelwork-tasks --example schedule`. It needs no key: the model is scripted.

use std::{path::Path, sync::Arc, time::Duration};

use keelwork::tasks::{NewSchedule, Tasks, TasksPlugin, When, Work};
use keelwork::{Agent, Result, Sqlite, Timestamp};
use keelwork_conformance::{ScriptedModel, Step};

async fn start(database: &Path, plugin: TasksPlugin) -> Result<(Agent, Arc<dyn Tasks>)> {
    let model = ScriptedModel::from_fn(|_| Step::text("Last night's backup is whole."));
    let agent = keelwork::standard().plugin(model).plugin(Sqlite::at(database)).plugin(plugin).build().await?;
    Ok((agent.clone(), agent.port().expect("the plugin provides it")))
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let database = folder.path().join("sessions.db");

    let (first, tasks) = start(&database, TasksPlugin::new().without_worker()).await?;
    let session = first.session("user-1", "backups").await?.key().clone();
    let weekdays = When::cron("30 6 * * MON-FRI", "Europe/Oslo")?;
    let soon = When::once(Timestamp::now() + Duration::from_secs(2));
    for (id, when) in [("weekdays", weekdays), ("soon", soon)] {
        let schedule =
            tasks.schedule(NewSchedule::new(&session, id, when, Work::new("Check the backup").quiet())).await?;
        println!("`{id}`, {}, is next due at {:?}", schedule.when, schedule.next.unwrap_or_default());
    }
    first.shutdown(Duration::ZERO).await?;

    let (second, tasks) = start(&database, TasksPlugin::new()).await?;
    let run = loop {
        match tasks.find_schedule(&session.owner, "soon").await?.last_run {
            Some(run) => break tasks.wait(&session, &run).await?,
            None => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    };
    println!("`{}` is {}: {}", run.id, run.status, run.reply);
    second.shutdown(Duration::from_secs(5)).await
}

//! A guided task that posts three parcels, on SQLite. The post office is a text file.
//!
//! ```sh
//! cargo run -p keelwork-guided --example parcels -- /tmp/parcels
//! ```
//!
//! Press Enter to pause it, or kill it at any moment, and run it again. No parcel is posted twice.

use std::{path::PathBuf, sync::Arc, time::Duration};

use keelwork_core::{Error, Grants, Key, Owner, Result, async_trait, serde_json::json};
use keelwork_guided::{
    ActError, Actuator, Authorization, AuthorizationRequest, Cleanup, Finding, GuidedStatus, GuidedTask, GuidedTasks,
    Observation, ObserveCall, OperationCall,
};
use keelwork_sqlite::SqliteLog;
use tokio::{fs, io::AsyncWriteExt, time::sleep};

const PARCELS: u64 = 3;

/// Keeps one line for each parcel that was posted.
struct PostOffice(PathBuf);

impl PostOffice {
    async fn register(&self) -> Result<String> {
        match fs::read_to_string(&self.0).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(|cause| Error::new("post.unreadable", format!("{}: {cause}", self.0.display()))),
        }
    }
}

fn line(call: &OperationCall) -> String {
    format!("{} {}", call.task.id, call.proposal.id)
}

#[async_trait]
impl Actuator for PostOffice {
    fn capabilities(&self) -> Grants {
        Grants::from(["post".into()])
    }

    async fn observe(&self, call: ObserveCall) -> Result<Observation> {
        let posted = self.register().await?.matches(&call.task.id.to_string()).count();
        Ok(Observation::new(call.task.observed + 1, json!(posted)))
    }

    async fn act(&self, call: OperationCall) -> Result<Finding, ActError> {
        println!("Queueing with parcel {}", call.proposal.arguments);
        let _ = call.cancellation.guard(sleep(Duration::from_secs(1))).await;
        call.ensure_current().await?;
        let mut register = fs::OpenOptions::new().create(true).append(true).open(&self.0).await?;
        register.write_all(format!("{}\n", line(&call)).as_bytes()).await?;
        register.sync_all().await?;
        println!("Posted it; waiting for the receipt");
        let _ = call.cancellation.guard(sleep(Duration::from_secs(1))).await;
        Ok(Finding::Succeeded(line(&call)))
    }

    async fn read_back(&self, call: OperationCall) -> Result<Finding> {
        let was_posted = self.register().await?.lines().any(|posted| posted == line(&call));
        Ok(if was_posted { Finding::Succeeded(line(&call)) } else { Finding::Failed("not in the register".into()) })
    }

    async fn clean_up(&self, cleanup: Cleanup) -> Result<()> {
        println!("Leaving the counter ({:?})", cleanup.reason);
        Ok(())
    }
}

/// Observes, plans and acts. In an agent, a model would do the planning.
async fn drive(tasks: &GuidedTasks, mut task: GuidedTask) -> Result<GuidedTask> {
    loop {
        task = tasks.observe(&task).await?;
        let posted = task.observation.as_ref().and_then(|seen| seen.content.as_u64()).unwrap_or(0);
        if posted >= PARCELS {
            return tasks.complete(&task).await;
        }
        task = tasks.act(&task, task.propose(Key::random(), "post", json!(posted + 1))).await?;
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).map_or_else(|| std::env::temp_dir().join("parcels"), PathBuf::from);
    let log = Arc::new(SqliteLog::open(folder.join("tasks.db")).await?);
    let policy = |_: &AuthorizationRequest| Some(Authorization::new(Key::random(), ["post"]));
    let tasks = GuidedTasks::builder(log, PostOffice(folder.join("register.txt")), policy).build()?;
    let owner = Owner::new("ada")?;

    if tasks.recover(&owner).await? {
        println!("The last process died, so its task is paused");
    }
    let task = match tasks.current(&owner).await? {
        None => tasks.create(&owner, "Post three parcels").await?,
        Some(mut task) => {
            if task.has_unknown_outcome() {
                task = tasks.reconcile(&task).await?;
                task.operation.iter().for_each(|it| println!("Read back the open operation: {:?}", it.status));
            }
            // Nothing resumes by itself. Here, running the program again is the person's word to go on.
            tasks.resume(&task).await?
        }
    };

    let (pressed, enter) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| std::io::stdin().lines().next().map(|_| pressed.send(())));
    let task = tokio::select! {
        done = drive(&tasks, task) => done?,
        Ok(()) = enter => tasks.pause(&owner).await?,
    };
    tasks.finish_cleanups(&owner).await?;
    match task.status {
        GuidedStatus::Completed => println!("Done: see {}", folder.join("register.txt").display()),
        _ => println!("Paused: run this again to go on"),
    }
    Ok(())
}

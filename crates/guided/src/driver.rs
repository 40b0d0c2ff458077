//! Running the host's driver, and stopping a task that it has failed.

use std::sync::Arc;

use keelwork_core::{BoxFuture, Error, Result, catch_panic};
use tracing::{Instrument, field::Empty};

use crate::{GuidedStatus, GuidedTask, GuidedTasks};

pub(crate) type Driver = Arc<dyn Fn(GuidedTasks, GuidedTask) -> BoxFuture<'static, Result<()>> + Send + Sync>;

impl GuidedTasks {
    pub(crate) fn start_driver(&self, task: &GuidedTask) {
        let Some(driver) = self.0.settings.driver.clone() else { return };
        let span = tracing::info_span!(
            parent: None,
            "task",
            keelwork.task.kind = "guided",
            keelwork.task.id = %task.id,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        span.follows_from(tracing::Span::current().id());
        let tasks = self.clone();
        let task = task.clone();
        tokio::spawn(async move {
            let drive = async { driver(tasks.clone(), task.clone()).await };
            let error = match catch_panic(drive.instrument(span.clone())).await {
                Some(Ok(())) => return,
                Some(Err(error)) => error,
                None => Error::panicked("task.unexpected", "the driver"),
            };
            span.record("error.type", error.code()).record("otel.status_code", "error");
            drop(span);
            tracing::info!(task = %task.id, %error, "a guided task's driver stopped");
            // A pause on a failing store would poison the runtime. Without its hold, the task is recovered later.
            if error.code().starts_with("store.") || tasks.pause_undriven(&task).await.is_err() {
                tasks.release(task.id, task.epoch + 1);
            }
        });
    }

    /// Pauses the task unless it is blocked, or has been stopped since it was as `began`.
    async fn pause_undriven(&self, began: &GuidedTask) -> Result<()> {
        loop {
            let task = self.get(began).await?;
            if task.epoch != began.epoch || task.status == GuidedStatus::Blocked {
                return Ok(());
            }
            match self.pause(&task).await {
                Err(error) if error.code() == "task.conflict" => {}
                paused => return paused.map(drop),
            }
        }
    }
}

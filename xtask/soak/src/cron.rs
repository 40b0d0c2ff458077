//! A schedule that runs every minute for as long as the soak does.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::api::{Api, pause};
use crate::{Result, event::text_of, job};

pub(crate) const SESSION: &str = "cron";
/// The schedule's id, and the reply of each run.
pub(crate) const KEY: &str = "job-cron";

const MINUTE: Duration = Duration::from_secs(60);

pub(crate) struct Cron {
    first: SystemTime,
}

impl Cron {
    pub(crate) async fn create(api: &Api) -> Result<Self> {
        let session = json!({"id": SESSION});
        let task = json!({"id": KEY, "prompt": job::prompt(KEY, &[])});
        let schedule = json!({"session": SESSION, "task": task, "cron": "* * * * *", "overlap": "allow"});
        while api.post("/sessions", &session).await.is_err() {
            pause().await;
        }
        loop {
            if let Ok(stored) = api.post("/schedules", &schedule).await {
                return Ok(Self { first: humantime::parse_rfc3339(text_of(&stored, "next"))? });
            }
            pause().await;
        }
    }

    /// The id of the task for each instant up to now.
    pub(crate) fn due(&self) -> Vec<String> {
        let now = SystemTime::now();
        let instants = (0..).map(|minutes| self.first + MINUTE * minutes).take_while(|instant| *instant <= now);
        instants.map(|instant| format!("{KEY}@{}", humantime::format_rfc3339_seconds(instant))).collect()
    }
}

/// The run `id` among `tasks`, if it has completed.
pub(crate) fn completed_run<'a>(tasks: &'a [Value], id: &str) -> Option<&'a Value> {
    tasks.iter().find(|task| task["id"] == id && task["status"] == "completed" && task["reply"] == KEY)
}

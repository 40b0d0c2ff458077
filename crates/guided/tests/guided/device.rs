//! An actuator that a test can watch and hold up, and a runtime on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keelwork_core::{CancelReason, Cancellation, Error, Grants, Key, Owner, Result, async_trait, log::SessionLog};
use keelwork_guided::*;
use keelwork_sessions::MemoryLog;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinHandle;

#[derive(Default)]
pub(crate) struct World {
    pub(crate) effects: Mutex<Vec<Key>>,
    pub(crate) cleanups: Mutex<Vec<CleanupReason>>,
    pub(crate) cleanup_fails: AtomicBool,
    pub(crate) cleanup_hangs: AtomicBool,
    pub(crate) cannot_tell: AtomicBool,
    pub(crate) signed_out: AtomicBool,
    /// Fires when a call has come to where it waits.
    pub(crate) reached: Cancellation,
    /// Lets that call go on.
    pub(crate) go: Cancellation,
    pub(crate) aborted: Cancellation,
    pub(crate) policy_waits: AtomicBool,
    pub(crate) read_back_waits: AtomicBool,
}

/// A proposal's arguments say how it behaves. It is its own policy too.
#[derive(Clone, Default)]
pub(crate) struct Device(pub(crate) Arc<World>);

impl std::ops::Deref for Device {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

pub(crate) fn fire(signal: &Cancellation) {
    signal.cancel(CancelReason::Requested);
}

impl Device {
    async fn wait(&self) {
        fire(&self.reached);
        self.go.cancelled().await;
    }

    pub(crate) fn on(&self, log: impl SessionLog) -> GuidedTasks {
        self.builder(log).build().unwrap()
    }

    pub(crate) fn builder(&self, log: impl SessionLog) -> GuidedBuilder {
        GuidedTasks::builder(Arc::new(log), self.clone(), self.clone()).allow_volatile()
    }

    /// Starts an action that behaves as `how`, and waits until it is held up.
    pub(crate) async fn begin(&self, tasks: &GuidedTasks, how: &str) -> JoinHandle<Result<GuidedTask>> {
        let task = observed(tasks).await;
        let tasks = tasks.clone();
        let proposal = plan(&task, "first", how);
        let acting = tokio::spawn(async move { tasks.act(&task, proposal).await });
        self.reached.cancelled().await;
        acting
    }
}

#[async_trait]
impl Actuator for Device {
    fn capabilities(&self) -> Grants {
        Grants::from(["click".into(), "type".into()])
    }

    async fn observe(&self, call: ObserveCall) -> Result<Observation> {
        Ok(Observation::new(call.task.observed + 1, json!("page")))
    }

    async fn act(&self, call: OperationCall) -> Result<Finding, ActError> {
        let how = call.proposal.arguments.as_str().unwrap();
        if how == "wait before" {
            self.wait().await;
        }
        call.ensure_current().await?;
        match how {
            "refuse" => return Err(ActError::NotDispatched),
            "fail" => return Ok(Finding::Failed("declined".into())),
            _ => self.effects.lock().push(call.proposal.id.clone()),
        }
        match how {
            "error" => Err(std::io::Error::other("the line went dead"))?,
            "panic" => panic!("the device broke"),
            "no evidence" => return Ok(Finding::Succeeded(String::new())),
            "wait after" => self.wait().await,
            "wait for abort" => {
                fire(&self.reached);
                call.cancellation.cancelled().await;
                fire(&self.aborted);
                self.go.cancelled().await;
            }
            _ => {}
        }
        Ok(Finding::Succeeded("receipt".into()))
    }

    async fn read_back(&self, call: OperationCall) -> Result<Finding> {
        if self.read_back_waits.load(SeqCst) {
            self.wait().await;
        }
        Ok(match self.effects.lock().contains(&call.proposal.id) {
            _ if self.cannot_tell.load(SeqCst) => Finding::Unknown,
            true => Finding::Succeeded("found".into()),
            false => Finding::Failed("absent".into()),
        })
    }

    async fn clean_up(&self, cleanup: Cleanup) -> Result<()> {
        if self.cleanup_hangs.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        if self.cleanup_fails.load(SeqCst) {
            return Err(Error::new("device.stuck", "the device is stuck"));
        }
        self.cleanups.lock().push(cleanup.reason);
        Ok(())
    }
}

#[async_trait]
impl GuidedPolicy for Device {
    async fn authorize(&self, _: AuthorizationRequest) -> Result<Option<Authorization>> {
        Ok(Some(Authorization::new(key("consent"), ["click", "pay"])))
    }

    async fn check_authorization(&self, _: &GuidedTask) -> Result<GuidedVerdict> {
        if self.policy_waits.load(SeqCst) {
            self.wait().await;
        }
        Ok(if self.signed_out.load(SeqCst) {
            GuidedVerdict::Refuse("Ada has signed out".into())
        } else {
            GuidedVerdict::Allow
        })
    }

    async fn check_evidence(&self, _: &GuidedTask, evidence: &Evidence) -> Result<()> {
        if evidence.content.is_string() { Ok(()) } else { Err(Error::new("host.bad_evidence", "give text")) }
    }
}

pub(crate) fn rig() -> (GuidedTasks, Device, MemoryLog) {
    let device = Device::default();
    let log = MemoryLog::new();
    (device.on(log.handle()), device, log)
}

pub(crate) fn ada() -> Owner {
    Owner::new("ada").unwrap()
}

pub(crate) fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

pub(crate) fn plan(task: &GuidedTask, id: &str, how: &str) -> Proposal {
    task.propose(key(id), "click", json!(how))
}

/// A new task of Ada's, ready for a proposal.
pub(crate) async fn observed(tasks: &GuidedTasks) -> GuidedTask {
    tasks.observe(&tasks.create(&ada(), "Book a table").await.unwrap()).await.unwrap()
}

/// A new task of Ada's, whose operation had its effect and is unknown.
pub(crate) async fn blocked(tasks: &GuidedTasks) -> GuidedTask {
    let task = observed(tasks).await;
    tasks.act(&task, plan(&task, "first", "error")).await.unwrap()
}

#[track_caller]
pub(crate) fn refused<T: std::fmt::Debug>(result: Result<T>, code: &str) {
    assert_eq!(result.unwrap_err().code(), code);
}

//! What a scenario is given: the parts of its agent at which it can be broken.

use std::any::TypeId;
use std::sync::{Arc, mpsc};
use std::{fmt, future::pending, time::Duration};

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest};
use keelwork_core::{Result, Timestamp, async_trait, log::SessionLog, tool::Tool};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::clock::Clocked;
use super::faulty::{FaultyLog, Outage};
use super::flow::around_steps;
use super::point::{Step, StepKind};
use super::run::{End, Run};
use super::{Fault, Monitor};
use crate::store::Intercepted;

/// How long a model or a tool takes, so that the writes which overlap it are commits of their own.
const WORK: Duration = Duration::from_millis(10);

/// One life of a scenario, from its start to its end or its crash. Clones are the same process.
///
/// It runs on one thread, in paused time. A crash stops that thread in mid-poll: none of its tasks, timers or
/// destructors runs before the run has been judged. Threads that the scenario starts itself are not stopped, and locks
/// that it holds are not released.
#[derive(Clone)]
pub struct Process(pub(super) Arc<Life>);

pub(super) struct Life {
    pub(super) run: Arc<Run>,
    pub(super) restarts: u8,
    /// The store, under the monitor and the run's clock.
    pub(super) log: Arc<dyn SessionLog>,
    /// Marked at each write.
    pub(super) written: watch::Sender<()>,
    pub(super) outage: Mutex<Option<Outage>>,
    born: (Timestamp, Instant),
    ended: mpsc::Sender<End>,
    released: Mutex<mpsc::Receiver<()>>,
}

impl Process {
    /// The store. Each call of it is a step.
    ///
    /// Its clock is the paused one, which starts at 2030-01-01T00:00:00Z, whatever the real store's says. If the real
    /// store can prove that a process is gone then so can this, and otherwise a dead holder's lease must expire.
    pub fn log(&self) -> Arc<dyn SessionLog> {
        Arc::new(FaultyLog(self.clone()))
    }

    /// `model`, with each request a step and its history checked.
    pub fn model(&self, model: impl Model) -> Arc<dyn Model> {
        Arc::new(SteppedModel { process: self.clone(), model: self.monitor().model(model) })
    }

    /// `tool`, with each call, and each step of a durable tool, a step and checked against the journal. After a restart it has its
    /// [new name](super::Explorer::rename), if it was given one.
    pub fn tool(&self, tool: Tool) -> Tool {
        let tool = if self.is_restart() { self.0.run.renames.rename_tool(tool) } else { tool };
        let process = self.clone();
        self.monitor().tool(tool).around(move |tool, arguments, context| {
            let process = process.clone();
            async move {
                let what = format!("the tool `{}`", tool.definition().name());
                let stepping = process.clone();
                let context = around_steps(context, move |step| {
                    let process = stepping.clone();
                    Box::pin(async move { process.act(format!("the step `{}`", step.name), step.work).await })
                });
                let result = process.act(what, async { tool.invoke(&arguments, context).await }).await;
                sleep(WORK).await;
                result
            }
        })
    }

    /// Makes `work` a step, with a crash on each side: for one of several effects in a tool, or one outside any tool.
    pub async fn effect<T>(&self, name: &str, work: impl Future<Output = T>) -> T {
        self.act(format!("the effect `{name}`"), work).await
    }

    /// The run's one `W`, which outlives crashes: a stand-in for the bank, the mail server or whatever tools act on.
    pub fn world<W: Default + Send + Sync + 'static>(&self) -> Arc<W> {
        let world = self.0.run.worlds.lock().entry(TypeId::of::<W>()).or_insert_with(|| Arc::new(W::default())).clone();
        world.downcast().expect("a world is kept under its own type")
    }

    /// Does `work` on a runtime in real time, while the process and its clock stand still. Use it for sockets: paused
    /// time would skip to their timeouts. `work` must not wait for anything in the process.
    ///
    /// # Panics
    ///
    /// If `work` does.
    pub fn outside<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, answer) = mpsc::channel();
        self.0.run.outside.spawn(async move { sender.send(work.await) });
        answer.recv().expect("the work outside the process does not panic")
    }

    /// What checks this run. Tell it what the scenario's callers were told, and it checks that too.
    pub fn monitor(&self) -> &Monitor {
        &self.0.run.monitor
    }

    /// Whether an earlier process has crashed or failed in this run.
    pub fn is_restart(&self) -> bool {
        self.0.restarts > 0
    }

    pub(super) fn new(run: Arc<Run>, restarts: u8, ended: mpsc::Sender<End>, released: mpsc::Receiver<()>) -> Self {
        let clocked = Intercepted::new(run.store.clone(), Clocked { clock: run.clock.clone() });
        let log = run.monitor.log(clocked.without_presence());
        let (born, released) = ((run.clock.now(), Instant::now()), Mutex::new(released));
        let (written, outage) = Default::default();
        Self(Arc::new(Life { run, restarts, log, written, outage, born, ended, released }))
    }

    /// Brings the run's clock up to this process's.
    pub(super) fn tick(&self) {
        self.0.run.clock.set(self.0.born.0 + self.0.born.1.elapsed());
    }

    /// Counts a step, and returns the fault that is planned for it. A crash before it does not return.
    pub(super) async fn step(&self, kind: StepKind, what: String) -> Option<Fault> {
        let run = &self.0.run;
        if run.over.is_cancelled() {
            return pending().await;
        }
        let fault = {
            let mut steps = run.steps.lock();
            if self.is_restart() || run.point.as_ref().is_some_and(|point| steps.len() >= point.number) {
                return None;
            }
            steps.push(Step { kind, what });
            run.point.as_ref().filter(|point| point.number == steps.len())?.fault()
        };
        if fault == Fault::CrashBefore { self.crash().await } else { Some(fault) }
    }

    pub(super) async fn crash<T>(&self) -> T {
        self.end(End::Crashed);
        pending().await
    }

    /// Blocks the process's thread until the run has been judged.
    pub(super) fn end(&self, end: End) {
        self.tick();
        // Either fails only when the run is over, which is what is waited for.
        let _ = self.0.ended.send(end);
        let _ = self.0.released.lock().recv();
    }

    async fn act<T>(&self, what: String, work: impl Future<Output = T>) -> T {
        let fault = self.step(StepKind::Effect, what).await;
        let done = work.await;
        if fault == Some(Fault::CrashAfter) { self.crash().await } else { done }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("is_restart", &self.is_restart()).finish_non_exhaustive()
    }
}

struct SteppedModel {
    process: Process,
    model: Arc<dyn Model>,
}

#[async_trait]
impl Model for SteppedModel {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let what = format!("the model's reply to message {}", request.messages.len());
        let reply = async {
            let reply = self.model.generate(request, observer).await;
            sleep(WORK).await;
            reply
        };
        let reply = self.process.act(what, reply).await?;
        Ok(if self.process.is_restart() { self.process.0.run.renames.rename_calls(reply) } else { reply })
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.model.profile(choice)
    }
}

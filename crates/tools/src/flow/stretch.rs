//! One run of a durable tool's function, and how it is interrupted.

use std::collections::HashSet;
use std::{sync::Arc, time::Duration};

use keelwork_core::event::EventBody;
use keelwork_core::message::ToolCall;
use keelwork_core::state::{OpenCall, SessionState};
use keelwork_core::tool::{Effect, FlowJournal, StepSpec, Tool, ToolContext, ToolError, ToolOutput, WaitSpec};
use keelwork_core::turn::Turn;
use keelwork_core::{CancelReason, Error, Key, Result, async_trait};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::gate::{Secrets, TurnGate};

/// The most steps and waits of one call.
const MAX_NAMES: usize = 1000;
const DROPPED: &str = "the tool dropped it before it had finished";

/// Why a function's future is dropped before it returns.
pub(super) enum Interruption {
    /// The call has an open wait.
    Waits,
    /// The function is to run from the top after this pause.
    Again(Duration),
    /// The turn's signal fired.
    Stopped(CancelReason),
    /// The journal could not be written.
    Failed(Error),
}

/// Why a step or a wait gives no value.
pub(super) enum Halt {
    /// The function is given this error.
    Error(ToolError),
    Interrupt(Interruption),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Interrupt(Interruption::Failed(error))
    }
}

impl From<Interruption> for Halt {
    fn from(interruption: Interruption) -> Self {
        Self::Interrupt(interruption)
    }
}

impl Halt {
    pub(super) fn failed(message: String) -> Self {
        Self::Error(ToolError::failed(message))
    }
}

pub(super) struct Stretch {
    pub(super) turn: Turn,
    pub(super) call: ToolCall,
    pub(super) tool: Tool,
    pub(super) arguments: Arc<Value>,
    pub(super) context: ToolContext,
    pub(super) secrets: Secrets,
    pub(super) limits: Limits,
    pub(super) progress: Mutex<Progress>,
    interrupted: Notify,
}

/// The gate's options, as they apply to this tool.
pub(super) struct Limits {
    pub(super) timeout: Duration,
    pub(super) wait: Duration,
    pub(super) approval: Duration,
    pub(super) step_attempts: u32,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The names of the steps and waits that this run has come to.
    pub(super) reached: HashSet<String>,
    /// The step whose closure has begun and not returned.
    pub(super) running: Option<(Arc<str>, Effect)>,
    interruption: Option<Interruption>,
    /// A function that gave its `Flow` to another task can do nothing more with it.
    pub(super) is_closed: bool,
}

impl Stretch {
    pub(super) fn new(
        gate: &TurnGate<'_>,
        open: &OpenCall,
        tool: &Tool,
        arguments: &Arc<Value>,
        context: ToolContext,
    ) -> Self {
        let options = &gate.gate.options;
        let limits = Limits {
            timeout: gate.gate.timeout_of(tool),
            wait: Duration::from_secs(options.wait_seconds.into()),
            approval: gate.gate.approval_time_of(tool),
            step_attempts: options.step_attempts,
        };
        Self {
            turn: gate.turn.clone(),
            call: open.call.clone(),
            tool: tool.clone(),
            arguments: arguments.clone(),
            context,
            secrets: gate.secrets().clone(),
            limits,
            progress: Mutex::default(),
            interrupted: Notify::new(),
        }
    }

    /// Reads the call as it stands now.
    pub(super) fn with_call<T>(&self, read: impl FnOnce(&SessionState, &OpenCall) -> T) -> Result<T> {
        let found = self.turn.with_state(|state| Some(read(state, state.unfinished_call(&self.call.id)?)));
        found.ok_or_else(|| Error::new("turn.ended", format!("the call {} has already ended", self.call.id)))
    }

    /// Appends events that leave the call with an open wait.
    pub(super) fn suspend(&self, events: Vec<EventBody>) -> Interruption {
        self.turn.append_all(events).map_or_else(Interruption::Failed, |()| Interruption::Waits)
    }

    pub(super) fn is_in_once_step(&self) -> bool {
        matches!(self.progress.lock().running, Some((_, Effect::Once)))
    }

    /// Waits until a step or a wait interrupts the function.
    pub(super) async fn interruption(&self) -> Interruption {
        loop {
            if let Some(interruption) = self.progress.lock().interruption.take() {
                return interruption;
            }
            self.interrupted.notified().await;
        }
    }

    /// Ends the run. If the function panicked, timed out or returned while a step was under way, that step comes first.
    pub(super) fn close(
        &self,
        ended: Result<Result<ToolOutput, ToolError>, Interruption>,
    ) -> Result<Result<ToolOutput, ToolError>, Interruption> {
        let (running, interruption) = {
            let mut progress = self.progress.lock();
            progress.is_closed = true;
            (progress.running.take(), progress.interruption.take())
        };
        // A function that raced a wait against something else cannot leave that wait behind.
        if let Some(interruption) = interruption {
            return Err(interruption);
        }
        let finished = ended?;
        match (&finished, running) {
            (_, None) | (Ok(_), Some((_, Effect::ReadOnly))) => Ok(finished),
            (Ok(_), Some((step, effect))) => Err(self.fail_step(&step, effect, DROPPED)),
            (Err(error), Some((step, effect))) => Err(self.fail_step(&step, effect, error.message())),
        }
    }

    /// What precedes every step and wait.
    fn reach(&self, name: &str) -> Result<(), Halt> {
        let dropped = self.progress.lock().running.take();
        if let Some((step, effect)) = dropped.filter(|(_, effect)| *effect != Effect::ReadOnly) {
            return Err(self.fail_step(&step, effect, DROPPED).into());
        }
        if let Some(reason) = self.turn.info().cancellation.reason() {
            return Err(Interruption::Stopped(reason).into());
        }
        if self.context.cancellation().is_cancelled() {
            // A step outlasted the timeout and still ended. What follows it gets a stretch of its own.
            return Err(Interruption::Again(Duration::ZERO).into());
        }
        Key::new(name)
            .map_err(|_| Halt::failed(format!("the name {name:.64?} is not 1 to 256 bytes of plain text")))?;
        let mut progress = self.progress.lock();
        if progress.reached.len() >= MAX_NAMES {
            return Err(Halt::failed(format!("a call can have at most {MAX_NAMES} steps and waits")));
        }
        if !progress.reached.insert(name.to_owned()) {
            return Err(Halt::failed(format!("the name `{name}` is used twice; give each step and wait its own")));
        }
        Ok(())
    }

    /// Gives the function its answer, or never returns.
    async fn answer<T>(&self, work: impl Future<Output = Result<T, Halt>>) -> Result<T, ToolError> {
        let is_over = {
            let progress = self.progress.lock();
            progress.is_closed || progress.interruption.is_some()
        };
        if !is_over {
            match work.await {
                Ok(value) => return Ok(value),
                Err(Halt::Error(error)) => return Err(error),
                Err(Halt::Interrupt(interruption)) => {
                    self.progress.lock().interruption = Some(interruption);
                    self.interrupted.notify_one();
                }
            }
        }
        std::future::pending().await
    }
}

#[async_trait]
impl FlowJournal for Stretch {
    async fn step(&self, step: StepSpec<'_>) -> Result<Arc<Value>, ToolError> {
        self.answer(async {
            self.reach(&step.name)?;
            self.take_step(step).await
        })
        .await
    }

    async fn wait(&self, wait: WaitSpec) -> Result<Option<Arc<Value>>, ToolError> {
        self.answer(async {
            self.reach(&wait.name)?;
            self.take_wait(wait).await
        })
        .await
    }
}

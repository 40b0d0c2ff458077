//! What a `Flow` asks of the registry that runs its call.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::Value;

use crate::BoxFuture;
use crate::event::{Settlement, WaitKind};
use crate::tool::{Effect, ToolError};

/// Keeps the steps and waits of one run of a durable tool's function. A [`ToolRegistry`](crate::tool::ToolRegistry)
/// gives one to each [context](crate::tool::ToolContext::with_flow_journal) of such a tool.
///
/// # What an implementer promises
///
/// - A finished step or wait gives what was stored, also on the run that stored it.
/// - A step with effects runs only after its start is committed, and a `once` step runs at most once.
/// - Where the call must wait, the method never returns, and the registry drops the function's future.
#[async_trait]
pub trait FlowJournal: Send + Sync + 'static {
    /// The step's value or failure, having run it if it needs to be run.
    async fn step(&self, step: StepSpec<'_>) -> Result<Arc<Value>, ToolError>;

    /// The wait's answer, or `None` if its time passed.
    async fn wait(&self, wait: WaitSpec) -> Result<Option<Arc<Value>>, ToolError>;
}

/// A tool's own code, which is given the step's key.
pub type StepAction<'a, T> = Box<dyn FnOnce(String) -> BoxFuture<'a, Result<T, ToolError>> + Send + 'a>;

/// A step, as a tool's function describes it.
#[non_exhaustive]
pub struct StepSpec<'a> {
    /// Its name.
    pub name: String,
    /// The names that it had in earlier deploys.
    pub former_names: Vec<String>,
    /// What running it again would do.
    pub effect: Effect,
    /// Makes the schema that a settlement's value must fit.
    pub schema: fn() -> Value,
    /// Does it.
    pub run: StepAction<'a, Value>,
    /// Looks for evidence of whether it happened.
    pub reconcile: Option<StepAction<'a, Option<Settlement>>>,
}

impl fmt::Debug for StepSpec<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepSpec").field("name", &self.name).field("effect", &self.effect).finish_non_exhaustive()
    }
}

/// A wait, as a tool's function describes it.
#[derive(Debug)]
#[non_exhaustive]
pub struct WaitSpec {
    /// Its name.
    pub name: String,
    /// What it waits for.
    pub kind: WaitKind,
    /// Makes the schema that its answer must fit.
    pub schema: fn() -> Value,
    /// How long it may last, in place of the registry's limit.
    pub within: Option<Duration>,
}

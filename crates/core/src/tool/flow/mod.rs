//! What a durable tool is written with: named steps and waits.

mod port;
mod step;
mod value;
mod wait;

use std::{fmt, sync::Arc, time::Duration};

pub use port::{FlowJournal, StepAction, StepSpec, WaitSpec};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub use step::Step;
pub use wait::Waiting;

use super::{Effect, ToolContext, ToolError};
use crate::event::WaitKind;

/// The steps and waits of one call of a [durable](super::Tool::durable) tool.
///
/// The tool's function runs again from the top whenever its call continues: after a wait, a crash or a deploy. A step
/// or a wait that has finished then returns what it stored. So there is one rule: **effects happen in steps.**
///
/// Steps and waits are found by name and never by order, so a deploy may add, remove or reorder them. Each name is
/// used once in a run. To wait, the function's future is dropped, so nothing after an unfinished wait ever runs.
///
/// A call may have 1,000 steps and waits, and a step's value 256 KiB of JSON. A stored value that no longer fits its
/// type is an error, and runs nothing. A call that ends in an error after a `once` step that happened is unknown, and
/// its result lists its steps. Only a settlement's wait never expires.
///
/// A pending call continues with the authority that it began with, and passes roles and policy again. The model's reply
/// to its late result runs with the lowest role and the common grants of the turns since, on what is left of the first
/// turn's caps. Removing or pruning a session with a waiting or pending call needs force.
pub struct Flow {
    journal: Arc<dyn FlowJournal>,
    context: ToolContext,
}

impl Flow {
    pub(super) fn of(context: ToolContext) -> Result<Self, ToolError> {
        let missing = || ToolError::failed("this tool is durable, and the registry that runs it keeps no steps");
        Ok(Self { journal: context.flow_journal().ok_or_else(missing)?, context })
    }

    /// The call's session, principal and the like.
    pub fn context(&self) -> &ToolContext {
        &self.context
    }

    /// A step that changes nothing, such as a look-up, the time or a random number. Its value is stored.
    ///
    /// An error other than [`ToolError::failed`] is retried with back-off, up to `tools.step_attempts` times.
    pub fn read<'a, T, F>(
        &'a mut self,
        name: impl fmt::Display,
        run: impl FnOnce(String) -> F + Send + 'a,
    ) -> Step<'a, T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, ToolError>> + Send + 'a,
    {
        Step::new(&*self.journal, name.to_string(), Effect::ReadOnly, run)
    }

    /// A step that is harmless to repeat with the key that it is given. It is run again after a crash, and retried as a
    /// [`read`](Self::read) is.
    pub fn idempotent<'a, T, F>(
        &'a mut self,
        name: impl fmt::Display,
        run: impl FnOnce(String) -> F + Send + 'a,
    ) -> Step<'a, T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, ToolError>> + Send + 'a,
    {
        Step::new(&*self.journal, name.to_string(), Effect::Idempotent, run)
    }

    /// A step that never runs twice.
    ///
    /// If it is cut off, is dropped, or fails with anything but [`ToolError::failed`], nobody knows whether it happened.
    /// Its [`reconcile`](Step::reconcile) may find out. Otherwise the call waits until a person settles it, with a value
    /// that fits the schema of `T`.
    pub fn once<'a, T, F>(
        &'a mut self,
        name: impl fmt::Display,
        run: impl FnOnce(String) -> F + Send + 'a,
    ) -> Step<'a, T>
    where
        T: Serialize + DeserializeOwned + JsonSchema,
        F: Future<Output = Result<T, ToolError>> + Send + 'a,
    {
        Step::new(&*self.journal, name.to_string(), Effect::Once, run).with_schema(value::schema::<T>)
    }

    /// Waits until `duration` after the call first came here.
    ///
    /// # Errors
    ///
    /// One that [is cancelled](ToolError::is_cancelled), if someone cancels the call meanwhile.
    pub fn sleep(
        &mut self,
        name: impl fmt::Display,
        duration: Duration,
    ) -> impl Future<Output = Result<(), ToolError>> + Send + '_ {
        let timer = Waiting::<Value>::new(&*self.journal, name.to_string(), WaitKind::Timer).within(duration);
        async { timer.await.map(drop) }
    }

    /// Waits for the host to send the signal `name`, as it would on a webhook. One that came earlier counts.
    ///
    /// A name serves one wait in a session, so make it from an id. The payload is untrusted content, unless the wait
    /// says that it is [`trusted`](Waiting::trusted).
    pub fn signal<T: DeserializeOwned + JsonSchema>(&mut self, name: impl fmt::Display) -> Waiting<'_, T> {
        Waiting::new(&*self.journal, name.to_string(), WaitKind::Signal { trusted: false })
    }

    /// Asks whoever began the turn a question, and waits for an answer that is a `T`.
    pub fn ask<T: DeserializeOwned + JsonSchema>(
        &mut self,
        name: impl fmt::Display,
        question: impl Into<String>,
    ) -> Waiting<'_, T> {
        let kind = WaitKind::Question { question: question.into(), options: Vec::new(), url: None };
        Waiting::new(&*self.journal, name.to_string(), kind)
    }

    /// Hands the call to the caller's program, and waits for its result.
    pub(super) fn client(&mut self, arguments: Value) -> Waiting<'_, Value> {
        Waiting::new(&*self.journal, "client".into(), WaitKind::Client { arguments: Arc::new(arguments) })
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flow").field("context", &self.context).finish_non_exhaustive()
    }
}

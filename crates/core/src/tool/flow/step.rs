//! A step that is described and not yet taken.

use std::{fmt, marker::PhantomData};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{FlowJournal, StepSpec, value};
use crate::tool::{Effect, ToolError};
use crate::{BoxFuture, event::Settlement};

/// A step of a [`Flow`](super::Flow). Await it for its value.
#[must_use = "a step does nothing until it is awaited"]
pub struct Step<'a, T> {
    journal: &'a dyn FlowJournal,
    spec: StepSpec<'a>,
    value: PhantomData<fn() -> T>,
}

impl<'a, T: Serialize> Step<'a, T> {
    pub(super) fn new<F>(
        journal: &'a dyn FlowJournal,
        name: String,
        effect: Effect,
        run: impl FnOnce(String) -> F + Send + 'a,
    ) -> Self
    where
        F: Future<Output = Result<T, ToolError>> + Send + 'a,
    {
        let run = Box::new(|key| {
            let running = run(key);
            Box::pin(async { Ok(serde_json::to_value(running.await?)?) }) as BoxFuture<'a, _>
        });
        let spec = StepSpec { name, former_names: Vec::new(), effect, schema: || true.into(), run, reconcile: None };
        Self { journal, spec, value: PhantomData }
    }

    pub(super) fn with_schema(mut self, schema: fn() -> Value) -> Self {
        self.spec.schema = schema;
        self
    }

    /// Says that an earlier deploy called it `name`, so that a call which took that step does not take this one.
    pub fn formerly(mut self, name: impl fmt::Display) -> Self {
        self.spec.former_names.push(name.to_string());
        self
    }

    /// Gives a [`once`](super::Flow::once) step a way to find out whether it happened, from the key that it was given.
    ///
    /// `look_up` must only read evidence. It returns `None` if that proves nothing, and gives a step that happened its
    /// [value](Settlement::with_value).
    pub fn reconcile<F>(mut self, look_up: impl FnOnce(String) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<Option<Settlement>, ToolError>> + Send + 'a,
    {
        self.spec.reconcile = Some(Box::new(|key| Box::pin(look_up(key))));
        self
    }
}

impl<'a, T: DeserializeOwned> IntoFuture for Step<'a, T> {
    type Output = Result<T, ToolError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { journal, spec, .. } = self;
        let name = spec.name.clone();
        Box::pin(async move { value::read(&name, &*journal.step(spec).await?) })
    }
}

impl<T> fmt::Debug for Step<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

//! A wait that is described and not yet begun.

use std::{fmt, marker::PhantomData, time::Duration};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{FlowJournal, WaitSpec, value};
use crate::{BoxFuture, event::WaitKind, tool::ToolError};

/// A wait of a [`Flow`](super::Flow). Await it for its answer, which is `None` if its time passed.
///
/// If someone cancels the call meanwhile, it gives an error that [is cancelled](ToolError::is_cancelled).
#[must_use = "nothing waits until this is awaited"]
pub struct Waiting<'a, T> {
    journal: &'a dyn FlowJournal,
    spec: WaitSpec,
    answer: PhantomData<fn() -> T>,
}

impl<'a, T: JsonSchema> Waiting<'a, T> {
    pub(super) fn new(journal: &'a dyn FlowJournal, name: String, kind: WaitKind) -> Self {
        Self { journal, spec: WaitSpec { name, kind, schema: value::schema::<T>, within: None }, answer: PhantomData }
    }

    /// Sets how long it may last, in place of `tools.wait_seconds`. The deadline is stored when the wait begins.
    pub fn within(mut self, duration: Duration) -> Self {
        self.spec.within = Some(duration);
        self
    }

    /// Says that a signal's payload holds no stranger's words, so it does not make the call's result untrusted.
    pub fn trusted(mut self) -> Self {
        if let WaitKind::Signal { trusted } = &mut self.spec.kind {
            *trusted = true;
        }
        self
    }
}

impl Waiting<'_, String> {
    /// Lets a question be answered only with one of `choices`. If there are none, any text will do.
    pub fn options(mut self, choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        if let WaitKind::Question { options, .. } = &mut self.spec.kind {
            *options = choices.into_iter().map(Into::into).collect();
        }
        self
    }
}

impl<'a, T: DeserializeOwned> IntoFuture for Waiting<'a, T> {
    type Output = Result<Option<T>, ToolError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { journal, spec, .. } = self;
        let name = spec.name.clone();
        Box::pin(async move { journal.wait(spec).await?.map(|answer| value::read(&name, &answer)).transpose() })
    }
}

impl<T> fmt::Debug for Waiting<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

//! The port that decides what of the journal a request holds.

use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Model, ModelRequest, ModelSettings};
use crate::{Result, budget::Meter, message::Parts, turn::Turn};

/// Fits a session into a model's context. `keelwork-conformance` checks each promise made here.
///
/// # What an implementer promises
///
/// - The request is within its budget, and a provider accepts it: a call and its result are never separated.
/// - The turn's own request survives, and so do pinned exchanges while they fit.
/// - Whatever it leaves out or rewrites is first appended to the turn, so a reopened session gives the same request.
/// - Until it appends again, each request begins with the same [`Message`](crate::message::Message) values as the last.
/// - What was fenced as data stays fenced.
/// - It reaches a model only through the meter.
#[async_trait]
pub trait Memory: Send + Sync + 'static {
    /// Gives `request`, which has its prompt, tools and settings, its messages. It may add a line to the
    /// prompt, and withdraw its own tools or those of loaded skills.
    ///
    /// It is `model.context_overflow` if they cannot be made to fit, or after an overflow cannot be made smaller.
    async fn fit(&self, fit: Fit<'_>, request: &mut ModelRequest) -> Result<PromptSize>;

    /// Refuses a new `message` that no request to `model` could hold. It is asked before anything is stored.
    fn admit(&self, message: &Parts, model: &dyn Model, settings: &ModelSettings) -> Result<()> {
        let _ = (message, model, settings);
        Ok(())
    }

    /// The model that it wants as [`Fit::summary_model`], if that is not the loop's.
    fn summary_model(&self) -> Option<&Arc<dyn Model>> {
        None
    }
}

crate::port!(dyn Memory, "memory");

/// The step that a request is for.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Fit<'a> {
    /// The turn, which has no open call.
    pub turn: &'a Turn,
    /// The turn's model.
    pub model: &'a dyn Model,
    /// The model for summaries: the turn's own if it was given one, else the memory's, else `model`.
    pub summary_model: &'a dyn Model,
    /// The turn's meter.
    pub meter: &'a dyn Meter,
    /// The provider has just refused this step's request as too large.
    pub overflowed: bool,
}

impl<'a> Fit<'a> {
    /// A first try at a step of `turn`.
    pub fn new(turn: &'a Turn, model: &'a dyn Model, meter: &'a dyn Meter) -> Self {
        Self { turn, model, summary_model: model, meter, overflowed: false }
    }
}

impl std::fmt::Debug for Fit<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fit").field("turn", self.turn).field("overflowed", &self.overflowed).finish_non_exhaustive()
    }
}

/// The tokens of a prompt that no provider has counted yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PromptSize {
    /// The best guess.
    pub estimate: u64,
    /// The worst case, for which money is set aside.
    pub most: u64,
}

impl PromptSize {
    /// A size of about `estimate`, and of no more than `most`.
    pub fn new(estimate: u64, most: u64) -> Self {
        Self { estimate, most: most.max(estimate) }
    }
}

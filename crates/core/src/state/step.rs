//! Where the steps of a durable tool's call stand.

use std::sync::Arc;

use crate::event::StepOutcome;
use crate::tool::Effect;

/// A step that a call has reached.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowStep {
    /// The name under which it is stored.
    pub name: Arc<str>,
    /// The effect that it declared.
    pub effect: Effect,
    /// How its latest attempt ended. `None` while it runs, or if it was cut off.
    pub outcome: Option<StepOutcome>,
    /// How many attempts have failed and were to be repeated.
    pub retries: u32,
}

impl FlowStep {
    pub(super) fn new(name: Arc<str>, effect: Effect) -> Self {
        Self { name, effect, outcome: None, retries: 0 }
    }

    pub(super) fn finish(&mut self, outcome: StepOutcome) {
        self.retries += u32::from(matches!(outcome, StepOutcome::Retry { .. }));
        self.outcome = Some(outcome);
    }

    /// Whether its effect has happened, or may have.
    pub fn may_have_acted(&self) -> bool {
        self.is_unknown() || (self.effect != Effect::ReadOnly && matches!(self.outcome, Some(StepOutcome::Done { .. })))
    }

    /// Whether it has effects, and nobody knows whether they happened.
    pub fn is_unknown(&self) -> bool {
        let is_in_doubt = match self.outcome {
            None | Some(StepOutcome::Unknown { .. } | StepOutcome::Retry { .. }) => true,
            Some(StepOutcome::NotRun) => self.retries > 0,
            Some(StepOutcome::Done { .. } | StepOutcome::Failed { .. }) => false,
        };
        is_in_doubt && self.effect != Effect::ReadOnly
    }

    /// Such as "`reserve` happened", for the model and for an operator.
    pub(super) fn describe(&self) -> String {
        let verdict = match (self.is_unknown(), self.may_have_acted()) {
            (true, _) => "may have happened",
            (false, true) => "happened",
            (false, false) => "did not happen",
        };
        format!("`{}` {verdict}", self.name)
    }
}

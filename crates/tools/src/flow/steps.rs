//! Taking a step: giving what it stored, running it, retrying it, or finding out whether it happened.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, FlowStepFinished, FlowStepStarted, Settlement, StepOutcome, WaitKind};
use keelwork_core::guardrail::Subject;
use keelwork_core::state::FlowStep;
use keelwork_core::tool::{Effect, StepAction, StepSpec, ToolError};
use keelwork_core::{Digest, Result, catch_panic};
use keelwork_support::redaction::{cut, redact_json};
use keelwork_support::{guardrail::Guardrails, schema::Validator};
use serde_json::Value;

use super::stretch::{Halt, Interruption, Stretch};
use crate::{guarded, output};

/// The most bytes of JSON in a step's value.
const MAX_VALUE_BYTES: usize = 256 << 10;
/// The most bytes of a step's error that are kept.
const MAX_MESSAGE_BYTES: usize = 4 << 10;
/// The pauses before a step's first retries, which are not worth a wait. Later ones double from a second.
const SHORT_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

impl Stretch {
    pub(super) async fn take_step(&self, spec: StepSpec<'_>) -> Result<Arc<Value>, Halt> {
        let StepSpec { name, former_names, effect, schema, run, reconcile, .. } = spec;
        self.check_effect(&name, effect)?;
        let stored = self.with_call(|_, call| {
            let mut names = std::iter::once(&name).chain(&former_names);
            names.find_map(|name| call.steps.iter().find(|step| *step.name == **name)).cloned()
        })?;
        self.progress.lock().reached.extend(former_names);
        let Some(step) = stored else {
            if effect == Effect::Once {
                self.check_for_rename(&name)?;
            }
            return self.run_step(name.into(), effect, run).await;
        };
        if step.is_unknown() && (step.effect == Effect::Once || effect == Effect::Once) {
            return self.settle_step(&step, schema(), reconcile).await;
        }
        match &step.outcome {
            Some(StepOutcome::Done { value }) => Ok(value.clone()),
            Some(StepOutcome::Failed { message }) => Err(Halt::failed(message.clone())),
            Some(StepOutcome::Unknown { message }) => Err(Halt::Error(ToolError::unknown(message))),
            Some(StepOutcome::Retry { .. } | StepOutcome::NotRun) | None => {
                self.answer_of(&step.name, |kind| matches!(kind, WaitKind::Retry { .. }))?;
                self.run_step(step.name, effect, run).await
            }
        }
    }

    /// The gate's rules go by the tool's effect, so no step may have a greater one.
    fn check_effect(&self, name: &str, effect: Effect) -> Result<(), Halt> {
        let marked = match (self.tool.rules().effect, effect) {
            (Effect::ReadOnly, Effect::Idempotent | Effect::Once) => "read_only",
            (Effect::Idempotent, Effect::Once) => "idempotent",
            (Effect::Once, _) | (Effect::Idempotent, Effect::Idempotent) | (_, Effect::ReadOnly) => return Ok(()),
        };
        Err(Halt::failed(format!("the step `{name}` has a greater effect than its tool, which is `{marked}`")))
    }

    /// A new once-only step may be a stored one under another name, unless this run has come to all of those.
    fn check_for_rename(&self, name: &str) -> Result<(), Halt> {
        let unreached = self.with_call(|_, call| {
            let progress = self.progress.lock();
            let mut acted = call.steps.iter().filter(|step| step.effect == Effect::Once && step.may_have_acted());
            acted.find(|step| !progress.reached.contains(&*step.name)).map(|step| step.name.clone())
        })?;
        let Some(earlier) = unreached else { return Ok(()) };
        let reason = format!(
            "the call {} took the once-only step `{earlier}` under an earlier deploy, and `{name}` may be that step \
             under a new name, so it may repeat an effect",
            self.call.id
        );
        self.approval_of_step(name, reason)
    }

    async fn run_step(&self, name: Arc<str>, effect: Effect, run: StepAction<'_, Value>) -> Result<Arc<Value>, Halt> {
        if effect != Effect::ReadOnly {
            let was_in_doubt =
                self.with_call(|_, call| call.steps.iter().any(|it| it.name == name && it.is_unknown()))?;
            // From here on the journal says that it may have run, even if this future is dropped.
            self.progress.lock().running = Some((name.clone(), effect));
            self.turn.append(EventBody::FlowStepStarted(FlowStepStarted::new(
                self.call.id.clone(),
                name.clone(),
                effect,
            )))?;
            self.turn.flush().await?;
            if let Some(reason) = self.turn.info().cancellation.reason() {
                if !was_in_doubt {
                    self.turn.append(self.finished(&name, StepOutcome::NotRun))?;
                }
                return Err(Interruption::Stopped(reason).into());
            }
        }
        self.progress.lock().running = Some((name.clone(), effect));
        let ran = run(self.key_of(&name)).await;
        if self.progress.lock().running.take().is_none() {
            // The run was closed meanwhile, and has stored what it knew.
            return Err(Interruption::Again(Duration::ZERO).into());
        }
        let outcome = match ran.map(|value| self.storable(value)) {
            Ok(Ok(value)) => StepOutcome::Done { value },
            Ok(Err(message)) if effect == Effect::ReadOnly => StepOutcome::Failed { message },
            Ok(Err(message)) => StepOutcome::Unknown { message },
            Err(error) if error.is_unknown_for(Effect::Once) => {
                return Err(self.fail_step(&name, effect, error.message()).into());
            }
            Err(error) => StepOutcome::Failed { message: self.clean(error.message()) },
        };
        self.turn.append(self.finished(&name, outcome.clone()))?;
        given(outcome)
    }

    /// Stores an attempt that may have had its effect. The function is then run again, and finds out what follows.
    pub(super) fn fail_step(&self, name: &Arc<str>, effect: Effect, cause: &str) -> Interruption {
        let message = self.clean(cause);
        let retries =
            self.with_call(|_, call| call.steps.iter().find(|it| it.name == *name).map_or(0, |it| it.retries));
        let retries = match retries {
            Ok(retries) => retries,
            Err(error) => return Interruption::Failed(error),
        };
        let is_spent = retries + 1 >= self.limits.step_attempts;
        let (outcome, pause) = match (effect, SHORT_PAUSES.get(retries as usize)) {
            (Effect::Once, _) => (StepOutcome::Unknown { message }, Duration::ZERO),
            (Effect::Idempotent, _) if is_spent => (StepOutcome::Unknown { message }, Duration::ZERO),
            (Effect::ReadOnly, _) if is_spent => (StepOutcome::Failed { message }, Duration::ZERO),
            (_, Some(pause)) => (StepOutcome::Retry { message }, *pause),
            (_, None) => {
                let seconds = 2_u64.saturating_pow(retries - SHORT_PAUSES.len() as u32);
                let mut wait = self.new_wait(name, WaitKind::Retry { cause: message.clone() });
                wait.expires_at = Some(self.turn.now() + Duration::from_secs(seconds).min(LONGEST_PAUSE));
                let retry = self.finished(name, StepOutcome::Retry { message });
                return self.suspend(vec![retry, EventBody::WaitOpened(Arc::new(wait))]);
            }
        };
        self.turn
            .append(self.finished(name, outcome))
            .map_or_else(Interruption::Failed, |()| Interruption::Again(pause))
    }

    /// Asks an unknown step's `reconcile`, and failing that a person.
    async fn settle_step(
        &self,
        step: &FlowStep,
        schema: Value,
        reconcile: Option<StepAction<'_, Option<Settlement>>>,
    ) -> Result<Arc<Value>, Halt> {
        // A settlement's wait that has ended and left the step unknown was cancelled.
        self.answer_of(&step.name, |kind| matches!(kind, WaitKind::Settlement { .. }))?;
        let key = self.key_of(&step.name);
        if let Some(settlement) = self.look_up(reconcile, &key, &schema).await {
            let mut finished =
                FlowStepFinished::new(self.call.id.clone(), step.name.clone(), settlement.step_outcome());
            finished.evidence = Some(settlement.evidence);
            let outcome = finished.outcome.clone();
            self.turn.append(EventBody::FlowStepFinished(finished))?;
            return given(outcome);
        }
        let cause = match &step.outcome {
            Some(StepOutcome::Unknown { message } | StepOutcome::Retry { message }) => message.clone(),
            _ => "its process stopped while it ran".into(),
        };
        let approver = self.with_call(|_, call| call.approver())?;
        let mut wait = self.new_wait(&step.name, WaitKind::Settlement { key: key.into(), cause, approver });
        wait.schema = Some(Arc::new(schema));
        Err(self.suspend(vec![EventBody::WaitOpened(Arc::new(wait))]).into())
    }

    /// What `reconcile` finds, unless it fails, takes too long or gives a value that does not fit.
    async fn look_up(
        &self,
        reconcile: Option<StepAction<'_, Option<Settlement>>>,
        key: &str,
        schema: &Value,
    ) -> Option<Settlement> {
        let reconcile = reconcile?;
        let looking = catch_panic(async { reconcile(key.to_owned()).await });
        let found = tokio::time::timeout(self.limits.timeout / 2, looking).await.ok().flatten();
        let Some(Ok(found)) = found else {
            tracing::warn!(tool = &*self.call.name, "a step's `reconcile` function failed");
            return None;
        };
        let mut settlement = found?;
        let guardrails = Guardrails::of(&self.turn, Subject::Result);
        let evidence = guarded::evidence(guardrails, &self.call.name, self.context.redact(settlement.evidence)).await;
        settlement.evidence = cut(evidence, MAX_MESSAGE_BYTES);
        if settlement.has_happened() {
            let value = self.storable(settlement.value.as_deref().cloned().unwrap_or_default()).ok();
            settlement.value = value.filter(|value| Validator::new(schema).is_ok_and(|schema| schema.is_valid(value)));
            if settlement.value.is_none() {
                tracing::warn!(
                    tool = &*self.call.name,
                    "a step's `reconcile` function returned a value that does not fit the step"
                );
                return None;
            }
        }
        Some(settlement)
    }

    /// It derives from the original call, so it is the same in every run. It is short and plain whatever the name is.
    fn key_of(&self, step: &str) -> String {
        format!("{}-{:.12}", self.context.idempotency_key(), Digest::of(step.as_bytes()).to_string())
    }

    fn finished(&self, step: &Arc<str>, outcome: StepOutcome) -> EventBody {
        EventBody::FlowStepFinished(FlowStepFinished::new(self.call.id.clone(), step.clone(), outcome))
    }

    /// `value` without secrets, or why it cannot be stored.
    fn storable(&self, value: Value) -> Result<Arc<Value>, String> {
        if !output::is_storable(&value, MAX_VALUE_BYTES) {
            return Err(format!("its value is over {MAX_VALUE_BYTES} bytes, or nested too deeply, to be stored"));
        }
        Ok(Arc::new(redact_json(&self.secrets, value)))
    }

    pub(super) fn clean(&self, text: &str) -> String {
        cut(self.context.redact(text.to_owned()), MAX_MESSAGE_BYTES)
    }
}

/// What the function is given of an outcome that was just stored.
fn given(outcome: StepOutcome) -> Result<Arc<Value>, Halt> {
    match outcome {
        StepOutcome::Done { value } => Ok(value),
        StepOutcome::Failed { message } => Err(Halt::failed(message)),
        StepOutcome::Unknown { .. } | StepOutcome::Retry { .. } | StepOutcome::NotRun => {
            Err(Interruption::Again(Duration::ZERO).into())
        }
    }
}

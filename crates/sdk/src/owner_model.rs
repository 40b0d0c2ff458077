//! Asking the owner-model hook before input is stored and before a turn is worked on, so that its keys are redacted.
//!
//! The loop asks again for each step, and finds the same answer in the turn's [`ModelChooser`].

use std::sync::Arc;

use keelwork_core::event::TurnSettings;
use keelwork_core::hook::{ChosenModel, OWNER_MODEL_MISSING, OwnerModel, OwnerModelRequest};
use keelwork_core::sessions::{Input, NewTurn};
use keelwork_core::turn::{Ending, StepLoop, Turn};
use keelwork_core::{Cancellation, Error, Queue, Result, SecretSource, SessionKey, model::Model, plugin::Ports};
use keelwork_support::{owner_model::ModelChooser, redaction::redact_error};

use crate::{Session, Steps};

/// Who will read a session's new input, and what must be taken out of it.
pub(crate) struct Recipient {
    pub(crate) model: ChosenModel,
    pub(crate) secrets: Vec<Arc<dyn SecretSource>>,
}

impl Steps {
    fn owner_model_hook<'a>(&'a self, ports: &'a Ports) -> Option<&'a Arc<dyn OwnerModel>> {
        ports.get().or(self.owner_model.as_ref())
    }

    /// The chooser among `ports`, which is added if it is missing. `None` with no hook, or if the caller has given the
    /// turn a model of its own.
    fn chooser(&self, ports: &mut Ports) -> Option<Arc<ModelChooser>> {
        if let Some(chooser) = ports.get::<ModelChooser>() {
            return Some(chooser.clone());
        }
        let hook = self.owner_model_hook(ports).filter(|_| ports.get::<dyn Model>().is_none())?;
        let chooser = Arc::new(ModelChooser::new(hook.clone()));
        ports.insert::<dyn SecretSource>(chooser.clone());
        ports.insert(chooser.clone());
        Some(chooser)
    }

    async fn choose(&self, chooser: &ModelChooser, session: &SessionKey, asked: &TurnSettings) -> Result<ChosenModel> {
        let named = asked.agent.as_deref().and_then(|name| self.agents.as_ref()?.get(name));
        let agent = named.map_or_else(|| Ok(self.agent()), |(name, _)| Queue::new(name))?;
        let mut request = OwnerModelRequest::new(session.clone(), asked.context.clone(), agent);
        request.model = named.and_then(|(_, spec)| spec.model.as_deref().map(Into::into)).or(asked.model.model.clone());
        chooser.choose(request).await.map_err(|error| redact_error(&self.secrets, error))
    }

    /// The model for a turn that has not begun. Its keys are added to `ports`.
    pub(crate) async fn model_for_new_turn(
        &self,
        session: &SessionKey,
        turn: &mut NewTurn,
        ports: &mut Ports,
        cancellation: &Cancellation,
    ) -> Result<ChosenModel> {
        let is_message = matches!(turn.input, Input::Message(_));
        turn.settings.needs_owner_model |= is_message && self.owner_model_hook(ports).is_some();
        let Some(chooser) = self.chooser(ports).filter(|_| is_message) else { return Ok(ChosenModel::Configured) };
        let chosen = Box::pin(cancellation.guard(self.choose(&chooser, session, &turn.settings))).await;
        // If the signal has fired, the turn is not taken.
        chosen.unwrap_or(Ok(ChosenModel::Configured))
    }

    /// Works on `turn`, with its owner's model if the host has a hook for that.
    pub(crate) async fn work_for_owner(&self, turn: &Turn) -> Result<Ending> {
        if self.owner_model_hook(turn.ports()).is_none() && !turn.info().started.settings.needs_owner_model {
            return self.work_in_scope(turn).await;
        }
        Box::pin(self.work_with_chooser(turn)).await
    }

    async fn work_with_chooser(&self, turn: &Turn) -> Result<Ending> {
        let is_added = turn.ports().get::<ModelChooser>().is_some();
        let mut ports = turn.ports().clone();
        let needs_model = Self::needs_model(turn);
        let Some(chooser) = self.chooser(&mut ports) else {
            if needs_model && ports.get::<dyn Model>().is_none() {
                return Err(no_hook());
            }
            return self.work_in_scope(turn).await;
        };
        let added = Ports::new().with::<dyn SecretSource>(chooser.clone()).with(chooser.clone());
        let turn = if is_added { turn.clone() } else { turn.clone().with_ports(&added) };

        let info = turn.info();
        match info.cancellation.guard(self.choose(&chooser, &info.session, &info.started.settings)).await {
            Ok(Err(error)) if needs_model => return Err(error),
            Ok(chosen) => drop(unless_outage(chosen)?),
            // The loop or the gate ends the turn, with its calls in order.
            Err(_cancelled) => {}
        }
        let secrets: Vec<_> = self.secrets.iter().chain(turn.ports().all()).cloned().collect();
        self.work_in_scope(&turn).await.map_err(|error| redact_error(&secrets, error))
    }
}

impl Session {
    /// The recipient of a message, which will need a model.
    pub(crate) async fn recipient(&self) -> Result<Recipient> {
        let steps = self.agent.steps();
        let mut secrets = steps.secrets.clone();
        let Some(chooser) = steps.chooser(&mut Ports::new()) else {
            return Ok(Recipient { model: ChosenModel::Configured, secrets });
        };
        let model = steps.choose(&chooser, self.key(), &self.input_settings().await?).await?;
        secrets.push(chooser);
        Ok(Recipient { model, secrets })
    }

    /// The recipient of what ends a wait. That must be stored even if the owner no longer has a model.
    pub(crate) async fn recipient_of_answer(&self) -> Result<Recipient> {
        let without_model =
            || Recipient { model: ChosenModel::Configured, secrets: self.agent.steps().secrets.clone() };
        Ok(unless_outage(self.recipient().await)?.unwrap_or_else(without_model))
    }
}

/// For work that needs no model: a hook that has none to give has no key to redact either.
fn unless_outage<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.is_outage() => Err(error),
        answer => Ok(answer.ok()),
    }
}

/// Refuses a loop that would send the turn to the agent's own model, whatever the hook says.
pub(crate) fn check_loop(step_loop: &dyn StepLoop, turn: &Turn) -> Result<()> {
    if turn.ports().get::<ModelChooser>().is_none() || step_loop.uses_owner_model() {
        return Ok(());
    }
    let message =
        "the agent has an owner-model hook, but the agent's loop does not use it; see `StepLoop::uses_owner_model`";
    Err(Error::new("config.invalid", message))
}

fn no_hook() -> Error {
    let message = "the turn's model is chosen by an owner-model hook, but this agent has none; continue the turn \
                   with an agent that has the hook";
    Error::new(OWNER_MODEL_MISSING, message).with_retryable(true)
}

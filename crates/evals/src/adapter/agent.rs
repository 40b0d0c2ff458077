//! A Keelwork agent as a candidate.

use std::{fmt, time::Duration};

use keelwork_core::event::{EventBody, TurnStatus};
use keelwork_core::{Error, Result, SessionId, async_trait, model::ModelErrorKind, turn::Outcome};
use keelwork_sdk::{Agent, AgentBuilder, TurnRequest, TurnStream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Adapter, Assignment};
use crate::{AgentSpec, Output};

type Recipe = dyn Fn(&Assignment) -> AgentBuilder + Send + Sync;

/// Builds an agent for each trial, and runs one turn in a new session. The latency is that of the turn.
pub struct AgentAdapter {
    recipe: Box<Recipe>,
    spec: AgentSpec,
}

impl AgentAdapter {
    /// Runs the agents of `recipe`. It gives file tools [`Assignment::workspace`], with [`Assignment::hidden`] hidden.
    pub fn new(recipe: impl Fn(&Assignment) -> AgentBuilder + Send + Sync + 'static) -> Self {
        Self { recipe: Box::new(recipe), spec: AgentSpec::default() }
    }

    /// Puts the choices of `spec` over the agent's own.
    #[must_use]
    pub fn with_spec(mut self, spec: AgentSpec) -> Self {
        self.spec = spec;
        self
    }

    async fn turn(&self, agent: &Agent, assignment: &Assignment) -> Result<Output> {
        let session = agent.session("eval", SessionId::random().as_str()).await?;
        let spec = &self.spec;
        let request = spec.grants.iter().cloned().fold(session.turn(&assignment.input), TurnRequest::grant);
        let request = spec.model.iter().cloned().fold(request, TurnRequest::model);
        let request = spec.tools.iter().fold(request, TurnRequest::only_tools);
        let request = spec.temperature.into_iter().fold(request, TurnRequest::temperature);
        let request = spec.effort.into_iter().fold(request, TurnRequest::effort);
        let request = spec.max_steps.into_iter().fold(request, TurnRequest::max_steps);
        let request = spec.max_output_tokens.into_iter().fold(request, TurnRequest::max_output_tokens);
        let request = spec.max_cost_usd.into_iter().fold(request, TurnRequest::max_cost);

        let started = Instant::now();
        let stream = request.stream();
        let stop = stream.cancellation().clone();
        let relay = async {
            assignment.cancellation.cancelled().await;
            stop.cancel(keelwork_core::CancelReason::Requested);
            std::future::pending().await
        };
        let (outcome, retried) = tokio::select! {
            ended = follow(stream) => ended?,
            never = relay => never,
        };
        let latency_ms = started.elapsed().as_millis().try_into().ok();
        // A turn that was stopped while it waited for its provider says nothing of the agent either.
        let retried = retried.filter(|_| outcome.status == TurnStatus::Cancelled);
        match retried.as_ref().or(outcome.error.as_ref()).filter(|error| is_environment_error(error)) {
            Some(error) => Err(error.clone()),
            None => Ok(Output { latency_ms, ..Output::of_turn(&outcome, &session.events().await?) }),
        }
    }
}

/// The turn's outcome, and the error of the last attempt if no model has spoken since.
async fn follow(mut stream: TurnStream) -> Result<(Outcome, Option<Error>)> {
    let mut retried = None;
    while let Some(event) = stream.next().await {
        match &event.body {
            EventBody::ModelRetry(retry) => retried = Some(retry.error.clone()),
            EventBody::Delta(_) | EventBody::ToolDelta(_) | EventBody::AssistantMessage(_) => retried = None,
            _ => {}
        }
    }
    Ok((stream.outcome().await?, retried))
}

/// Whether `error` tells of the provider, the store or the configuration, and not of how well the agent did.
fn is_environment_error(error: &Error) -> bool {
    let earned = [ModelErrorKind::ContextOverflow, ModelErrorKind::Blocked].map(ModelErrorKind::code);
    let area = error.code().split('.').next().unwrap_or_default();
    ["model", "store", "config", "input", "budget"].contains(&area) && !earned.contains(&error.code())
}

#[async_trait]
impl Adapter for AgentAdapter {
    async fn run(&self, assignment: Assignment) -> Result<Output> {
        let builder = self.spec.system.iter().fold((self.recipe)(&assignment), AgentBuilder::system);
        let agent = builder.build().await?;
        let output = self.turn(&agent, &assignment).await;
        // The turn is over, so a plugin that stops badly takes nothing from it.
        let _ = agent.shutdown(Duration::from_secs(2)).await;
        output
    }

    fn settings(&self) -> Value {
        let mut settings = json!(self.spec);
        if let Value::Object(settings) = &mut settings {
            settings.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        settings
    }
}

impl fmt::Debug for AgentAdapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentAdapter").field("spec", &self.spec).finish_non_exhaustive()
    }
}

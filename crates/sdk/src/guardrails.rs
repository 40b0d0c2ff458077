//! What people send, on its way through the agent's guardrails.

use keelwork_core::event::WaitKind;
use keelwork_core::guardrail::{GuardRequest, Guardrail, Subject};
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::sessions::{Input, NewTurn};
use keelwork_core::{Error, Principal, Result, SessionKey, WaitId, message::Parts};
use keelwork_support::guardrail::{Guardrails, REFUSED};
use serde_json::Value;

use crate::{Session, Steps};

/// A guardrail is asked about each piece of an input, before any admission hook can limit its sender.
const MAX_PARTS: usize = 256;
const MAX_VALUES: usize = 10_000;

impl Steps {
    /// Whether the agent, or a turn with its own `ports`, has a guardrail.
    pub(crate) fn has_guardrails(&self, ports: &Ports) -> bool {
        self.guardrails.contains(Guardrail::NAME) || ports.contains(Guardrail::NAME)
    }

    /// The agent's guardrails for `request`, then those among a turn's own `ports`.
    pub(crate) fn guardrails_for(&self, request: GuardRequest, ports: &Ports) -> Option<Guardrails> {
        let mut all = self.guardrails.clone();
        all.extend_port(ports, Guardrail::NAME);
        Guardrails::new(&all, request)
    }

    /// Has the guardrails check the message of `turn`, unless it is the very one that its key has already stored.
    pub(crate) async fn guard_turn(&self, session: &SessionKey, turn: &mut NewTurn, ports: &Ports) -> Result<()> {
        let Input::Message(parts) = &mut turn.input else { return Ok(()) };
        let principal = turn.principal.clone().unwrap_or_else(|| Principal::owner(&session.owner));
        let mut request = GuardRequest::new(Subject::Message, session.clone(), principal);
        request.context = turn.settings.context.clone();
        let Some(guardrails) = self.guardrails_for(request, ports) else { return Ok(()) };
        if let Some(key) = &turn.key {
            let state = self.sessions().state(session).await?;
            let stored = state.keyed_turn(key).and_then(|first| state.history().get(first.first_message));
            if stored.is_some_and(|stored| stored.parts() == parts) {
                return Ok(());
            }
        }
        *parts = check_parts(&guardrails, parts).await?;
        Ok(())
    }
}

impl Session {
    async fn guardrails(&self, subject: Subject, ports: &Ports) -> Result<Option<Guardrails>> {
        let steps = self.agent.steps();
        if !steps.has_guardrails(ports) {
            return Ok(None);
        }
        let mut request = GuardRequest::new(subject, self.key().clone(), self.principal.clone());
        request.context = self.input_settings().await?.context;
        Ok(steps.guardrails_for(request, ports))
    }

    /// A message as it may be stored.
    pub(crate) async fn guard_parts(&self, parts: Parts) -> Result<Parts> {
        match self.guardrails(Subject::Message, &Ports::new()).await? {
            Some(guardrails) => check_parts(&guardrails, &parts).await,
            None => Ok(parts),
        }
    }

    /// A person's words as they may be stored.
    pub(crate) async fn guard_text(&self, text: String, ports: &Ports) -> Result<String> {
        match self.guardrails(Subject::Message, ports).await? {
            Some(guardrails) => guardrails.text(text).await,
            None => Ok(text),
        }
    }

    /// The answer to `wait` as it may be stored. It is a tool's result if a client's tool gave it.
    pub(crate) async fn guard_answer(&self, wait: &WaitId, value: Value, ports: &Ports) -> Result<Value> {
        let as_message = self.guardrails(Subject::Message, ports).await?;
        let as_result = self.guardrails(Subject::Result, ports).await?;
        if as_message.is_none() && as_result.is_none() {
            return Ok(value);
        }
        let state = self.state().await?;
        let from_client = state.wait(wait).filter(|it| matches!(it.wait.kind, WaitKind::Client { .. }));
        let guardrails = match from_client.and_then(|it| it.wait.tool.clone()) {
            Some(tool) => as_result.map(|guardrails| guardrails.for_tool(tool)),
            None => as_message,
        };
        match guardrails {
            Some(guardrails) => check_json(&guardrails, value).await,
            None => Ok(value),
        }
    }

    /// Refuses edited `arguments` that a guardrail would change, since the call would run with some that nobody approved.
    pub(crate) async fn guard_edit(&self, arguments: &Value, ports: &Ports) -> Result<()> {
        for subject in [Subject::Message, Subject::Arguments] {
            if let Some(guardrails) = self.guardrails(subject, ports).await?
                && check_json(&guardrails, arguments.clone()).await? != *arguments
            {
                let message = "a guardrail would rewrite these arguments, so the decision was not recorded; send \
                               different arguments";
                return Err(Error::new(REFUSED, message));
            }
        }
        Ok(())
    }
}

async fn check_parts(guardrails: &Guardrails, parts: &Parts) -> Result<Parts> {
    check_count("parts", parts.len(), MAX_PARTS)?;
    guardrails.parts(parts).await
}

async fn check_json(guardrails: &Guardrails, value: Value) -> Result<Value> {
    check_count("values", count_values(&value), MAX_VALUES)?;
    guardrails.json(value).await
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => 0,
    }
}

fn check_count(pieces: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    let message = format!("the input has {count} {pieces} and guardrails check at most {limit}; send it as one text");
    Err(Error::new("input.too_large", message))
}

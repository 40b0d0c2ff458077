//! Choosing the workspace and the model, for a new turn or for one that goes on.

use std::path::PathBuf;

use keelwork::{Agent, Grants, HostedTool, Principal, SessionId, SessionKey, TurnRequest, Usd};
use keelwork::{hook::AdmissionRequest, message::Parts, sessions::Input};

use crate::flags::{Switch, TurnFlags};
use crate::host::{Host, Setup};
use crate::store::{OWNER, Past, Store, model_of};
use crate::terminal::{Console, Tone};
use crate::{failure::Failure, input};

/// The flags that all turn commands share, checked.
pub(crate) struct Choices {
    pub(crate) model: Option<String>,
    pub(crate) grants: Grants,
    pub(crate) hosted: Vec<HostedTool>,
    pub(crate) max_steps: Option<u32>,
    pub(crate) max_cost: Option<Usd>,
    pub(crate) sandbox: Option<Switch>,
}

impl Choices {
    pub(crate) fn new(
        TurnFlags { model, allow, hosted, max_steps, max_cost, sandbox }: TurnFlags,
    ) -> Result<Self, Failure> {
        let mut grants = input::grants(&allow)?;
        grants.extend(hosted.iter().map(|tool| tool.grant().into()));
        Ok(Self { model, grants, hosted, max_steps, max_cost, sandbox })
    }

    /// Refuses a file or a hosted tool that `model` cannot be given, so that `session` is not created in vain.
    pub(crate) async fn check_first(
        &self,
        agent: &Agent,
        session: &SessionId,
        message: &Parts,
        model: &str,
    ) -> keelwork::Result<()> {
        if message.media().next().is_none() && self.hosted.is_empty() {
            return Ok(());
        }
        let key = SessionKey::new(OWNER, session)?;
        let principal = Principal::owner(&key.owner);
        let mut request = AdmissionRequest::new(key, principal, Input::Message(message.clone()));
        request.settings.model.model = Some(model.into());
        request.settings.hosted_tools.clone_from(&self.hosted);
        agent.steps().admit(request).await
    }

    /// Has a turn store these choices and its `model`, so that whoever continues it needs no flags.
    pub(crate) fn apply(&self, request: TurnRequest, model: &str) -> TurnRequest {
        let request = self.grants.iter().cloned().fold(request.model(model), TurnRequest::grant);
        let request = self.hosted.iter().copied().fold(request, TurnRequest::hosted_tool);
        let request = self.max_cost.into_iter().fold(request, TurnRequest::max_cost);
        let request = crate::telemetry::traceparent().into_iter().fold(request, TurnRequest::traceparent);
        self.max_steps.into_iter().fold(request, TurnRequest::max_steps)
    }
}

/// An agent that is ready for new turns.
pub(crate) struct Start {
    pub(crate) store: Store,
    pub(crate) workspace: PathBuf,
    pub(crate) model: String,
}

impl Start {
    pub(crate) async fn prepare(
        host: &Host,
        past: Option<&Past>,
        choices: &Choices,
        console: &mut Console,
    ) -> Result<Self, Failure> {
        let workspace = host.workspace(None)?;
        let model = match &choices.model {
            Some(model) => model.clone(),
            None => host.choose_model(past.and_then(|past| model_of(past.state.last_turn()?)), console).await?,
        };
        let setup = Setup { workspace: &workspace, model: &model, replaces_stored: false, sandbox: choices.sandbox };
        let store = Store::new(host.agent(setup, console).await?);
        if let Some(before) = past.and_then(|past| past.workspace.as_ref()).filter(|before| **before != workspace) {
            let note = format!(
                "the session last worked in {}, and now continues in {}",
                before.display(),
                workspace.display()
            );
            console.note(Tone::Warning, &note);
        }
        Ok(Self { store, workspace, model })
    }
}

/// An agent for the session's last turn, with the workspace and the model that it began with unless flags name others.
pub(crate) async fn reopen(
    host: &Host,
    past: &Past,
    choices: &Choices,
    console: &mut Console,
) -> Result<Store, Failure> {
    let workspace = host.workspace(past.workspace.as_deref())?;
    let turn = past.state.last_turn();
    let host = &host.continuing(&workspace, &past.guards, choices.model.is_some())?;
    let model = match choices.model.clone().or_else(|| model_of(turn?)) {
        Some(model) => model,
        None => host.require_model(console).await?,
    };
    if let Some(started) = turn.map(|turn| &turn.started) {
        let other_limit = choices.max_steps.is_some() && choices.max_steps != started.settings.max_steps;
        let other_cap = choices.max_cost.is_some() && choices.max_cost != started.settings.max_cost_usd;
        if other_limit || other_cap || !choices.grants.is_subset(&started.grants) {
            console.note(
                Tone::Warning,
                "ignoring the new grants or limits, because a turn keeps the grants and the limits that it began with",
            );
        }
    }
    let replaces_stored = choices.model.is_some();
    let setup = Setup { workspace: &workspace, model: &model, replaces_stored, sandbox: choices.sandbox };
    host.agent(setup, console).await.map(Store::new)
}

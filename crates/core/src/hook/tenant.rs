//! The hooks of an agent that serves many tenants: whose model answers, and whose money is spent.

use std::{fmt, sync::Arc};

use async_trait::async_trait;

use super::HookError;
use crate::model::{Model, ModelAccount, ModelChoice};
use crate::turn::{TurnContext, TurnInfo};
use crate::{Queue, Result, Secret, SessionKey, Usd};

hook! {
    /// Gives the model, with its key, for every model call of a turn: replies, summaries and digests. It is asked before
    /// new input is stored, each time a turn resumes, and when a step is another agent's or asks for another model. Its
    /// answer is never stored. If it fails, no model is asked.
    "owner-model", OwnerModel::model(OwnerModelRequest) -> ChosenModel
}
hook! {
    /// Names the group, such as a tenant, that a turn's spending also counts against. It is asked before the first model
    /// call, each time a turn begins or resumes.
    "spend-group", SpendGroup::group(TurnInfo) -> Option<Group>
}

/// The code of the [outage](crate::Error::is_outage) when a turn needs its owner's model, and the agent that would
/// continue it has no [`OwnerModel`] hook.
pub const OWNER_MODEL_MISSING: &str = "agent.no_owner_model";

/// Work that needs a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnerModelRequest {
    /// The session, with its owner.
    pub session: SessionKey,
    /// The turn's context.
    pub context: TurnContext,
    /// The name of the agent that takes the step.
    pub agent: Queue,
    /// The role or the model that the turn, its agent or a step hook asked for. A name is only a wish: the hook's answer
    /// takes its place, unless that is [`ChosenModel::Configured`].
    pub model: Option<ModelChoice>,
}

impl OwnerModelRequest {
    /// A request that asks for no particular model.
    pub fn new(session: SessionKey, context: TurnContext, agent: Queue) -> Self {
        Self { session, context, agent, model: None }
    }
}

/// An [`OwnerModel`]'s answer.
#[derive(Clone)]
pub enum ChosenModel {
    /// The agent's own models and keys, as if there were no hook.
    Configured,
    /// These models and this key, reached through the agent's client and its connections.
    Account(ModelAccount),
    /// A model that the host has built.
    Custom {
        /// The model.
        model: Arc<dyn Model>,
        /// What to redact, such as its key.
        secrets: Vec<Secret>,
    },
}

impl ChosenModel {
    /// What to redact.
    pub fn secrets(&self) -> &[Secret] {
        match self {
            Self::Configured => &[],
            Self::Account(account) => account.key.as_slice(),
            Self::Custom { secrets, .. } => secrets,
        }
    }
}

impl From<ModelAccount> for ChosenModel {
    fn from(account: ModelAccount) -> Self {
        Self::Account(account)
    }
}

impl fmt::Debug for ChosenModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configured => f.write_str("Configured"),
            Self::Account(account) => f.debug_tuple("Account").field(account).finish(),
            Self::Custom { .. } => f.debug_struct("Custom").finish_non_exhaustive(),
        }
    }
}

/// A [`SpendGroup`]'s answer: owners whose spending is counted together. They share nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Its name, of 1 to 256 bytes of plain text.
    pub name: String,
    /// The most that its owners together may spend in the budget's period. With `None`, their spending is only counted.
    pub cap: Option<Usd>,
}

impl Group {
    /// A group that may spend `cap` in a period.
    pub fn capped(name: impl Into<String>, cap: Usd) -> Self {
        Self { name: name.into(), cap: Some(cap) }
    }

    /// A group whose spending is counted and not limited.
    pub fn uncapped(name: impl Into<String>) -> Self {
        Self { name: name.into(), cap: None }
    }
}

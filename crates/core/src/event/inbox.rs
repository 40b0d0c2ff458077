//! Events of messages that arrive while a session may be busy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TurnSettings;
use crate::{Error, Grants, Key, Principal, Queue, TurnNumber, message::Parts};

/// A message waits to be added to the conversation. The `user.message` that names it consumes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InboxDelivered {
    /// Its id. A session takes each id once.
    pub entry: Key,
    /// The message.
    pub parts: Parts,
    /// On whose behalf it is answered, if it gets a turn of its own.
    pub principal: Principal,
    /// The name of the agent that runs that turn. `None` means the agent of the session's last turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Queue>,
    /// What that turn's tools may do.
    pub grants: Grants,
    /// That turn's settings.
    #[serde(default, skip_serializing_if = "TurnSettings::is_default")]
    pub settings: TurnSettings,
    /// It may hold an attacker's words. The session holds untrusted content from its delivery on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    /// The turn that reads it at its next step. If that turn is cancelled first, it is withdrawn. After any other ending
    /// it gets a turn of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steers: Option<TurnNumber>,
    /// It is not stored, but stands for the `tool.finished` of this turn. Whichever turn takes a step next reads it.
    #[serde(skip)]
    pub result_of: Option<TurnNumber>,
}

impl InboxDelivered {
    /// An entry for a turn of its own, with no grants.
    pub fn new(entry: Key, parts: impl Into<Parts>, principal: Principal) -> Self {
        Self {
            entry,
            parts: parts.into(),
            principal,
            agent: None,
            grants: Grants::new(),
            settings: TurnSettings::default(),
            untrusted: false,
            steers: None,
            result_of: None,
        }
    }
}

/// An entry will not be answered, because it was withdrawn or its turn failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InboxDropped {
    /// The entry's id.
    pub entry: Key,
    /// Why it failed.
    pub error: Option<Error>,
    /// Someone took it back, or cancelled the turn that it was to steer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
}

impl InboxDropped {
    /// A record that `entry` is given up.
    pub fn new(entry: Key, error: Option<Error>) -> Self {
        Self { entry, error, withdrawn: false }
    }

    /// A record that `entry` is taken back unread.
    pub fn withdrawn(entry: Key) -> Self {
        Self { entry, error: None, withdrawn: true }
    }
}

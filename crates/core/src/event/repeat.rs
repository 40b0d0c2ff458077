//! Events that tell a session of effects outside its own turns, so that it does not repeat them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CallId, Role, SessionId, tool::Effect};

/// A call in a turn that a fork left out or a redo withdrew, or in a delegated one, had its effect, or may have.
/// Repeating it needs approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolRemembered {
    /// The call's id.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
    /// The effect that the tool declared.
    pub effect: Effect,
    /// The idempotency key that the tool was given.
    pub key: Arc<str>,
    /// What the tool was given.
    pub arguments: Arc<Value>,
    /// What was asked for, if a hook changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested: Option<Arc<Value>>,
    /// The role of the turn that made the call.
    pub role: Role,
    /// Nobody knew its outcome when the fork was made.
    pub unknown: bool,
    /// The role of the second person who had to approve it, if one had to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<Role>,
    /// It still waited in the original, and may go on there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
    /// The model made the call. It is never told of the host's calls.
    pub by_model: bool,
    /// The original held untrusted content by then, so the model is not shown the arguments.
    pub untrusted: bool,
    /// A delegated turn made it, and gave no account of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delegated: bool,
    /// A redo withdrew its turn. If it is unknown, it is settled as before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
}

/// A session below this one, such as a task's, has a call that waits or whose outcome is unknown.
///
/// It is stored just before that session stores the wait or the result. Whether the call has been settled since is read
/// there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChildUnknown {
    /// The session with the call.
    pub child: SessionId,
    /// The name of a signal that the call is about to wait for. No other wait under this root may have that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<Arc<str>>,
}

impl ChildUnknown {
    /// A record that `child` has an unknown call.
    pub fn new(child: SessionId) -> Self {
        Self { child, signal: None }
    }
}

//! A guided task, and what is always true of it.

use std::{fmt, str::FromStr, time::Duration};

use keelwork_core::{Error, Grant, Key, Owner, Result, Timestamp, Unique};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::errors::{invalid, not_found, quarantined};
use crate::{Authorization, Observation, Operation, OperationStatus, Proposal};

const MAX_GOAL_BYTES: usize = 2048;
pub(crate) const PROPOSAL_LIFE: Duration = Duration::from_secs(300);

/// A guided task's id: 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct GuidedId(Unique);

impl GuidedId {
    /// An id starts with the task's number among its owner's, by which it is found. The rest is random.
    pub(crate) fn numbered(number: u32) -> Self {
        let mut bytes = Unique::random().to_bytes();
        bytes[..4].copy_from_slice(&number.to_be_bytes());
        Self(Unique::from_bytes(bytes))
    }

    pub(crate) fn number(self) -> u32 {
        let [a, b, c, d, ..] = self.0.to_bytes();
        u32::from_be_bytes([a, b, c, d])
    }
}

impl fmt::Display for GuidedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Text that is no id is `task.not_found`.
impl FromStr for GuidedId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<Unique>().ok().filter(|id| id.to_string() == text).map(Self).ok_or_else(not_found)
    }
}

/// Where a guided task stands. There is no failed task, only failed operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GuidedStatus {
    /// It takes proposals.
    Active,
    /// An operation is dispatched.
    Waiting,
    /// An operation's outcome is unknown.
    Blocked,
    /// It does nothing until it is resumed.
    Paused,
    /// It reached its goal.
    Completed,
    /// It was given up.
    Cancelled,
}

impl GuidedStatus {
    /// Whether it is completed or cancelled.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled)
    }
}

/// A guided task at one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GuidedTask {
    /// Its id.
    pub id: GuidedId,
    /// Whose it is.
    pub owner: Owner,
    /// What was asked for.
    pub goal: String,
    /// What it may do: the capabilities that both the goal and the actuator allow.
    pub authorization: Authorization,
    /// Whether the authorization has been ended for good.
    pub revoked: bool,
    /// Whether the owner has accepted that the operation stays unknown.
    pub acknowledged: bool,
    /// Where it stands.
    pub status: GuidedStatus,
    /// Rises by one with each transition.
    pub revision: u64,
    /// Rises when earlier plans become void.
    pub epoch: u64,
    /// What plans are made on.
    pub observation: Option<Observation>,
    /// The version of the newest observation, also after that was cleared. It is 0 before the first.
    pub observed: u64,
    /// The latest operation. Every earlier one is resolved.
    pub operation: Option<Operation>,
    /// When it was created.
    pub created_at: Timestamp,
    /// The time of its last transition.
    pub updated_at: Timestamp,
    /// A short digest of each operation id so far.
    pub(crate) used: Vec<String>,
}

impl GuidedTask {
    /// An active task at revision 0 and epoch 0, for use with [`apply`](Self::apply) alone.
    /// [`GuidedTasks::create`](crate::GuidedTasks::create) makes one that is stored.
    ///
    /// # Errors
    ///
    /// `task.invalid` if the goal is blank or has over 2,048 bytes.
    pub fn new(owner: Owner, goal: impl Into<String>, authorization: Authorization, now: Timestamp) -> Result<Self> {
        let goal = goal.into();
        check_goal(&goal)?;
        Ok(Self {
            id: GuidedId::numbered(0),
            owner,
            goal,
            authorization,
            revoked: false,
            acknowledged: false,
            status: GuidedStatus::Active,
            revision: 0,
            epoch: 0,
            observation: None,
            observed: 0,
            operation: None,
            created_at: now,
            updated_at: now,
            used: Vec::new(),
        })
    }

    /// A proposal on this epoch and observation, which expires five minutes after the task's last transition.
    pub fn propose(&self, id: Key, capability: impl Into<Grant>, arguments: Value) -> Proposal {
        let seen = self.observation.as_ref();
        Proposal {
            id,
            epoch: self.epoch,
            observation: seen.map_or(0, |seen| seen.version),
            input_revision: seen.map_or(0, |seen| seen.input_revision),
            authorization: self.authorization.id.clone(),
            capability: capability.into(),
            arguments,
            expires_at: self.updated_at + PROPOSAL_LIFE,
        }
    }

    /// Where the latest operation stands.
    pub fn operation_status(&self) -> Option<OperationStatus> {
        self.operation.as_ref().map(|operation| operation.status)
    }

    /// Whether an operation may or may not have had its effect.
    pub fn has_unknown_outcome(&self) -> bool {
        self.operation_status() == Some(OperationStatus::Unknown)
    }

    /// Whether it keeps its owner from starting another: it has not ended, or has an unknown operation that is not
    /// acknowledged.
    pub fn is_unfinished(&self) -> bool {
        !self.status.has_ended() || (self.has_unknown_outcome() && !self.acknowledged)
    }

    pub(crate) fn is_authorized(&self, now: Timestamp) -> bool {
        !self.revoked && self.authorization.expires_at.is_none_or(|end| now.max(self.updated_at) < end)
    }

    /// Checks the invariants. The error, `task.quarantined`, names the first that is broken.
    pub(crate) fn check(&self) -> Result<()> {
        use GuidedStatus::{Active, Blocked, Cancelled, Paused, Waiting};
        use OperationStatus::{Dispatched, Failed, Prepared, Succeeded};
        let status = self.status;
        let operation = self.operation_status();
        let unknown = self.has_unknown_outcome();
        let has_evidence = self.operation.as_ref().is_some_and(|operation| operation.evidence.is_some());
        let rules = [
            (
                (status == Waiting) == (operation == Some(Dispatched)),
                "it waits exactly when an operation is dispatched",
            ),
            (operation != Some(Prepared) || status == Active, "a prepared operation needs an active task"),
            (!unknown || matches!(status, Blocked | Paused | Cancelled), "an unknown operation stops the task"),
            (status != Blocked || unknown, "a blocked task has an unknown operation"),
            (!matches!(operation, Some(Succeeded | Failed)) || has_evidence, "an outcome needs evidence"),
            (!self.revoked || !matches!(status, Active | Waiting), "a revoked task does not run"),
            (!self.acknowledged || (self.revoked && status == Cancelled), "an acknowledged task is revoked and over"),
            (self.epoch <= self.revision && self.revision < 1 << 53, "the epoch and the revision are in range"),
        ];
        match rules.iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(quarantined(format_args!("it breaks the rule that {rule}"))),
            None => Ok(()),
        }
    }
}

pub(crate) fn check_goal(goal: &str) -> Result<()> {
    if goal.trim().is_empty() || goal.len() > MAX_GOAL_BYTES {
        return Err(invalid(format!("the goal is blank or too long; give 1 to {MAX_GOAL_BYTES} bytes")));
    }
    Ok(())
}

//! A question to the person, and the rules by which an answer runs at most once.

use std::{collections::BTreeSet, fmt, str::FromStr, time::Duration};

use keelwork_core::{Digest, Error, Grant, Key, Result, Timestamp, Unique, json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::errors::{check_size, invalid, limit};
use crate::task::PROPOSAL_LIFE;
use crate::{GuidedTask, Proposal};

const OFFER_LIFE: Duration = Duration::from_secs(600);
const CLAIM_LIFE: Duration = Duration::from_secs(30);
const MAX_OPTIONS: usize = 32;
const MAX_OFFER_BYTES: usize = 8192;
const MAX_CHOICES: usize = 256;

/// A choice's id: a 128-bit digest of the task, its owner, epoch and authorization, and the whole offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChoiceId(Unique);

impl ChoiceId {
    pub(crate) fn of(task: &GuidedTask, offer: &Offer) -> Self {
        let digest = json::digest(json!([task.id, task.owner, task.epoch, task.authorization.id, offer])).to_bytes();
        Self(Unique::from_bytes(std::array::from_fn(|i| digest[i])))
    }

    /// The id for the operation that carries out the answer.
    pub fn operation(self) -> Key {
        Key::new(format!("choice-{self}")).expect("hex digits make a key")
    }
}

impl fmt::Display for ChoiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Text that is no id is `task.not_found`.
impl FromStr for ChoiceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|_| no_such_choice())
    }
}

/// One answer that a person can give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChoiceOption {
    /// What an answer names.
    pub value: String,
    /// What the person reads.
    pub label: String,
}

/// A question with 1 to 32 options of different values, in at most 8 KiB.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// A digest of whatever the question rests on, such as the page with its prices.
    pub context: Digest,
    /// The question.
    pub prompt: String,
    /// The answers, in order.
    pub options: Vec<ChoiceOption>,
}

impl Offer {
    /// An offer with no option yet.
    pub fn new(context: Digest, prompt: impl Into<String>) -> Self {
        Self { context, prompt: prompt.into(), options: Vec::new() }
    }

    /// Adds an option.
    #[must_use]
    pub fn option(mut self, value: impl Into<String>, label: impl Into<String>) -> Self {
        self.options.push(ChoiceOption { value: value.into(), label: label.into() });
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let values: BTreeSet<_> = self.options.iter().take(MAX_OPTIONS).map(|option| &option.value).collect();
        if self.prompt.trim().is_empty() || values.is_empty() || values.len() != self.options.len() {
            return Err(invalid(format!(
                "an offer needs a prompt, and 1 to {MAX_OPTIONS} options, each with a different value"
            )));
        }
        check_size("the offer", &json!(self), MAX_OFFER_BYTES)
    }
}

/// Where a choice stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChoiceStatus {
    /// It has no answer.
    Pending,
    /// It has an answer, which is in progress. After 30 seconds the same answer can take it again.
    Claimed,
    /// The executor has been started, and never will be again.
    Committed,
    /// It has a receipt.
    Completed,
}

/// A choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    /// Its id.
    pub id: ChoiceId,
    /// The epoch of the task in which it can be answered.
    pub epoch: u64,
    /// The question.
    pub offer: Offer,
    /// Ten minutes after it was first offered.
    pub expires_at: Timestamp,
    /// Where it stands.
    pub status: ChoiceStatus,
    /// The value that was chosen.
    pub answer: Option<String>,
    /// What the executor returned.
    pub receipt: Option<Key>,
    /// The claimant, and the end of its lease.
    claim: Option<(Unique, Timestamp)>,
}

/// What an executor is to carry out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chosen {
    /// The task, as it was when the answer was committed.
    pub task: GuidedTask,
    /// The value that was chosen.
    pub value: String,
    /// The id for its operation, which derives from the choice's.
    pub operation: Key,
    pub(crate) offered_until: Timestamp,
}

impl Chosen {
    /// A proposal with the choice's operation id, which expires five minutes after the offer does. One from
    /// [`GuidedTask::propose`] could have expired while the person was deciding.
    pub fn propose(&self, capability: impl Into<Grant>, arguments: Value) -> Proposal {
        let proposal = self.task.propose(self.operation.clone(), capability, arguments);
        Proposal { expires_at: self.offered_until + PROPOSAL_LIFE, ..proposal }
    }
}

pub(crate) fn no_such_choice() -> Error {
    Error::new("task.not_found", "the task has no such choice; check the id")
}

pub(crate) fn stale() -> Error {
    Error::new("task.choice_stale", "the task is not active, or has moved on from this choice; offer it again")
}

impl Choice {
    pub(crate) fn new(task: &GuidedTask, offer: Offer, now: Timestamp) -> Self {
        let id = ChoiceId::of(task, &offer);
        Self {
            id,
            epoch: task.epoch,
            offer,
            expires_at: now + OFFER_LIFE,
            status: ChoiceStatus::Pending,
            answer: None,
            receipt: None,
            claim: None,
        }
    }

    /// Whether it is past the point at which an answer can start its executor.
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.status, ChoiceStatus::Committed | ChoiceStatus::Completed)
    }

    pub(crate) fn check_answer(&self, value: &str) -> Result<()> {
        if !self.offer.options.iter().any(|option| option.value == value) {
            return Err(invalid("the answer was not offered; give one of the options' values"));
        }
        if self.answer.as_ref().is_some_and(|answer| answer != value) {
            return Err(Error::new("task.choice_conflict", "the choice already has a different answer; read it again"));
        }
        Ok(())
    }

    /// Takes an open choice for `claimant`, unless another's claim stands.
    pub(crate) fn claim(&mut self, value: &str, claimant: Unique, now: Timestamp) -> Result<bool> {
        if self.claim.is_some_and(|(_, until)| now < until) {
            return Ok(false);
        }
        self.require_unexpired(now)?;
        self.status = ChoiceStatus::Claimed;
        self.answer = Some(value.to_owned());
        self.claim = Some((claimant, now + CLAIM_LIFE));
        Ok(true)
    }

    /// Gives `claimant` alone the right to start the executor, unless another has taken the claim over.
    pub(crate) fn commit(&mut self, claimant: Unique, now: Timestamp) -> Result<bool> {
        if self.claim.is_none_or(|(holder, _)| holder != claimant) {
            return Ok(false);
        }
        self.require_unexpired(now)?;
        self.status = ChoiceStatus::Committed;
        self.claim = None;
        Ok(true)
    }

    /// Takes back a [commit](Self::commit) whose executor has not been started.
    pub(crate) fn withdraw(&mut self) {
        if self.status == ChoiceStatus::Committed {
            self.status = ChoiceStatus::Claimed;
        }
    }

    pub(crate) fn complete(&mut self, receipt: &Key) -> Result<()> {
        if !self.is_closed() || self.receipt.as_ref().is_some_and(|stored| stored != receipt) {
            let message = "the choice is not committed, or has another receipt; read it again";
            return Err(Error::new("task.choice_conflict", message));
        }
        self.status = ChoiceStatus::Completed;
        self.receipt = Some(receipt.clone());
        Ok(())
    }

    fn require_unexpired(&self, now: Timestamp) -> Result<()> {
        if self.expires_at <= now {
            return Err(Error::new("task.choice_expired", "the offer has expired; observe again and make a new offer"));
        }
        Ok(())
    }
}

/// The choices that a task has offered in its present epoch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Offers {
    /// Oldest first.
    offered: Vec<ChoiceId>,
    pub(crate) presented: Option<ChoiceId>,
    /// Those that were presented, and have given way to another.
    replaced: BTreeSet<ChoiceId>,
}

impl Offers {
    /// Adds `id` unless it is there, and returns its position.
    pub(crate) fn offer(&mut self, id: ChoiceId) -> Result<usize> {
        if let Some(position) = self.offered.iter().position(|offered| *offered == id) {
            return Ok(position);
        }
        if self.offered.len() >= MAX_CHOICES {
            return Err(limit(format!("the task has {MAX_CHOICES} choices in this epoch; pause and resume it")));
        }
        self.offered.push(id);
        Ok(self.offered.len() - 1)
    }

    pub(crate) fn present(&mut self, id: ChoiceId) {
        self.replaced.extend(self.presented.replace(id));
        self.replaced.remove(&id);
    }

    pub(crate) fn is_open(&self, id: ChoiceId) -> bool {
        self.offered.contains(&id) && !self.replaced.contains(&id)
    }
}

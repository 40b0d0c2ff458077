//! The events in which memory records what it is about to do. A message is named by its place in the history.

use keelwork_core::event::{Custom, EventBody};
use keelwork_core::{Result, message::Message};
use serde::{Deserialize, Serialize};

use crate::gauge::Gauge;

/// Which messages requests hold from now on. It replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Compacted {
    /// How long the history was.
    pub(crate) messages: usize,
    /// The messages before this one are left out,
    pub(crate) cut: usize,
    /// except these.
    pub(crate) kept: Vec<usize>,
    /// The results before this one are pointers, unless they are pinned.
    pub(crate) pointers: usize,
    /// What stands for the turns that are left out.
    #[serde(flatten)]
    pub(crate) past: Past,
    /// There is no room to show `past` for now.
    pub(crate) bare: bool,
    /// The correction of estimates, until a provider reports on a request of this shape.
    pub(crate) gauge: Gauge,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Past {
    pub(crate) summary: Option<String>,
    /// A line for each of the latest turns that are left out and not in the summary.
    pub(crate) ledger: Vec<String>,
}

/// A result is too large to be shown whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shortened {
    pub(crate) message: usize,
    #[serde(flatten)]
    pub(crate) form: Form,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    /// In bytes, so that a better estimator leaves stored sessions as they are.
    Preview {
        head: usize,
        tail: usize,
        images: bool,
    },
    Digest(String),
}

impl Compacted {
    pub(crate) const KIND: &str = "memory.compacted";

    pub(crate) fn event(&self) -> Result<EventBody> {
        Custom::new(Self::KIND, self).map(EventBody::from)
    }

    /// Whether it can be about `history`. Anyone who may record events could have written it.
    pub(crate) fn describes(&self, history: &[Message]) -> bool {
        self.cut <= self.messages && self.messages <= history.len() && self.kept.iter().all(|place| *place < self.cut)
    }

    /// The places of the messages that are shown, of a history of this `length`.
    pub(crate) fn places(&self, length: usize) -> impl Iterator<Item = usize> {
        self.kept.iter().copied().chain(self.cut..length)
    }
}

impl Shortened {
    pub(crate) const KIND: &str = "memory.shortened";

    pub(crate) fn event(&self) -> Result<EventBody> {
        Custom::new(Self::KIND, self).map(EventBody::from)
    }
}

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
    /// What stands for the turns that are left out,
    pub(crate) summary: Option<String>,
    /// with a line for each that there is room for, which quotes the user.
    pub(crate) ledger: Vec<String>,
    /// There is no room to show those two for now.
    pub(crate) bare: bool,
    /// The correction of estimates, until a provider reports on a request of this shape.
    pub(crate) gauge: Gauge,
}

/// The summary and the ledger of a [`Compacted`].
#[derive(Debug)]
pub(crate) struct Past {
    pub(crate) summary: Option<String>,
    pub(crate) ledger: Vec<String>,
}

/// A result is too large to be shown whole. It has one of the two forms.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shortened {
    message: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<Preview>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

#[derive(Debug)]
pub(crate) enum Form {
    Preview(Preview),
    Digest(String),
}

/// In bytes, so that a better estimator leaves stored sessions as they are.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Preview {
    pub(crate) head: usize,
    pub(crate) tail: usize,
    pub(crate) images: bool,
}

impl Compacted {
    pub(crate) const KIND: &str = "memory.compacted";

    pub(crate) fn event(&self) -> Result<EventBody> {
        Custom::new(Self::KIND, self).map(EventBody::from)
    }

    pub(crate) fn past(&self) -> Past {
        Past { summary: self.summary.clone(), ledger: self.ledger.clone() }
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

    pub(crate) fn new(message: usize, form: Form) -> Self {
        match form {
            Form::Preview(preview) => Self { message, preview: Some(preview), digest: None },
            Form::Digest(digest) => Self { message, preview: None, digest: Some(digest) },
        }
    }

    /// The message's place and its form, unless that is one which this version does not know.
    pub(crate) fn into_form(self) -> Option<(usize, Form)> {
        Some((self.message, self.preview.map(Form::Preview).or(self.digest.map(Form::Digest))?))
    }

    pub(crate) fn event(&self) -> Result<EventBody> {
        Custom::new(Self::KIND, self).map(EventBody::from)
    }
}

//! A session as a list shows it, and changes to its title and labels.

use std::collections::BTreeMap;
use std::{fmt, str::FromStr};

use crate::event::TurnStatus;
use crate::log::{Head, Labels, List, Page, Position};
use crate::{Error, Result, SessionId, SessionKey, Timestamp, label};

/// Where a session's last turn stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionStatus {
    /// It has not ended: it is running, or its process died and nobody has taken over yet.
    Running,
    /// It ended in this way.
    Ended(TurnStatus),
}

impl SessionStatus {
    /// The word for it, which is the value of [`label::STATUS`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => label::RUNNING,
            Self::Ended(ended) => label::status(ended),
        }
    }
}

impl From<TurnStatus> for SessionStatus {
    fn from(ended: TurnStatus) -> Self {
        Self::Ended(ended)
    }
}

impl fmt::Display for SessionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for SessionStatus {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        if word == label::RUNNING {
            return Ok(Self::Running);
        }
        serde_json::from_value(word.into()).map(Self::Ended).map_err(|cause| {
            Error::new("input.invalid_label", format!("the status is neither `running` nor an outcome: {cause}"))
        })
    }
}

impl<Whose> List<Whose> {
    /// Only the sessions whose last turn has this status.
    #[must_use]
    pub fn status(self, status: impl Into<SessionStatus>) -> Self {
        self.label(label::STATUS, status.into().as_str())
    }
}

/// What is known of a session without reading its journal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionSummary {
    /// Its owner and id.
    pub key: SessionKey,
    /// The session that it is part of, such as the one that started this task.
    pub parent: Option<SessionId>,
    /// The title that the host gave it.
    pub title: Option<String>,
    /// The start of its first message, to show where there is no title. Untrusted text is left out.
    pub preview: Option<String>,
    /// Where its last turn stands. `None` if it has had no turn.
    pub status: Option<SessionStatus>,
    /// The number of its last turn, or 0.
    pub turns: u64,
    /// The name of the last turn's agent.
    pub agent: Option<String>,
    /// Whether it has anything [pending](super::Pending).
    pub has_pending: bool,
    /// The host's labels.
    pub labels: Labels,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it was created, a turn began or ended, or a message was delivered, whichever came last.
    pub active_at: Timestamp,
}

impl SessionSummary {
    /// What a list calls it: its title, or else the start of its first message, on one line.
    pub fn shown_title(&self) -> Option<String> {
        self.title.clone().or_else(|| label::title_from(self.preview.as_deref()?))
    }
}

impl From<&Head> for SessionSummary {
    fn from(head: &Head) -> Self {
        let labels = &head.header.labels;
        Self {
            key: head.header.key.clone(),
            parent: head.header.parent.clone(),
            title: labels.get(label::TITLE).cloned(),
            preview: labels.get(label::PREVIEW).cloned(),
            status: labels.get(label::STATUS).and_then(|status| status.parse().ok()),
            turns: labels.get(label::TURNS).and_then(|turns| turns.parse().ok()).unwrap_or_default(),
            agent: labels.get(label::AGENT).cloned(),
            has_pending: labels.contains_key(label::PENDING),
            labels: label::of_host(labels),
            created_at: head.created_at,
            active_at: head.active_at,
        }
    }
}

impl From<&SessionSummary> for Position {
    fn from(summary: &SessionSummary) -> Self {
        Self { at: summary.active_at, session: summary.key.clone() }
    }
}

impl<T> Page<T>
where
    for<'a> &'a T: Into<Position>,
{
    /// The value of [`List::after`] that gives the next page, or `None` if this is the last.
    pub fn next(&self) -> Option<Position> {
        self.items.last().filter(|_| self.has_more).map(Into::into)
    }
}

/// A change to a session's title and labels. What it does not name stays as it is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Relabel {
    /// The new title. A blank one removes the title.
    pub title: Option<String>,
    /// The labels to set and, with `None`, to remove.
    pub labels: BTreeMap<String, Option<String>>,
    /// Also reads the journal, and derives the engine's labels from it again.
    pub rebuild: bool,
}

impl Relabel {
    /// No change.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the title, or removes it if `title` is blank.
    #[must_use]
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Sets a label.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), Some(value.into()));
        self
    }

    /// Removes a label, if the session has it.
    #[must_use]
    pub fn remove(mut self, name: impl Into<String>) -> Self {
        self.labels.insert(name.into(), None);
        self
    }

    /// Derives the engine's labels from the journal again.
    #[must_use]
    pub fn rebuild(self) -> Self {
        Self { rebuild: true, ..self }
    }

    /// `old` with this change to the title and the host's labels.
    ///
    /// # Errors
    ///
    /// `input.invalid_label` if the change names a reserved label or passes a [limit](label). Labels that it does not
    /// name are not checked, since those of an older store may be of any size.
    pub fn apply(&self, old: &Labels) -> Result<Labels> {
        let refuse = |message: String| Err(Error::new("input.invalid_label", message));
        let mut labels = old.clone();
        for (name, value) in &self.labels {
            if name.starts_with(label::RESERVED_PREFIX) {
                let prefix = label::RESERVED_PREFIX;
                return refuse(format!("label names that start with `{prefix}` are reserved; choose another"));
            }
            let Some(value) = value else {
                labels.remove(name);
                continue;
            };
            if name.is_empty()
                || name.len() > label::MAX_NAME_BYTES
                || name.contains(|c| c == ':' || char::is_control(c))
            {
                let limit = label::MAX_NAME_BYTES;
                return refuse(format!(
                    "a label's name must be 1 to {limit} bytes, with no colon or control character"
                ));
            }
            if value.len() > label::MAX_VALUE_BYTES {
                let limit = label::MAX_VALUE_BYTES;
                return refuse(format!("the label `{name}` has {} bytes, and the limit is {limit}", value.len()));
            }
            labels.insert(name.clone(), value.clone());
        }
        if label::of_host(&labels).len() > label::of_host(old).len().max(label::MAX_LABELS) {
            return refuse(format!("a session can have at most {} labels; remove one first", label::MAX_LABELS));
        }
        match self.title.as_deref().map(str::trim) {
            None => {}
            Some("") => _ = labels.remove(label::TITLE),
            Some(title) if title.chars().nth(label::MAX_TITLE_CHARS).is_some() || title.contains(char::is_control) => {
                return refuse(format!("a title must be one line of at most {} characters", label::MAX_TITLE_CHARS));
            }
            Some(title) => _ = labels.insert(label::TITLE.to_owned(), title.to_owned()),
        }
        Ok(labels)
    }
}

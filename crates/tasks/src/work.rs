//! What a task, or each run of a schedule, is asked to do.

use std::time::Duration;

use keelwork_core::{Error, Grant, Grants, Principal, Result, event::TurnSettings, turn::TurnContext};
use serde::{Deserialize, Serialize};

const MAX_PROMPT_BYTES: usize = 64 << 10;

/// What a task, or each run of a schedule, is asked to do. Plain text converts to it.
// Its JSON is stored, and the digest of that tells a repeat from a conflict. So a later field needs a default, and must
// be left out while it has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Work {
    /// The message that the task's turn answers, of up to 64 KiB.
    pub prompt: String,
    /// The task begins with a copy of the parent's closed turns, and not with an empty conversation.
    pub fork: bool,
    /// Its result goes to the parent's inbox, and is answered there.
    pub report: bool,
    /// On whose behalf it runs. `None` means the session's owner.
    pub principal: Option<Principal>,
    /// The most that its tools may do. It gets only those of these that the parent's latest turn had too.
    pub grants: Grants,
    /// The model, tools and limits of its turn. The turn that answers its result has those of the parent's latest turn,
    /// and what the task left of these caps on tokens and money.
    pub settings: TurnSettings,
    /// The seconds from its first run to its deadline, in place of the option `tasks.timeout_seconds`.
    pub timeout_seconds: Option<u32>,
}

impl Work {
    /// The owner's work in a fresh conversation, with no grants, whose result is reported.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self {
            prompt: prompt.into(),
            fork: false,
            report: true,
            principal: None,
            grants: Grants::new(),
            settings: TurnSettings::default(),
            timeout_seconds: None,
        }
    }

    /// Begins with a copy of the parent's closed turns.
    #[must_use]
    pub fn forked(self) -> Self {
        Self { fork: true, ..self }
    }

    /// Keeps the result out of the parent's conversation. It is still in the task's status.
    #[must_use]
    pub fn quiet(self) -> Self {
        Self { report: false, ..self }
    }

    /// Asks for `grant`.
    #[must_use]
    pub fn grant(mut self, grant: impl Into<Grant>) -> Self {
        self.grants.insert(grant.into());
        self
    }

    /// Gives the work to the named agent `name`. If the agent that runs the task has none of that name, the task fails with
    /// `input.unknown_agent`.
    #[must_use]
    pub fn agent(mut self, name: impl AsRef<str>) -> Self {
        self.settings.agent = Some(name.as_ref().into());
        self
    }

    /// Gives its turn `context`, in place of the parent's latest.
    #[must_use]
    pub fn context(mut self, context: TurnContext) -> Self {
        self.settings.context = context;
        self
    }

    /// Sets the time from its first run to its deadline, rounded up to a second.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_seconds: Some(timeout.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let size = self.prompt.len();
        if size > MAX_PROMPT_BYTES {
            let message = format!("the prompt has {size} bytes and the limit is {MAX_PROMPT_BYTES}; make it shorter");
            Err(Error::new("input.too_large", message))
        } else if self.prompt.trim().is_empty() {
            Err(Error::new("input.empty", "the prompt is empty; say what the task is to do"))
        } else if self.timeout_seconds == Some(0) {
            Err(Error::new("input.invalid_setting", "the timeout is 0; give the task a second or more"))
        } else {
            Ok(())
        }
    }
}

impl From<&str> for Work {
    fn from(prompt: &str) -> Self {
        Self::new(prompt)
    }
}

impl From<String> for Work {
    fn from(prompt: String) -> Self {
        Self::new(prompt)
    }
}

/// An id stands in URLs, in command lines and in what a model reads, so it is kept plain.
pub(crate) fn check_id(id: &str, max_bytes: usize) -> Result<()> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte));
    if is_plain && id.len() <= max_bytes && id.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Ok(());
    }
    let rule = format!("up to {max_bytes} ASCII letters, digits and `._-:@`, beginning with a letter or a digit");
    Err(Error::new("input.invalid_id", format!("the id is not plain; use {rule}")))
}

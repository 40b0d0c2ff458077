//! The hook that rewrites or refuses text before it is stored or shown.

use std::{fmt, sync::Arc, time::Duration};

use crate::hook::HookError;
use crate::turn::TurnContext;
use crate::{BoxFuture, Principal, SessionKey};

type Check = dyn Fn(GuardRequest) -> BoxFuture<'static, Result<Guarded, HookError>> + Send + Sync;

/// Rewrites or refuses text before it is stored or shown. If it fails, panics or takes too long, the text is refused.
///
/// It may be asked about the same words again, and about its own output. So it should give the same answer each time,
/// and leave its own output as it is.
///
/// ```
/// use keelwork_core::guardrail::{Guarded, Guardrail, Subject};
///
/// let guardrail = Guardrail::new("codename", |request| async move {
///     Ok(Guarded::Replace(request.text.replace("Bluebird", "the project")))
/// })
/// .on([Subject::Reply])
/// .hold_back("Bluebird".len());
/// ```
///
/// # What is checked
///
/// Guardrails run after secrets are redacted and before admission hooks. A refusal's reason is stored and shown. A
/// failure is `hook.failed`, and its error is not stored, since it may quote the text. If a guardrail cannot reach its
/// service about a reply, that is an outage, and the model is asked again later. `mask` and `block` also find a match
/// in text with JSON's escapes.
///
/// | Subject | Also covers |
/// | --- | --- |
/// | `Message` | File names, steering, the inbox, a comment on a decision, a settlement's evidence, and the prompt of a task or schedule |
/// | `Result` | Errors, late results, details, progress and `reconcile` evidence. If a client tool's result is refused, the client gets `turn.refused` and the wait stays open |
/// | `Reply` | Typed output, questions of `ask_user`, and summaries and digests. Memory does without a refused summary or digest. A refused reply's cost still counts |
/// | `Arguments` | Each key and value. An approver's edit is never rewritten: if a guardrail would change it, the decision is refused |
///
/// A withheld result has `withheld` set, and its call keeps its status. A hosted tool's citation, source or suggested
/// search is left out if a guardrail would change its address or markup. A task's result is checked as that task's
/// reply, and not again in its parent's inbox.
///
/// A guardrail is asked about each part of a message, and about each key and value of an answer or a client's result.
/// Over 256 parts or 10,000 values is `input.too_large`.
///
/// With a guardrail, the `chat` span leaves out the reply, and the turn's span has it as it was stored. No partial
/// output streams while one checks replies, and no `tool.delta` while one checks arguments. A loop or gate of your own
/// asks them with `Guardrails::of(turn, subject)`.
#[derive(Clone)]
#[must_use]
pub struct Guardrail {
    rules: GuardrailRules,
    check: Arc<Check>,
}

crate::port!(Guardrail, "guardrail");

/// When and how a [`Guardrail`] is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuardrailRules {
    /// What errors and logs call it.
    pub name: String,
    /// What it is asked about.
    pub subjects: Vec<Subject>,
    /// How many characters at the end of an unfinished reply are not yet shown. `None` means all of them.
    pub hold_back: Option<usize>,
    /// How long one answer may take.
    pub timeout: Duration,
}

impl Guardrail {
    /// A guardrail for every [`Subject`]. It has 10 seconds for each answer, and a reply is shown only once it is whole.
    pub fn new<F>(name: impl Into<String>, check: impl Fn(GuardRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Guarded, HookError>> + Send + 'static,
    {
        let rules = GuardrailRules {
            name: name.into(),
            subjects: vec![Subject::Message, Subject::Result, Subject::Reply, Subject::Arguments],
            hold_back: None,
            timeout: Duration::from_secs(10),
        };
        Self { rules, check: Arc::new(move |request| Box::pin(check(request))) }
    }

    /// Has it asked about these subjects only.
    pub fn on(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        self.rules.subjects = subjects.into_iter().collect();
        self
    }

    /// Lets a reply stream, all but its last `characters`. Give the length of the longest text that the guardrail
    /// rewrites or refuses, since the start of a longer one could be shown before it is recognised.
    ///
    /// With several guardrails, the lengths add up.
    ///
    /// A streaming guardrail is asked as chunks arrive, with `is_partial` set, about the reply's last kilobyte or two.
    /// Chunks that arrive while it works are checked together. If it refuses, the stream stops there, and the verdict
    /// on the whole reply counts. If it rewrites text that was already shown, clients get `model.retry` and then the
    /// reply as it is stored.
    pub fn hold_back(mut self, characters: usize) -> Self {
        self.rules.hold_back = Some(characters);
        self
    }

    /// Sets how long one answer may take.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.rules.timeout = timeout;
        self
    }

    /// When and how it is asked.
    pub fn rules(&self) -> &GuardrailRules {
        &self.rules
    }

    /// Gives its answer, with no timeout.
    pub async fn check(&self, request: GuardRequest) -> Result<Guarded, HookError> {
        (self.check)(request).await
    }
}

impl fmt::Debug for Guardrail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guardrail").field("rules", &self.rules).finish_non_exhaustive()
    }
}

/// What kind of text a [`Guardrail`] is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A person's words: a message, an answer, a comment on a decision, a settlement's evidence, a task's prompt or a
    /// title.
    Message,
    /// What a tool gives: its result, error, details, progress and evidence. Also the data of a prompt hook.
    Result,
    /// A model's text, its reasoning, and the questions that it asks with `ask_user`.
    Reply,
    /// A key or a value in the arguments of a model's call. The tool is given what the guardrail leaves.
    Arguments,
}

/// Text that is not yet stored or shown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuardRequest {
    /// The text, as the guardrails before this one left it.
    pub text: String,
    /// What kind of text it is.
    pub subject: Subject,
    /// The session, with its owner.
    pub session: SessionKey,
    /// Who sends the message, or on whose behalf the turn runs. For a tool's evidence it is the session's owner.
    pub principal: Principal,
    /// The context of the turn or the message.
    pub context: TurnContext,
    /// The tool whose result or arguments it is.
    pub tool: Option<Arc<str>>,
    /// It is a model's reasoning, and not its answer.
    pub is_reasoning: bool,
    /// It is a stretch of a reply that is still being written. The guardrail is asked about the whole reply afterwards.
    pub is_partial: bool,
}

impl GuardRequest {
    /// A request about empty text, with no context.
    pub fn new(subject: Subject, session: SessionKey, principal: Principal) -> Self {
        Self {
            text: String::new(),
            subject,
            session,
            principal,
            context: TurnContext::default(),
            tool: None,
            is_reasoning: false,
            is_partial: false,
        }
    }
}

/// A [`Guardrail`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guarded {
    /// Leave the text as it is.
    Pass,
    /// Use this text instead.
    Replace(String),
    /// None of the text may be used. The reason is shown and stored, so it should not quote the text.
    Refuse(String),
}

//! The hooks through which a host steers a turn. Subscribers only watch. To rewrite or refuse text, see
//! [`guardrail`](crate::guardrail).
//!
//! Each hook is a trait with its own result type, and an async closure of the same shape implements it. All but
//! [`Roles`], [`OwnerCap`], [`OwnerModel`], [`SpendGroup`] and [`Today`] are lists, asked in the order in which they were
//! added. A hook that fails or panics refuses what it was asked about, or fails the turn if there is nothing to refuse. If its error is an
//! [outage](Error::is_outage), nothing runs and nothing is refused for good: the turn is interrupted and tried again.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use crate::event::TurnSettings;
use crate::log::Header;
use crate::message::{Parts, ToolCall};
use crate::model::ModelSettings;
use crate::sessions::{EventStream, Input};
use crate::tool::{Effect, Skill};
use crate::turn::TurnInfo;
use crate::{CallId, Error, Principal, Result, Role, SessionKey, Usd};

/// A hook's error. Anything converts to it with `?`.
pub type HookError = Box<dyn std::error::Error + Send + Sync>;

macro_rules! hook {
    ($(#[$doc:meta])* $port:literal, $name:ident::$method:ident($input:ty) -> $output:ty) => {
        $(#[$doc])*
        #[async_trait]
        pub trait $name: Send + Sync + 'static {
            /// Gives the hook's answer.
            async fn $method(&self, request: $input) -> Result<$output, HookError>;
        }

        #[async_trait]
        impl<H, F> $name for H
        where
            H: Fn($input) -> F + Send + Sync + 'static,
            F: Future<Output = Result<$output, HookError>> + Send,
        {
            async fn $method(&self, request: $input) -> Result<$output, HookError> {
                self(request).await
            }
        }

        crate::port!(dyn $name, $port);
    };
}

// Declared here, since it uses the macro.
mod prompt;
mod tenant;
pub use prompt::{Placed, Placement, PromptSection};
pub use tenant::{ChosenModel, Group, OWNER_MODEL_MISSING, OwnerModel, OwnerModelRequest, SpendGroup};

hook! {
    /// Decides whether new input is taken: a turn, a steering message or an inbox entry. Nothing is stored before.
    "admission", Admission::admit(AdmissionRequest) -> Admit
}
hook! {
    /// Gives today's date for a turn's user, as one line, each time a turn begins or resumes. The session's first date
    /// goes in the system prompt and later ones in notes, so the provider's cache holds across midnight.
    "today", Today::date(TurnInfo) -> String
}
hook! {
    /// Chooses the model and its settings for one step.
    "step", PrepareStep::prepare(StepRequest) -> ModelSettings
}
hook! {
    /// Names the skills to load for a turn's message, before the model is asked. The choice is recorded.
    "skill-matcher", SkillMatcher::choose(SkillRequest) -> Vec<String>
}
hook! {
    /// Looks up a principal's role for each call, in place of the role that the turn was started with.
    "roles", Roles::role(TurnInfo) -> Role
}
hook! {
    /// Looks up what a turn's owner may spend in the budget's period, across sessions and processes. It is asked before
    /// the first model call, each time a turn begins or resumes.
    "owner-cap", OwnerCap::cap(TurnInfo) -> Cap
}
hook! {
    /// Changes a call's arguments, before policy and approval. What it returns is validated again.
    "rewrite", Rewrite::rewrite(CallRequest) -> Rewritten
}
hook! {
    /// Judges a call by its final arguments, and again when an approved or interrupted call is about to run. The
    /// strictest verdict counts.
    "policy", Policy::check(CallRequest) -> Verdict
}
hook! {
    /// May decide an approval before a person is asked. The first that decides counts.
    "reviewer", Reviewer::review(ReviewRequest) -> Review
}
hook! {
    /// Judges typed output that fits its schema. What it rejects goes back to the model, as a mismatch does.
    "output-check", OutputCheck::check(OutputRequest) -> Checked
}
hook! {
    /// Judges a reply that would complete the turn.
    "completion", Completion::check(CompletionRequest) -> Done
}

/// Deletes what is kept outside the store for a session that is removed, pruned or erased. It is asked about each of
/// the session's children too, and may be asked more than once. An async closure is [`removed`](Self::removed) alone.
#[async_trait]
pub trait Removal: Send + Sync + 'static {
    /// Asked once the removal has been allowed, while the session can still be read. `journal` is read only as far as
    /// it is polled, and gives `store.corrupt` for a damaged session. An error stops the removal.
    async fn removing(&self, session: &SessionKey, journal: EventStream) -> Result<(), HookError> {
        let _ = (session, journal);
        Ok(())
    }

    /// Asked just after the removal, so it cannot refuse: a failure is logged. A kill between the two skips it.
    ///
    /// An owner's erasure asks just before instead, and stops at an error, so that a repeat misses no session.
    async fn removed(&self, session: Header) -> Result<(), HookError>;
}

#[async_trait]
impl<H, F> Removal for H
where
    H: Fn(Header) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HookError>> + Send,
{
    async fn removed(&self, session: Header) -> Result<(), HookError> {
        self(session).await
    }
}

crate::port!(dyn Removal, "removal");

/// Input that is not yet taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdmissionRequest {
    /// The session.
    pub session: SessionKey,
    /// Who asks.
    pub principal: Principal,
    /// What they ask.
    pub input: Input,
    /// What they chose for the turn, with its context.
    pub settings: TurnSettings,
    /// The model that will read it, as the [`OwnerModel`] hook chose.
    pub model: ChosenModel,
}

impl AdmissionRequest {
    /// A request with the default settings.
    pub fn new(session: SessionKey, principal: Principal, input: Input) -> Self {
        Self { session, principal, input, settings: TurnSettings::default(), model: ChosenModel::Configured }
    }
}

/// An [`Admission`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admit {
    /// No objection.
    Allow,
    /// The caller gets `turn.refused` with this reason.
    Refuse(String),
}

/// A model request that is about to be made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepRequest {
    /// The turn.
    pub turn: TurnInfo,
    /// The step's place in the turn, from 1.
    pub step: u32,
    /// What would be used. Return it, changed or not.
    pub settings: ModelSettings,
}

impl StepRequest {
    /// A request of these values.
    pub fn new(turn: TurnInfo, step: u32, settings: ModelSettings) -> Self {
        Self { turn, step, settings }
    }
}

/// A message that skills may be chosen for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SkillRequest {
    /// The turn.
    pub turn: TurnInfo,
    /// The message that began it.
    pub message: Parts,
    /// The agent's skills.
    pub skills: Arc<[Arc<Skill>]>,
}

impl SkillRequest {
    /// A request of these values.
    pub fn new(turn: TurnInfo, message: Parts, skills: Arc<[Arc<Skill>]>) -> Self {
        Self { turn, message, skills }
    }
}

/// An [`OwnerCap`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cap {
    /// Whatever the budget's options give every owner.
    Configured,
    /// This much in a period.
    AtMost(Usd),
    /// No cap. What the owner spends meanwhile is not counted against a later one.
    Unlimited,
}

/// A call at the gate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallRequest {
    /// The turn, with its principal and grants.
    pub turn: TurnInfo,
    /// The call's id.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
    /// The tool's effect.
    pub effect: Effect,
    /// The arguments, which fit the tool's schema.
    pub arguments: Arc<Value>,
    /// The conversation holds untrusted content, so the model may be acting on an attacker's words.
    pub after_untrusted: bool,
}

impl CallRequest {
    /// A request for `call` as it was asked for.
    pub fn new(turn: TurnInfo, call: &ToolCall, effect: Effect) -> Self {
        Self {
            turn,
            call: call.id.clone(),
            tool: call.name.clone(),
            effect,
            arguments: call.arguments.clone(),
            after_untrusted: false,
        }
    }
}

/// A [`Rewrite`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rewritten {
    /// Leave the arguments.
    Keep,
    /// Use these instead.
    Replace(Value),
}

/// A [`Policy`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No objection. An approval that the call needs for another reason is still needed.
    Allow,
    /// As `Allow`, and the conversation's untrusted content is no reason to ask about this call.
    AllowAfterUntrusted,
    /// The call needs approval, for this reason.
    Ask(String),
    /// The call is refused, and the model is told this.
    Deny(String),
}

/// A call that needs approval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReviewRequest {
    /// The call, with its final arguments.
    pub call: CallRequest,
    /// Why it needs approval.
    pub reason: String,
    /// Approving it may repeat an effect: that of a call whose outcome is unknown, or of one that a fork left out.
    pub repeats_unknown: bool,
}

impl ReviewRequest {
    /// A request for a call that repeats no unknown one.
    pub fn new(call: CallRequest, reason: String) -> Self {
        Self { call, reason, repeats_unknown: false }
    }
}

/// A [`Reviewer`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Review {
    /// The call may run.
    Approve,
    /// The call is refused, and the model is told this.
    Deny(String),
    /// Leave it to the next reviewer, and at last to a person.
    Defer,
}

/// Typed output that is not yet accepted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutputRequest {
    /// The turn.
    pub turn: TurnInfo,
    /// The output, which fits the turn's schema.
    pub output: Arc<Value>,
}

impl OutputRequest {
    /// A request of these values.
    pub fn new(turn: TurnInfo, output: Arc<Value>) -> Self {
        Self { turn, output }
    }
}

/// An [`OutputCheck`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checked {
    /// No objection.
    Accept,
    /// The model is told this and answers again, within `loop.output_retries`.
    Reject(String),
}

/// A reply that would complete a turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompletionRequest {
    /// The turn.
    pub turn: TurnInfo,
    /// The reply.
    pub reply: Parts,
}

impl CompletionRequest {
    /// A request of these values.
    pub fn new(turn: TurnInfo, reply: Parts) -> Self {
        Self { turn, reply }
    }
}

/// A [`Completion`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Done {
    /// The turn may complete.
    Accept,
    /// The model is told this and goes on, within `loop.completion_retries`.
    Continue(String),
}

/// Awaits a hook, or other code of the host's.
///
/// # Errors
///
/// `hook.failed`, naming `what` it was, if it fails or panics. It is retryable if the cause is a retryable [`Error`] or a
/// failed connection.
pub async fn attempt<T>(what: &str, hook: impl Future<Output = Result<T, HookError>>) -> Result<T> {
    match crate::unwind::catch(hook).await {
        Some(Ok(answer)) => Ok(answer),
        Some(Err(cause)) => Err(failure(what, Some(cause))),
        None => Err(failure(what, None)),
    }
}

/// With no `cause`, the hook panicked.
fn failure(what: &str, cause: Option<HookError>) -> Error {
    match cause {
        Some(cause) => Error::new("hook.failed", format!("the {what} hook failed: {cause}"))
            .with_retryable(crate::outage::is_temporary(&*cause))
            .with_source(cause),
        None => Error::panicked("hook.failed", format_args!("the {what} hook")),
    }
}

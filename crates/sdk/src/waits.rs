//! Ending a session's waits: deciding, answering, signalling and cancelling.

use std::sync::Arc;

use keelwork_core::event::{ApprovalDecided, ApprovalRequested, Signal, Wait};
use keelwork_core::sessions::{Answer, CancelCall, Decide, Pending, SendSignal, Start};
use keelwork_core::state::{Approval, SessionState};
use keelwork_core::{ApprovalId, CallId, Error, Key, Result, Role, TurnNumber, WaitId, plugin::Ports};
use keelwork_support::redaction::{redact, redact_json};
use serde::Serialize;
use serde_json::Value;

use crate::{Continuation, Decision, Session, owner_model::Recipient};

/// What a [`Continuation`] stores before it follows the turn that waited for it.
#[derive(Debug)]
pub(crate) enum EndOfWait {
    Decide(ApprovalId, Decision),
    Answer(WaitId, Value),
    CancelCall(CallId),
}

impl Session {
    /// All that it and its delegated turns wait for, approvals included. The time of some may have passed.
    pub async fn waits(&self) -> Result<Vec<Arc<Wait>>> {
        let state = self.state().await?;
        let below = self.pending_below(&state).await?.into_iter().filter_map(|pending| match pending {
            Pending::Approval(request) => Some(Arc::new(Wait::from(&*request))),
            Pending::Wait(wait) => Some(wait),
            Pending::Unknown(_) | Pending::Overdue { .. } => None,
        });
        Ok(state.waits().chain(below).collect())
    }

    /// The approvals that nobody has decided, in call order, and then those of its delegated turns. Some may have expired.
    pub async fn approvals(&self) -> Result<Vec<Arc<ApprovalRequested>>> {
        let state = self.state().await?;
        let below = self.pending_below(&state).await?.into_iter();
        let below =
            below.filter_map(|pending| if let Pending::Approval(request) = pending { Some(request) } else { None });
        Ok(state.pending_approvals().map(|approval| approval.request).chain(below).collect())
    }

    /// Its approvals, other waits and unknown calls, and then those of its delegated turns.
    pub async fn pending(&self) -> Result<Vec<Pending>> {
        let state = self.state().await?;
        let below = self.pending_below(&state).await?;
        Ok(Pending::of(&state).chain(below).collect())
    }

    /// What is pending in the turns that it delegated. `state` is its own.
    pub(crate) async fn pending_below(&self, state: &SessionState) -> Result<Vec<Pending>> {
        if state.delegations().next().is_none() {
            Ok(Vec::new())
        } else {
            self.sessions().pending_below(self.key()).await
        }
    }

    /// Stores an approval, then continues the turn. Like every way to end a wait, it is [detached](Continuation::detached).
    pub fn approve(&self, approval: impl Into<ApprovalId>) -> Continuation {
        self.continue_with(approval, Decision::approve())
    }

    /// Stores a denial, then continues the turn.
    pub fn deny(&self, approval: impl Into<ApprovalId>) -> Continuation {
        self.continue_with(approval, Decision::deny())
    }

    /// Stores a decision, which may have a comment or other arguments, then continues the turn.
    pub fn continue_with(&self, approval: impl Into<ApprovalId>, decision: Decision) -> Continuation {
        self.continuation(Ok(EndOfWait::Decide(approval.into(), decision)))
    }

    /// Only stores a decision, and leaves the turn to a worker or to [`follow`](Self::follow).
    ///
    /// # Errors
    ///
    /// Those of [`Sessions::decide`](keelwork_core::sessions::Sessions::decide), `approval.forbidden` for a guest, and
    /// `approval.invalid_arguments`. With a comment or arguments, also `turn.refused` from an admission hook.
    pub async fn decide(&self, approval: impl Into<ApprovalId>, decision: Decision) -> Result<Approval> {
        self.store_decision(approval.into(), decision, &Ports::new()).await
    }

    /// Stores the answer to a question, or the result of a client's tool, then continues the turn. Only whoever began
    /// the turn may answer, and the same answer again is harmless.
    ///
    /// The errors are those of [`Sessions::answer`](keelwork_core::sessions::Sessions::answer), and `turn.refused` from
    /// an admission hook. The wait then stays open.
    pub fn answer(&self, wait: impl Into<WaitId>, value: impl Serialize) -> Continuation {
        self.continuation(to_json(value).map(|value| EndOfWait::Answer(wait.into(), value)))
    }

    /// Only stores an [answer](Self::answer), and leaves its turn, which it returns, to a worker or to
    /// [`follow`](Self::follow).
    pub async fn store_answer(&self, wait: impl Into<WaitId>, value: impl Serialize) -> Result<TurnNumber> {
        let end = EndOfWait::Answer(wait.into(), to_json(value)?);
        self.end_wait(end, &Ports::new()).await
    }

    /// Ends a call's wait early, then continues the turn. An approval's call does not run. A durable tool is given an
    /// error that [is cancelled](keelwork_core::tool::ToolError::is_cancelled), and may still undo its steps.
    pub fn cancel_call(&self, call: impl Into<CallId>) -> Continuation {
        self.continuation(Ok(EndOfWait::CancelCall(call.into())))
    }

    /// Stores the signal `name`, and lets the call that waits for it go on in the background. If none waits yet, the
    /// signal is kept. It returns `false` if the session has had the same signal.
    ///
    /// # Errors
    ///
    /// Those of [`Sessions::signal`](keelwork_core::sessions::Sessions::signal). A handle that
    /// [acts as](Self::acting_as) a lesser role than the owner's gets `wait.forbidden`.
    pub async fn signal(&self, name: impl AsRef<str>, value: impl Serialize) -> Result<bool> {
        self.signal_once(Key::random(), name, value).await
    }

    /// As [`signal`](Self::signal), under the sender's own `key`, such as a webhook's id. The same key for another
    /// signal is `wait.key_conflict`.
    pub async fn signal_once(
        &self,
        key: impl AsRef<str>,
        name: impl AsRef<str>,
        value: impl Serialize,
    ) -> Result<bool> {
        let value = to_json(value)?;
        let value = self.recipient_of_answer().await?.redacted(value)?;
        let mut signal = Signal::new(Key::new(name)?, value, self.principal.id.clone());
        signal.key = Key::new(key)?;
        let mut send = SendSignal::new(self.key().clone(), signal);
        send.role = self.role();
        let is_new = self.sessions().signal(send).await?;
        self.wake();
        Ok(is_new)
    }

    /// Stores `end`, and gives the turn that waited. `ports` are those that the turn will be continued with.
    pub(crate) async fn end_wait(&self, end: EndOfWait, ports: &Ports) -> Result<TurnNumber> {
        match end {
            EndOfWait::Decide(approval, decision) => Ok(self.store_decision(approval, decision, ports).await?.turn),
            EndOfWait::Answer(wait, value) => {
                let recipient = self.recipient_of_answer().await?;
                let value = self.guard_answer(&wait, recipient.redacted(value)?, ports).await?;
                // The model may read it, so it is held to the rules of a message.
                self.admit(value.as_str().map_or_else(|| value.to_string(), str::to_owned).into(), &recipient).await?;
                let mut answer = Answer::new(self.key().clone(), wait, value);
                answer.principal = self.principal.clone();
                self.sessions().answer(answer).await
            }
            EndOfWait::CancelCall(call) => {
                let mut cancel = CancelCall::new(self.key().clone(), call);
                cancel.principal = self.principal.clone();
                self.sessions().cancel_call(cancel).await
            }
        }
    }

    fn continuation(&self, end: Result<EndOfWait>) -> Continuation {
        // The turn may be someone else's, and a worker would continue it too, so this caller's leaving does not cancel it.
        Continuation::new(self.clone(), Start::Resume, end.map(|end| Some(Box::new(end)))).detached()
    }

    async fn store_decision(&self, approval: ApprovalId, decision: Decision, ports: &Ports) -> Result<Approval> {
        if self.role() < Role::User {
            return Err(Error::new(
                "approval.forbidden",
                "a guest cannot decide an approval; ask someone with the role user or higher",
            ));
        }
        let steps = self.agent.steps();
        let mut decided = ApprovalDecided::new(approval, decision.approved, self.principal.id.clone());
        if decision.comment.is_some() || decision.arguments.is_some() {
            let recipient = self.recipient_of_answer().await?;
            if let Some(comment) = decision.comment {
                decided.comment = Some(self.guard_text(redact(&recipient.secrets, comment), ports).await?);
            }
            decided.arguments = decision.arguments.map(|it| recipient.redacted(it)).transpose()?.map(Arc::new);
            if let Some(arguments) = &decided.arguments {
                self.guard_edit(arguments, ports).await?;
            }
            // The model reads both, so they are held to the rules of a message.
            for text in decided.comment.iter().cloned().chain(decided.arguments.as_deref().map(Value::to_string)) {
                self.admit(text.into(), &recipient).await?;
            }
        }
        if let Some(arguments) = &decided.arguments
            && let Some(asked) = self.approvals().await?.into_iter().find(|asked| asked.approval == decided.approval)
        {
            steps.tools().check_arguments(&asked.tool, arguments, ports)?;
        }
        let mut decide = Decide::new(self.key().clone(), decided);
        decide.role = self.role();
        self.sessions().decide(decide).await
    }
}

impl Recipient {
    /// `value` as JSON, without the secrets.
    pub(crate) fn redacted(&self, value: impl Serialize) -> Result<Value> {
        Ok(redact_json(&self.secrets, to_json(value)?))
    }
}

fn to_json(value: impl Serialize) -> Result<Value> {
    serde_json::to_value(value)
        .map_err(|cause| Error::new("wait.invalid_answer", format!("the value is not JSON: {cause}")))
}

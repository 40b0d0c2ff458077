//! Coming to a wait: giving its answer if it has ended, and otherwise opening it.
//!
//! Nothing here ends a wait, not even one whose time has passed. Only a commit that sees it open may.

use std::{mem::discriminant, sync::Arc};

use keelwork_core::event::{ApprovalRequested, EventBody, Wait, WaitEnd, WaitKind};
use keelwork_core::tool::{ToolError, WaitSpec};
use serde_json::{Value, json};

use super::stretch::{Halt, Interruption, Stretch};

/// The most options of one question.
const MAX_OPTIONS: usize = 100;

impl Stretch {
    pub(super) async fn take_wait(&self, spec: WaitSpec) -> Result<Option<Arc<Value>>, Halt> {
        let WaitSpec { name, mut kind, schema, within, .. } = spec;
        match self.answer_of(&name, |stored| discriminant(stored) == discriminant(&kind))? {
            Some(WaitEnd::Answered { value, .. }) => return Ok(Some(value)),
            Some(_) => return Ok(None),
            None => {}
        }
        if matches!(kind, WaitKind::Signal { .. }) {
            self.claim_signal(&name).await?;
        }
        let schema = match &mut kind {
            WaitKind::Question { options, .. } if options.len() > MAX_OPTIONS => {
                return Err(Halt::failed(format!("a question can have at most {MAX_OPTIONS} options")));
            }
            WaitKind::Question { question, options, .. } => {
                *question = self.clean(question);
                options.iter_mut().for_each(|option| *option = self.clean(option));
                Some(if options.is_empty() { schema() } else { json!({ "type": "string", "enum": options }) })
            }
            WaitKind::Signal { .. } => Some(schema()),
            WaitKind::Client { .. }
            | WaitKind::Timer
            | WaitKind::Agent { .. }
            | WaitKind::Approval { .. }
            | WaitKind::Settlement { .. }
            | WaitKind::Retry { .. } => None,
        };
        let mut wait = self.new_wait(&name, kind);
        wait.schema = schema.map(Arc::new);
        wait.expires_at = Some(self.turn.now() + within.unwrap_or(self.limits.wait));
        Err(self.suspend(vec![EventBody::WaitOpened(Arc::new(wait))]).into())
    }

    /// A signal's name serves one wait in a session and the turns that it delegates.
    async fn claim_signal(&self, name: &str) -> Result<(), Halt> {
        let is_new_here = self.turn.with_state(|state| state.signal_wait(name).is_none());
        if is_new_here && self.turn.claim_signal(name.into()).await.map_err(Interruption::Failed)? {
            return Ok(());
        }
        Err(Halt::failed(format!("the signal `{name}` has served another wait of this session; put an id in its name")))
    }

    /// Lets the step `name` go on once a person has approved it.
    pub(super) fn approval_of_step(&self, name: &str, reason: String) -> Result<(), Halt> {
        match self.answer_of(name, |kind| matches!(kind, WaitKind::Approval { .. }))? {
            Some(WaitEnd::Decided(decision)) if decision.approved => return Ok(()),
            Some(_) => return Err(Halt::failed(format!("the step `{name}` was not approved"))),
            None => {}
        }
        let now = self.turn.now();
        let requester = self.context.principal().id.clone();
        let mut request = ApprovalRequested::new(&self.call, reason, requester, now + self.limits.approval);
        request.requested_at = Some(now);
        request.arguments = self.arguments.clone();
        request.repeats = vec![self.call.id.clone()];
        request.approver = self.with_call(|_, call| call.approver())?;
        request.step = Some(name.into());
        Err(self.suspend(vec![EventBody::ApprovalRequested(Arc::new(request))]).into())
    }

    /// How the call's latest wait of this name and kind ended. `None` if it has had none.
    pub(super) fn answer_of(&self, name: &str, is_kind: impl Fn(&WaitKind) -> bool) -> Result<Option<WaitEnd>, Halt> {
        let latest = self.with_call(|state, call| {
            let latest = state.waits_named(call, name).rfind(|it| !it.is_void && is_kind(&it.wait.kind));
            latest.map(|it| it.end.clone())
        })?;
        match latest {
            None => Ok(None),
            Some(None) => Err(Interruption::Waits.into()),
            Some(Some(WaitEnd::Cancelled { .. })) => Err(Halt::Error(ToolError::cancelled())),
            Some(end) => Ok(end),
        }
    }

    pub(super) fn new_wait(&self, name: &str, kind: WaitKind) -> Wait {
        let mut wait = Wait::new(kind);
        wait.call = Some(self.call.id.clone());
        wait.tool = Some(self.tool.definition().name().into());
        wait.name = Some(name.into());
        wait
    }
}

//! Whether a call needs a decision, and whether it has one.

use std::sync::Arc;

use keelwork_core::event::{ApprovalCancelled, ApprovalDecided, ApprovalRequested, EventBody, WaitEnd};
use keelwork_core::hook::{self, Review, ReviewRequest, Reviewer};
use keelwork_core::message::{Part, ToolResult};
use keelwork_core::state::{Approval, ApprovalStatus, OpenCall};
use keelwork_core::{CallId, Result, Role, catch_panic};
use serde_json::Value;

use crate::repeats::{self, Repeats};
use crate::{check::Passed, gate::TurnGate};

pub(crate) enum Consent {
    /// It was approved, or needs no approval.
    Given,
    Awaited,
    /// What to tell the model.
    Withheld(String),
    Cancelled,
}

/// Why a call needs approval, if it does.
struct Need {
    reasons: Vec<String>,
    approver: Option<Role>,
    repeats: Vec<CallId>,
}

impl TurnGate<'_> {
    /// The call's approval. One that was asked for in another workspace is cancelled, so the call asks again.
    pub(crate) fn approval_of(&self, call: &OpenCall) -> Result<Option<Approval>> {
        let Some(approval) = self.turn.with_state(|state| state.approval_of(call)) else { return Ok(None) };
        let here = self.catalog.get(&call.call.name).and_then(|registered| registered.tool.rules().workspace.as_ref());
        if !approval.is_usable() || approval.request.workspace.as_ref() == here {
            return Ok(Some(approval));
        }
        self.cancel(&approval).map(|()| None)
    }

    /// Voids the approval, if any, of a call that will not use it.
    pub(crate) fn withdraw_approval(&self, call: &OpenCall) -> Result<()> {
        let approval = self.turn.with_state(|state| state.approval_of(call));
        let unused = |it: &Approval| it.is_usable() && !it.is_expired(self.turn.now()) && !call.is_durable();
        approval.filter(unused).map_or(Ok(()), |approval| self.cancel(&approval))
    }

    pub(crate) async fn consent(
        &self,
        call: &OpenCall,
        passed: &Passed<'_>,
        approval: Option<Approval>,
    ) -> Result<Consent> {
        let Passed { tool, request, asks } = passed;
        let repeated = match self.repeats(call, passed).await? {
            Repeats::Waiting(refusal) => return Ok(Consent::Withheld(refusal)),
            Repeats::Earlier(repeated) => repeated,
        };
        let Some(rule) = catch_panic(async { tool.approval_rule(&request.arguments) }).await else {
            return Ok(Consent::Withheld("the tool's approval rule panicked.".into()));
        };
        let (own, approver) = rule.unzip();
        let listed = self.gate.options.ask.iter().any(|name| tool.answers_to(name));
        let configured = listed.then(|| "the configuration asks for approval of this tool".to_owned());
        let need = Need {
            reasons: repeats::reason(&repeated)
                .into_iter()
                .chain(asks.iter().cloned())
                .chain(own.or(configured))
                .collect(),
            approver: approver.flatten(),
            repeats: repeated.into_iter().map(|repeat| repeat.id).collect(),
        };
        let Some(approval) = approval else { return self.ask(call, passed, need).await };
        if approval.is_usable() && !covers(&approval, &need, call, &request.arguments) {
            self.cancel(&approval)?;
            return self.ask(call, passed, need).await;
        }
        // Someone else's approval, or a pending or delegated call's, may have to wait for the session through no fault of the call.
        let may_be_kept_waiting =
            approval.request.approver.is_some() || call.is_pending() || request.turn.started.depth > 0;
        let must_be_fresh = call.dispatch.is_none() && !may_be_kept_waiting;
        Ok(match approval.status {
            ApprovalStatus::Pending => Consent::Awaited,
            ApprovalStatus::Approved if !(must_be_fresh && approval.is_expired(self.turn.now())) => Consent::Given,
            ApprovalStatus::Approved | ApprovalStatus::Expired => Consent::Withheld("its approval expired.".into()),
            ApprovalStatus::Denied => Consent::Withheld(denial(approval.decision.and_then(|it| it.comment).as_deref())),
            ApprovalStatus::Cancelled => Consent::Cancelled,
        })
    }

    /// Tells the model that `result` is for other arguments than it gave, if an approver changed them.
    pub(crate) fn tell_of_edit(&self, call: &OpenCall, result: &mut ToolResult) {
        let edited = self.turn.with_state(|state| {
            state.waits_of(call).rev().find_map(|wait| match &wait.end {
                Some(WaitEnd::Decided(decision)) => decision.arguments.clone(),
                _ => None,
            })
        });
        if let Some(arguments) = edited.filter(|_| call.is_by_model()) {
            let note = Part::text(format!("The approver changed the arguments, and the call ran with: {arguments}\n"));
            result.parts = std::iter::once(note).chain(result.parts.iter().cloned()).collect();
        }
    }

    async fn ask(&self, call: &OpenCall, passed: &Passed<'_>, need: Need) -> Result<Consent> {
        let Passed { tool, request, .. } = passed;
        if need.reasons.is_empty() {
            return Ok(Consent::Given);
        }
        let mut review = ReviewRequest::new(request.clone(), self.clean(need.reasons.join("; ")));
        review.repeats_unknown = !need.repeats.is_empty();
        // No hook stands in for a second person.
        let verdict = match need.approver {
            Some(_) => Ok(Review::Defer),
            None => self.review(&review).await,
        };
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => return Ok(Consent::Withheld(error.message().into())),
        };
        let expires_at = self.turn.now() + self.gate.approval_time_of(tool);
        let mut asked =
            ApprovalRequested::new(&call.call, review.reason, request.turn.started.principal.id.clone(), expires_at);
        asked.requested_at = Some(self.turn.now());
        asked.tool = request.tool.clone();
        asked.arguments = request.arguments.clone();
        asked.workspace = tool.rules().workspace.clone();
        asked.approver = need.approver;
        asked.repeats = need.repeats;
        let mut decision = ApprovalDecided::new(asked.approval.clone(), verdict == Review::Approve, "reviewer");
        let consent = match verdict {
            Review::Approve => Consent::Given,
            Review::Deny(comment) => {
                decision.comment = Some(self.clean(comment));
                Consent::Withheld(denial(decision.comment.as_deref()))
            }
            Review::Defer => {
                asked.preview = Box::pin(self.preview(call, passed)).await;
                return self.turn.append(EventBody::ApprovalRequested(Arc::new(asked))).map(|()| Consent::Awaited);
            }
        };
        // In one commit, so that no person can decide in between.
        self.turn
            .append_all(vec![EventBody::ApprovalRequested(Arc::new(asked)), EventBody::ApprovalDecided(decision)])?;
        Ok(consent)
    }

    async fn review(&self, request: &ReviewRequest) -> Result<Review> {
        for hook in self.hooks::<dyn Reviewer>() {
            match hook::attempt("reviewer", async { hook.review(request.clone()).await }).await? {
                Review::Defer => {}
                decided => return Ok(decided),
            }
        }
        Ok(Review::Defer)
    }

    fn cancel(&self, approval: &Approval) -> Result<()> {
        self.turn.append(EventBody::ApprovalCancelled(ApprovalCancelled::new(approval.request.approval.clone())))
    }
}

/// What an approver gave the tool in place of the arguments that were put to them.
pub(crate) fn edited_arguments(approval: &Approval) -> Option<&Arc<Value>> {
    approval.decision.as_ref()?.arguments.as_ref()
}

/// Whether `approval` answers all that the call needs now. A call may have become unknown since it was asked for, and
/// a deploy or edited arguments may call for a greater approver.
fn covers(approval: &Approval, need: &Need, call: &OpenCall, arguments: &Value) -> bool {
    let request = &approval.request;
    let knew_of_repeats = need.repeats.iter().all(|repeat| request.repeats.contains(repeat));
    let has_authority = match (need.approver, &approval.decision) {
        (None, _) => true,
        (Some(_), None) => request.approver >= need.approver,
        (Some(_), Some(decision)) => decision.role >= need.approver && decision.by != request.requester,
    };
    // A rewrite hook may have changed what the approver gave.
    let saw_the_arguments = edited_arguments(approval).is_none_or(|edited| **edited == *arguments);
    knew_of_repeats && (call.dispatch.is_some() || (has_authority && saw_the_arguments))
}

fn denial(comment: Option<&str>) -> String {
    format!("the call was denied. {}", comment.unwrap_or("Do not repeat it unless asked to."))
}

//! Whether a call needs a decision, and whether it has one.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{ApprovalCancelled, ApprovalDecided, ApprovalRequested, EventBody};
use keelwork_core::hook::{self, Review, ReviewRequest, Reviewer};
use keelwork_core::state::{Approval, ApprovalStatus, OpenCall};
use keelwork_core::{Result, catch_panic};

use crate::repeats::{self, Repeat};
use crate::{check::Passed, gate::TurnGate};

pub(crate) enum Consent {
    /// It was approved, or needs no approval.
    Given,
    Awaited,
    /// What to tell the model.
    Withheld(String),
}

impl TurnGate<'_> {
    /// The call's approval. One that was asked for in another workspace is cancelled, so the call asks again.
    pub(crate) fn approval_of(&self, call: &OpenCall) -> Result<Option<Approval>> {
        let Some(approval) = self.turn.with_state(|state| state.approval_of(call).cloned()) else { return Ok(None) };
        let here = self.catalog.get(&call.call.name).and_then(|registered| registered.tool.rules().workspace.as_ref());
        if approval.status == ApprovalStatus::Denied || approval.request.workspace.as_ref() == here {
            return Ok(Some(approval));
        }
        self.cancel(&approval).map(|()| None)
    }

    /// Voids the approval, if any, of a call that will not use it.
    pub(crate) fn withdraw_approval(&self, call: &OpenCall) -> Result<()> {
        let approval = self.turn.with_state(|state| state.approval_of(call).cloned());
        let unused = |it: &Approval| it.status != ApprovalStatus::Denied && !it.is_expired(self.turn.now());
        approval.filter(unused).map_or(Ok(()), |approval| self.cancel(&approval))
    }

    pub(crate) async fn consent(
        &self,
        call: &OpenCall,
        passed: &Passed<'_>,
        approval: Option<Approval>,
    ) -> Result<Consent> {
        let repeated = self.repeats(call, passed).await?;
        let Some(approval) = approval else { return self.ask(call, passed, repeated).await };
        // Whoever decided did not know of a call that has become unknown since.
        let is_outdated = repeated.iter().any(|repeat| !approval.request.repeats.contains(&repeat.id));
        if is_outdated && call.dispatch.is_none() && approval.status != ApprovalStatus::Denied {
            self.cancel(&approval)?;
            return self.ask(call, passed, repeated).await;
        }
        Ok(match (approval.status, &approval.decision) {
            (ApprovalStatus::Denied, Some(decision)) => Consent::Withheld(denial(decision)),
            (ApprovalStatus::Approved, _) if call.dispatch.is_some() => Consent::Given,
            _ if approval.is_expired(self.turn.now()) => Consent::Withheld("its approval expired.".into()),
            (ApprovalStatus::Approved, _) => Consent::Given,
            (ApprovalStatus::Pending | ApprovalStatus::Denied | ApprovalStatus::Cancelled, _) => Consent::Awaited,
        })
    }

    async fn ask(&self, call: &OpenCall, passed: &Passed<'_>, repeated: Vec<Repeat>) -> Result<Consent> {
        let Passed { tool, request, asks } = passed;
        let Some(own) = catch_panic(async { tool.approval_reason(&request.arguments) }).await else {
            return Ok(Consent::Withheld("the tool's approval rule panicked.".into()));
        };
        let doubt = repeats::reason(&repeated);
        let listed = self.gate.options.ask.iter().any(|name| tool.answers_to(name));
        let configured = listed.then(|| "the configuration asks for approval of this tool".to_owned());
        let reasons: Vec<_> = doubt.iter().chain(asks).cloned().chain(own.or(configured)).collect();
        if reasons.is_empty() {
            return Ok(Consent::Given);
        }

        let mut review = ReviewRequest::new(request.clone(), self.clean(reasons.join("; ")));
        review.repeats_unknown = doubt.is_some();
        let verdict = match self.review(&review).await {
            Ok(verdict) => verdict,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => return Ok(Consent::Withheld(error.message().into())),
        };
        let expires_at = self.turn.now() + Duration::from_secs(self.gate.options.approval_seconds.into());
        let mut asked =
            ApprovalRequested::new(&call.call, review.reason, request.turn.started.principal.id.clone(), expires_at);
        asked.requested_at = Some(self.turn.now());
        asked.tool = request.tool.clone();
        asked.arguments = request.arguments.clone();
        asked.workspace = tool.rules().workspace.clone();
        asked.repeats = repeated.into_iter().map(|repeat| repeat.id).collect();
        let mut decision = ApprovalDecided::new(asked.approval.clone(), verdict == Review::Approve, "reviewer");
        let consent = match verdict {
            Review::Approve => Consent::Given,
            Review::Deny(comment) => {
                decision.comment = Some(self.clean(comment));
                Consent::Withheld(denial(&decision))
            }
            Review::Defer => {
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

fn denial(decision: &ApprovalDecided) -> String {
    format!("the call was denied. {}", decision.comment.as_deref().unwrap_or("Do not repeat it unless asked to."))
}

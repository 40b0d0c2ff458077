//! A page's answers to the waits of a turn.

use keelwork_core::event::{Wait, WaitKind};
use keelwork_core::{Result, TurnNumber, sessions::CancelCall};
use keelwork_sdk::Decision;
use serde_json::{Value, json};

use super::{Chat, Launch, Run, follow::Has};
use crate::{ActionKind, extract::invalid, routes::waits::ApprovalDecision};

pub(crate) struct Answer {
    /// A wait's id or, for a tool that the page runs, the call's.
    pub(crate) to: String,
    pub(crate) given: Given,
}

pub(crate) enum Given {
    /// A decision, an answer or a result.
    Value(Value),
    /// The person declined, or the page's tool failed with this message.
    Nothing(String),
}

impl Chat {
    /// Continues a turn whose wait was answered, and tells only what is new.
    pub(crate) async fn go_on(&self, turn: TurnNumber, launch: Launch) -> Result<Run> {
        self.continue_turn(turn, self.session.follow(turn), Has::AllSoFar, launch).await
    }

    /// Stores those `answers` that an open wait asks for, and gives the turn that waited. The others are ignored: a page
    /// sends all that it shows, which includes the results of the server's own tools.
    pub(crate) async fn store_answers(&self, answers: Vec<Answer>) -> Result<Option<TurnNumber>> {
        if answers.is_empty() {
            return Ok(None);
        }
        let mut waits = self.session.waits().await?;
        let mut last = None;
        for Answer { to, given } in answers {
            if let Some(place) = waits.iter().position(|wait| is_named(wait, &to)) {
                last = last.max(self.store(&waits.swap_remove(place), given).await?);
            }
        }
        Ok(last)
    }

    async fn store(&self, wait: &Wait, given: Given) -> Result<Option<TurnNumber>> {
        let value = match (&wait.kind, given) {
            (WaitKind::Approval { .. }, given) => return self.decide(wait, given).await,
            (WaitKind::Question { .. } | WaitKind::Client { .. }, Given::Value(value)) => value,
            (WaitKind::Client { .. }, Given::Nothing(message)) => json!({ "error": message }),
            (WaitKind::Question { .. }, Given::Nothing(_)) => return self.decline(wait).await,
            (
                WaitKind::Signal { .. }
                | WaitKind::Timer
                | WaitKind::Agent { .. }
                | WaitKind::Settlement { .. }
                | WaitKind::Retry { .. },
                _,
            ) => return Ok(None),
        };
        self.permit(ActionKind::AnswerWait).await?;
        self.session.store_answer(wait.wait.clone(), value).await.map(Some)
    }

    async fn decide(&self, wait: &Wait, given: Given) -> Result<Option<TurnNumber>> {
        self.permit(ActionKind::DecideApproval).await?;
        let Given::Value(value) = given else {
            return match self.session.decide(wait.wait.as_str(), Decision::deny()).await {
                // It is as good as denied, and a page cannot go on until it has answered.
                Err(error) if error.code() == "approval.expired" => Ok(self.last_turn().map(|turn| turn.number)),
                decided => Ok(Some(decided?.turn)),
            };
        };
        let unfit = |cause| invalid(format!("the answer to an approval must be `{{approved}}`: {cause}"));
        let decision = ApprovalDecision::from_loose(value).map_err(unfit)?.into_decision()?;
        Ok(Some(self.session.decide(wait.wait.as_str(), decision).await?.turn))
    }

    async fn decline(&self, wait: &Wait) -> Result<Option<TurnNumber>> {
        let Some(call) = wait.call.clone() else { return Ok(None) };
        self.permit(ActionKind::CancelCall).await?;
        let mut cancel = CancelCall::new(self.session.key().clone(), call);
        cancel.principal = self.caller.principal.clone();
        self.app.sessions().cancel_call(cancel).await.map(Some)
    }
}

fn is_named(wait: &Wait, id: &str) -> bool {
    let is_clients = matches!(wait.kind, WaitKind::Client { .. });
    wait.wait.as_str() == id || is_clients && wait.call.as_ref().is_some_and(|call| call.as_str() == id)
}

//! Waiting for a turn or a form, and what becomes of them when the client gives up.

use std::time::Duration;

use keelwork_core::{CancelReason, Error, Result, TurnNumber, turn::Outcome};
use keelwork_sdk::Session;
use tokio::time::sleep;

use super::Call;
use crate::mcp::{Client, form::Form, tools::AGENT};
use crate::{ActionKind, extract::invalid, run::Work};

/// How often the store is asked whether a form has been answered, which may be in any process.
pub(super) const FORM_POLL: Duration = Duration::from_millis(200);

impl Call {
    pub(super) async fn work(&self, session: &Session, work: Work) -> Result<Outcome> {
        let running = work.start(&self.client.headers, self.client.app.slot_for_turn(&self.client.caller.owner)?);
        tokio::select! {
            outcome = running.ending() => outcome.inspect_err(|error| {
                if matches!(error.code(), "turn.abandoned" | "turn.lease_lost") || error.code().starts_with("store.") {
                    self.begun_in.get_or_init(|| session.id().clone());
                }
            }),
            gone = self.given_up() => {
                if self.may_cancel(session).await {
                    running.cancel();
                }
                Err(gone)
            }
        }
    }

    /// Sends `form`, and waits until its wait has ended in whatever way.
    pub(super) async fn elicit(&self, session: &Session, turn: TurnNumber, form: &Form) -> Result<()> {
        let Client { app, caller, .. } = &self.client;
        self.begun_in.get_or_init(|| session.id().clone());
        let _slot = app.slot_for_feed(&caller.owner)?;
        let message = form.as_message(session.id());
        let refused = app.mcp_calls.add(&self.client, &message["id"]);
        let _ = self.out.send(message.clone()).await;
        let ended = tokio::select! {
            ended = end_of(session, form) => ended,
            _ = refused.cancelled() => Err(invalid("the form's answer could not be stored, so the turn still waits")),
            gone = self.given_up() => self.abandon(session, turn, form).await.and(Err(gone)),
            _ = self.client.has_left.cancelled() => self.abandon(session, turn, form).await.and(Err(no_client())),
        };
        app.mcp_calls.remove(&self.client, &message["id"]);
        ended
    }

    /// A direct call that nobody will approve would hold up all later calls of its tool.
    async fn abandon(&self, session: &Session, turn: TurnNumber, form: &Form) -> Result<()> {
        let is_unanswered =
            session.approvals().await?.iter().any(|it| it.approval.as_str() == form.wait && it.step.is_none());
        if self.may_cancel(session).await || self.tool != AGENT && is_unanswered {
            session.cancel_turn(turn).await?;
        }
        Ok(())
    }

    pub(super) async fn pause(&self, duration: Duration) -> Result<()> {
        tokio::select! {
            () = sleep(duration) => Ok(()),
            gone = self.given_up() => Err(gone),
        }
    }

    /// Completes once the client has cancelled the call, or has left. Only the newest revision cancels by leaving.
    async fn given_up(&self) -> Error {
        tokio::select! {
            _ = self.cancelled.cancelled() => {}
            () = self.out.closed() => if self.is_stateless {
                self.cancelled.cancel(CancelReason::Requested);
            },
        }
        no_client()
    }

    async fn may_cancel(&self, session: &Session) -> bool {
        !self.only_fetches
            && self.cancelled.is_cancelled()
            && self.permit(ActionKind::CancelTurn, session.id()).await.is_ok()
    }
}

async fn end_of(session: &Session, form: &Form) -> Result<()> {
    while session.waits().await?.iter().any(|wait| wait.wait.as_str() == form.wait) {
        sleep(FORM_POLL).await;
    }
    Ok(())
}

fn no_client() -> Error {
    Error::new("turn.abandoned", "the client no longer waits for this call")
}

//! The budget as a wrapper around each attempt: admitted before it is made, and charged when it ends.

use std::sync::{Arc, OnceLock};

use keelwork_core::event::{Limit, Purpose};
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{Attempt, AttemptWrapper, Model, ModelErrorKind, ProviderOptions, ReplyFuture};
use keelwork_core::{Error, Result};
use tokio::sync::Mutex;

use crate::account::{Account, WorstCase};

/// Pays for the attempts of one call.
pub(crate) struct Payer<'a> {
    account: &'a Mutex<Account>,
    model: &'a dyn Model,
    purpose: Purpose,
    /// At the prices of the model that is asked first.
    worst: WorstCase,
    /// Some of them raise the prices.
    options: Option<Arc<ProviderOptions>>,
    /// The cap or the failure of the budget's own that ended the call.
    stop: OnceLock<Result<Limit>>,
}

impl AttemptWrapper for Payer<'_> {
    fn wrap<'a>(&'a self, attempt: &'a Attempt<'a>, send: ReplyFuture<'a>) -> ReplyFuture<'a> {
        Box::pin(async move {
            let stop = match self.pay(attempt, send).await {
                Ok(Paid::Made(result)) => return result,
                Ok(Paid::Forbidden(limit)) => Ok(limit),
                Err(error) => Err(error),
            };
            self.stop.get_or_init(|| stop);
            // Only the model sees this. A store's own error may be retryable, and the model must not try again.
            Err(Error::new("budget.stopped", "the budget allows no further attempt"))
        })
    }
}

enum Paid {
    Made(Result<AssistantMessage>),
    Forbidden(Limit),
}

impl<'a> Payer<'a> {
    pub(crate) fn new(
        account: &'a Mutex<Account>,
        model: &'a dyn Model,
        purpose: Purpose,
        worst: WorstCase,
        options: Option<Arc<ProviderOptions>>,
    ) -> Self {
        Self { account, model, purpose, worst, options, stop: OnceLock::new() }
    }

    /// The cap or the failure that ended the call, if the budget ended it.
    pub(crate) fn into_stop(self) -> Option<Result<Limit>> {
        self.stop.into_inner()
    }

    async fn pay(&self, attempt: &Attempt<'_>, send: ReplyFuture<'_>) -> Result<Paid> {
        let mut account = self.account.lock().await;
        let mut worst = self.worst;
        if worst.rates.is_some() {
            worst.rates =
                Some(account.rates(&self.model.profile(&attempt.model), &attempt.model, self.options.as_deref())?);
        }
        if let Some(limit) = account.admit(worst).await? {
            return Ok(Paid::Forbidden(limit));
        }
        let mut under_way = UnderWay { account: &mut account, worst: Some(worst) };
        let mut result = send.await;
        under_way.worst = None;
        match &mut result {
            Ok(reply) => {
                let hosted = if reply.hosted_calls.is_empty() {
                    Default::default()
                } else {
                    self.model.profile(&attempt.model).hosted
                };
                under_way.account.answered(worst, hosted, self.purpose, reply)?;
            }
            Err(error) => under_way.account.failed(worst, attempt.first_output().is_some() || may_be_billed(error))?,
        }
        Ok(Paid::Made(result))
    }
}

/// Whether a model may have worked on the request. An error that does not say is judged by its kind.
fn may_be_billed(error: &Error) -> bool {
    use ModelErrorKind::*;
    let refusals = [RateLimited, Overloaded, ContextOverflow, Quota, Auth, Blocked, ImageRejected, InvalidRequest];
    let is_refusal = error.code().starts_with("config.") || refusals.iter().any(|kind| kind.code() == error.code());
    error.accepted().unwrap_or(!is_refusal)
}

/// Charges an attempt that is dropped before it ends.
struct UnderWay<'a> {
    account: &'a mut Account,
    /// `None` once it has ended.
    worst: Option<WorstCase>,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        if let Some(worst) = self.worst {
            // If the journal is lost, so is the turn, and its next holder counts the call.
            let _ = self.account.failed(worst, true);
        }
    }
}

//! Sending the same request again after a failure that may pass.

use std::time::Duration;

use keelwork_core::{Error, Result, message::AssistantMessage};
use tokio::time::Instant;

use super::call::{Call, Outgoing};
use crate::transport::Origin;

/// A server that asks for a longer wait gets no retry.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Without `max_retries`, the retries where a minute of them would do harm: after attempts that may have been billed,
/// while a fallback model waits, and for a local server or a proxy that has never worked.
const FEW_RETRIES: u32 = 3;

/// The retries of one model so far.
#[derive(Default)]
struct Retries {
    all: u32,
    /// Those after an attempt that the provider may have billed.
    costly: u32,
}

impl Call<'_> {
    pub(super) async fn with_retries(&mut self, outgoing: &mut Outgoing<'_>) -> Result<AssistantMessage> {
        let mut retries = Retries::default();
        loop {
            let error = match self.with_repairs(outgoing).await {
                Err(error) if error.is_retryable() => error,
                result => return result,
            };
            let Some(wait) = self.pause(&error, &retries, outgoing) else { return Err(self.given_up(error)) };
            retries.all += 1;
            retries.costly += u32::from(may_be_billed(&error));
            self.announce(error, wait, None).await;
            tokio::time::sleep(wait).await;
        }
    }

    /// The error of a call that will make no more attempts.
    fn given_up(&self, error: Error) -> Error {
        let error = with_wait_explained(error);
        if self.shared.options.max_retries == Some(0) { error.without_automatic_retry() } else { error }
    }

    /// When the call stops waiting for a provider that does not accept it. There is none under `max_retries`.
    pub(super) fn deadline(&self, outgoing: &mut Outgoing<'_>) -> Option<Instant> {
        let options = &self.shared.options;
        let from_now = || Instant::now() + Duration::from_secs(options.retry_seconds.into());
        options.max_retries.is_none().then(|| *outgoing.deadline.get_or_insert_with(from_now))
    }

    /// The pause before the next attempt, if there is to be one.
    fn pause(&self, error: &Error, retries: &Retries, outgoing: &mut Outgoing<'_>) -> Option<Duration> {
        let options = &self.shared.options;
        let time_left = self.deadline(outgoing).map(|deadline| deadline - Instant::now());
        let is_absent = outgoing.route.upstream.origin().is_ok_and(Origin::is_absent);
        let may_retry = match options.max_retries {
            Some(most) => retries.all < most,
            None if retries.all >= FEW_RETRIES && (outgoing.has_fallback || is_absent) => false,
            None if may_be_billed(error) => retries.costly < FEW_RETRIES,
            None => time_left > Some(Duration::ZERO),
        };
        if !may_retry {
            return None;
        }
        let doubled = u64::from(options.retry_delay_ms.max(1)) << retries.all.min(32);
        let backoff = Duration::from_millis(doubled).min(MAX_BACKOFF);
        let chance = fastrand::f64();
        match error.retry_after() {
            // Never sooner than asked, and spread out so that all who were refused together do not return together.
            Some(wait) => (wait <= MAX_WAIT).then(|| wait + wait.min(backoff).mul_f64(chance / 4.0)),
            None => {
                let last_chance = time_left.filter(|left| !left.is_zero()).unwrap_or(MAX_BACKOFF);
                Some(backoff.mul_f64(0.5 + chance / 2.0).min(last_chance))
            }
        }
    }
}

fn may_be_billed(error: &Error) -> bool {
    error.accepted() != Some(false)
}

fn with_wait_explained(error: Error) -> Error {
    let Some(wait) = error.retry_after().filter(|wait| *wait > MAX_WAIT) else { return error };
    let message = format!("{} (the server asks for a wait of {} s)", error.message(), wait.as_secs());
    let explained = Error::new(error.code().to_owned(), message).with_retryable(true).with_retry_after(wait);
    explained.with_accepted(may_be_billed(&error))
}

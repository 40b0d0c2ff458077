//! Posting a notice, signed as Standard Webhooks says.

use std::time::Duration;

use keelwork_core::{Error, Result, Secret, Timestamp};
use keelwork_support::http::reqwest::{Client, header::CONTENT_TYPE};
use keelwork_support::http::{Connector, Url, is_loopback, root_cause};
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP, Webhook};

use crate::notice::Notice;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);
/// The standard's least key, of 24 bytes, in base64.
const MIN_SECRET_CHARS: usize = 32;

pub(crate) struct Receiver {
    url: Url,
    client: Client,
    signer: Webhook,
}

/// No error quotes the URL, which may hold a token.
pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
    let url =
        Url::parse(text).map_err(|cause| format!("`url` is not a URL ({cause}); set it to the webhook's address"))?;
    let is_private = url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url);
    if is_private { Ok(url) } else { Err("`url` must be https, unless it points to this machine".into()) }
}

impl Receiver {
    pub(crate) async fn new(url: &str, secret: &Secret) -> Result<Self> {
        let invalid = |message: String| Error::new("config.invalid", message);
        let url = parse_url(url).map_err(invalid)?;
        let key = secret.expose().trim().trim_start_matches("whsec_");
        let signer = Webhook::new(key).ok().filter(|_| key.len() >= MIN_SECRET_CHARS).ok_or_else(|| {
            let remedy = "make one with `echo whsec_$(openssl rand -base64 32)`";
            invalid(format!("the webhook's secret must be at least 24 bytes, encoded in base64; {remedy}"))
        })?;
        let builder = Connector::from_env().client_for(&url).await.map_err(invalid)?;
        let client = builder.timeout(TIMEOUT).build().map_err(|cause| invalid(root_cause(&cause)))?;
        Ok(Self { url, client, signer })
    }

    /// The error says why the receiver has not taken it.
    pub(crate) async fn post(&self, notice: &Notice) -> Result<(), String> {
        let seconds = (Timestamp::now().as_millis() / 1000).cast_signed();
        let signed = self.signer.sign(&notice.id, seconds, notice.body.as_bytes());
        let request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header(HEADER_WEBHOOK_ID, &notice.id)
            .header(HEADER_WEBHOOK_TIMESTAMP, seconds)
            .header(HEADER_WEBHOOK_SIGNATURE, signed.map_err(|cause| cause.to_string())?)
            .body(notice.body.clone());
        let status = request.send().await.map_err(|cause| root_cause(&cause.without_url()))?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}

//! Posting JSON to a service.

use std::{sync::Arc, time::Duration};

use keelwork_core::{Error, Result, Secret, SecretSource};
use keelwork_support::http::reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use keelwork_support::http::reqwest::{self, Client, RequestBuilder, Response, Url};
use keelwork_support::http::{Connector, root_cause};
use keelwork_support::redaction::redact;
use serde_json::Value;

use crate::output::cut;

const ATTEMPTS: u32 = 4;
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Service {
    name: &'static str,
    url: Url,
    client: Client,
    key: [Arc<dyn SecretSource>; 1],
}

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) body: String,
}

/// The first of the environment variables `names` that is set.
pub(super) fn variable(names: &[&str]) -> Result<String> {
    let values = names.iter().filter_map(|name| std::env::var(name).ok());
    let value = values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty());
    value.ok_or_else(|| Error::new("config.invalid", format!("{} is not set; set it", names[0])))
}

impl Service {
    /// Redirects are not followed, since they could take the key elsewhere.
    pub(super) async fn new(name: &'static str, url: &str, key: &Secret) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
            Error::new("config.invalid", format!("the address of {name} is not a valid URL; start it with https://"))
        })?;
        let failed = |cause: String| Error::new("eval.export_failed", format!("{name} cannot be reached: {cause}"));
        let builder = Connector::from_env().client_for(&url).await.map_err(failed)?;
        let client = builder.timeout(Duration::from_secs(120)).build().map_err(|cause| failed(root_cause(&cause)))?;
        Ok(Self { name, url, client, key: [Arc::new(key.clone())] })
    }

    /// Posts `body`, again if the service says that it is busy. `sign` adds the credentials.
    pub(super) async fn post(
        &self,
        path: &str,
        body: &Value,
        sign: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer> {
        let mut url = self.url.clone();
        let body = keelwork_core::Bytes::from(body.to_string());
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        let mut attempt = 1;
        loop {
            let request = self.client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body.clone());
            let response = sign(request).send().await.map_err(|cause| self.unreachable(cause))?;
            let status = response.status().as_u16();
            if attempt == ATTEMPTS || ![429, 503].contains(&status) {
                return Ok(Answer { status, body: self.text(response).await? });
            }
            let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1u64 << attempt).min(60))).await;
            attempt += 1;
        }
    }

    async fn text(&self, mut response: Response) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|cause| self.unreachable(cause))?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(redact(&self.key, String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn unreachable(&self, cause: reqwest::Error) -> Error {
        let cause = root_cause(&cause.without_url());
        let message = format!("{} did not answer: {cause}; check its address, then export again", self.name);
        Error::new("eval.export_failed", message).with_retryable(true)
    }

    pub(super) fn refused(&self, Answer { status, mut body }: Answer) -> Error {
        cut(&mut body, 500);
        let remedy = if [401, 403].contains(&status) {
            "check the keys and the region"
        } else {
            "fix the error, then export again"
        };
        Error::new(
            "eval.export_failed",
            format!("{} did not accept the whole export (HTTP {status}): {body}; {remedy}", self.name),
        )
    }
}

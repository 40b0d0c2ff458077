//! The network as a Horizon server shows it.

mod replies;

use std::{cmp::Ordering, fmt, time::Duration};

use keelwork_core::{Digest, Error, Result, async_trait};
use keelwork_support::http::reqwest::{self, Client, RequestBuilder, StatusCode, header};
use keelwork_support::http::{Connector, is_loopback, root_cause};
use replies::{AccountRecord, Page, Problem, Root, TransactionRecord};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use url::{Url, form_urlencoded};

use crate::network::{Account, Applied, Network, NetworkStatus};

const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// Horizon itself gives up on a submission after about 30 s.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(40);
const MAX_REPLY_BYTES: usize = 8 << 20;
const PAGE_SIZE: usize = 50;
const MAX_PAGES: usize = 20;

/// A [`Network`] behind a Horizon server. It follows no redirect and uses no proxy.
///
/// A read may take 15 s and a submission 40 s, and a reply may have 8 MiB. A search by sequence number reads an
/// account's last 1,000 transactions.
pub struct Horizon {
    url: Url,
    /// Made by the first request, since reading the system's roots takes milliseconds.
    client: OnceCell<Client>,
}

struct Reply {
    status: StatusCode,
    latest_ledger: Option<u32>,
    body: Vec<u8>,
}

impl Horizon {
    /// The server at `url`, which must be `https` unless it is on loopback.
    ///
    /// # Errors
    ///
    /// `config.invalid` for any other URL. No error quotes the URL, since some providers put a key in it.
    pub fn new(url: &str) -> Result<Self> {
        let is_sound = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
        let url = Url::parse(url).ok().filter(is_sound).ok_or_else(|| {
            Error::new("config.invalid", "`horizon_url` must be an https URL, or an http one on loopback")
        })?;
        Ok(Self { url, client: OnceCell::new() })
    }

    fn url_of(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    async fn client(&self) -> Result<&Client> {
        let make = || async {
            let builder = Connector::direct().client_for(&self.url).await.map_err(unreachable)?;
            builder.build().map_err(|cause| unreachable(root_cause(&cause)))
        };
        self.client.get_or_try_init(make).await
    }

    async fn get(&self, url: Url) -> Result<Reply> {
        send(self.client().await?.get(url).header(header::CACHE_CONTROL, "no-cache").timeout(READ_TIMEOUT)).await
    }
}

async fn send(request: RequestBuilder) -> Result<Reply> {
    let lost = |cause: reqwest::Error| unreachable(root_cause(&cause.without_url()));
    let mut response = request.send().await.map_err(lost)?;
    let latest_ledger = response.headers().get("latest-ledger").and_then(|value| value.to_str().ok()?.parse().ok());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(unreadable("is larger than 8 MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Reply { status: response.status(), latest_ledger, body })
}

fn unreachable(cause: String) -> Error {
    Error::new("stellar.network", format!("Horizon did not answer: {cause}")).with_retryable(true)
}

fn unreadable(cause: &str) -> Error {
    Error::new("stellar.network", format!("Horizon's reply {cause}; check `horizon_url`"))
}

impl Reply {
    fn problem(&self) -> Problem {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        if self.status == StatusCode::OK {
            return serde_json::from_slice(&self.body).map_err(|_| unreadable("is not the JSON that was expected"));
        }
        let (status, codes) = (self.status, self.problem().codes().join(", "));
        let codes = if codes.is_empty() { codes } else { format!(" ({codes})") };
        let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(Error::new("stellar.network", format!("Horizon answered {status}{codes}")).with_retryable(may_pass))
    }

    fn read_if_found<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let is_missing = self.status == StatusCode::NOT_FOUND && self.problem().is_not_found();
        if is_missing { Ok(None) } else { self.read().map(Some) }
    }
}

#[async_trait]
impl Network for Horizon {
    async fn status(&self) -> Result<NetworkStatus> {
        self.get(self.url_of(&[""])).await?.read::<Root>().map(Into::into)
    }

    async fn account(&self, address: &str) -> Result<Option<Account>> {
        let reply = self.get(self.url_of(&["accounts", address])).await?;
        Ok(reply.read_if_found()?.map(|AccountRecord { sequence, data }| Account {
            sequence,
            // "1" in base64.
            memo_required: data.memo_required.as_deref() == Some("MQ=="),
            as_of: reply.latest_ledger,
        }))
    }

    async fn transaction(&self, hash: Digest) -> Result<Option<Applied>> {
        let url = self.url_of(&["transactions", &hash.to_string()]);
        Ok(self.get(url).await?.read_if_found::<TransactionRecord>()?.map(Into::into))
    }

    async fn transaction_by_sequence(&self, address: &str, sequence: i64) -> Result<Option<Applied>> {
        let mut cursor = None::<String>;
        for _ in 0..MAX_PAGES {
            let mut url = self.url_of(&["accounts", address, "transactions"]);
            url.query_pairs_mut()
                .extend_pairs([("order", "desc"), ("include_failed", "true"), ("limit", &PAGE_SIZE.to_string())])
                .extend_pairs(cursor.iter().map(|cursor| ("cursor", cursor)));
            let Some(Page { embedded }) = self.get(url).await?.read_if_found()? else { break };
            cursor = embedded.records.get(PAGE_SIZE - 1).map(|last| last.paging_token.clone());
            // The list also holds other accounts' transactions that touch this one.
            for record in embedded.records.into_iter().filter(|record| record.source_account == address) {
                match record.source_account_sequence.cmp(&sequence) {
                    Ordering::Greater => {}
                    Ordering::Equal => return Ok(Some(record.into())),
                    Ordering::Less => return Ok(None),
                }
            }
            if cursor.is_none() {
                break;
            }
        }
        Ok(None)
    }

    async fn submit(&self, envelope: &str) -> Result<Applied> {
        let form = form_urlencoded::Serializer::new(String::new()).append_pair("tx", envelope).finish();
        let request = self.client().await?.post(self.url_of(&["transactions"])).timeout(SUBMIT_TIMEOUT);
        let request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
        send(request).await?.read::<TransactionRecord>().map(Into::into)
    }
}

impl fmt::Debug for Horizon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Horizon").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

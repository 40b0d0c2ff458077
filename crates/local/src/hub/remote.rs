//! Asking the hub for the files of one repository.

use std::time::Duration;

use keelwork_core::{Error, Result, Secret};
use keelwork_support::http::reqwest::header::{ACCEPT_ENCODING, HeaderMap, LOCATION, RANGE};
use keelwork_support::http::reqwest::{self, Method, RequestBuilder, Response, StatusCode, Url};
use keelwork_support::http::{Connector, root_cause};

use super::{Settings, cache::Hash};

const MAX_REDIRECTS: usize = 10;

pub(super) struct Remote<'a> {
    settings: &'a Settings,
    id: &'a str,
    endpoint: Url,
    token: Option<Secret>,
    connector: Connector,
}

/// What the hub says of a file.
#[derive(Clone)]
pub(super) struct RemoteFile {
    pub(super) name: String,
    pub(super) commit: Hash,
    pub(super) hash: Hash,
    pub(super) size: u64,
}

impl<'a> Remote<'a> {
    pub(super) fn new(settings: &'a Settings, id: &'a str, token: Option<Secret>) -> Result<Self> {
        let endpoint = Url::parse(&format!("{}/", settings.endpoint.trim_end_matches('/'))).ok();
        let endpoint = endpoint.filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
            Error::new("config.invalid", "HF_ENDPOINT is not a valid URL; use one such as https://huggingface.co")
        })?;
        Ok(Self { settings, id, endpoint, token, connector: Connector::from_env() })
    }

    /// The file `name` at `revision`, if there is one.
    pub(super) async fn describe(&self, revision: &str, name: &str) -> Result<Option<RemoteFile>> {
        let mut url = self.url(revision, name)?;
        let mut headers = HeaderMap::new();
        // The hub itself describes a large file, in its redirect to the store that holds it.
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(self.request(Method::HEAD, &url).await?, self.settings.describe_timeout).await?;
            let status = response.status();
            let next = location(&response);
            if status == StatusCode::NOT_FOUND {
                return Ok(None);
            } else if !status.is_success() && next.is_none() {
                return Err(self.refusal(&url, status));
            }
            let is_about_file = |name: &str| status.is_success() || name.starts_with("x-");
            let facts = response.headers().iter().filter(|(name, _)| is_about_file(name.as_str()));
            facts.for_each(|(name, value)| drop(headers.insert(name, value.clone())));
            match next {
                Some(next) if !headers.contains_key("x-linked-size") => url = next,
                _ => break,
            }
        }
        let unlisted = || interrupted(self.id, &format!("the server gave no commit, hash and size for {name}"));
        remote_file(name, &headers).map(Some).ok_or_else(unlisted)
    }

    /// The content of `file` from the byte `from` on, unless the server sends all of it, and where it does begin.
    pub(super) async fn open(&self, file: &RemoteFile, from: u64) -> Result<(Response, u64)> {
        let mut url = self.url(file.commit.as_str(), &file.name)?;
        for _ in 0..MAX_REDIRECTS {
            let request = self.request(Method::GET, &url).await?;
            let request = if from > 0 { request.header(RANGE, format!("bytes={from}-")) } else { request };
            let response = self.send(request, self.settings.read_timeout).await?;
            match (response.status(), location(&response)) {
                (StatusCode::OK, _) => return Ok((response, 0)),
                (StatusCode::PARTIAL_CONTENT, _) => return Ok((response, from)),
                (_, Some(next)) => url = next,
                (status, None) => return Err(self.refusal(&url, status)),
            }
        }
        Err(interrupted(self.id, "the server redirected too many times"))
    }

    /// The next bytes of `response`, if there are more.
    pub(super) async fn read(&self, response: &mut Response) -> Result<Option<keelwork_core::Bytes>> {
        self.within(self.settings.read_timeout, response.chunk()).await
    }

    fn url(&self, revision: &str, name: &str) -> Result<Url> {
        let url = self.endpoint.join(&format!("{}/resolve/{revision}/{name}", self.id));
        url.map_err(|cause| interrupted(self.id, &cause.to_string()))
    }

    /// Each request has its own client, since a redirect may lead to a server with another proxy.
    async fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        let builder = self.connector.client_for(url).await.map_err(|cause| interrupted(self.id, &cause))?;
        let client = builder.connect_timeout(self.settings.read_timeout).build();
        let client = client.map_err(|cause| interrupted(self.id, &root_cause(&cause)))?;
        let request = client.request(method, url.clone()).header(ACCEPT_ENCODING, "identity");
        Ok(match &self.token {
            Some(token) if url.origin() == self.endpoint.origin() => request.bearer_auth(token.expose()),
            _ => request,
        })
    }

    async fn send(&self, request: RequestBuilder, limit: Duration) -> Result<Response> {
        self.within(limit, request.send()).await
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let host = self.endpoint.host_str().unwrap_or_default();
        match tokio::time::timeout(limit, work).await {
            // The address is left out, since a redirect's holds a signature.
            Ok(done) => done.map_err(|cause| format!("{host}: {}", root_cause(&cause.without_url()))),
            Err(_) => Err(format!("{host} sent nothing for {} s", limit.as_secs_f64())),
        }
        .map_err(|cause| interrupted(self.id, &cause))
    }

    fn refusal(&self, url: &Url, status: StatusCode) -> Error {
        // The store that holds the weights refuses for reasons of its own, such as a signature that has expired.
        let is_hub = url.origin() == self.endpoint.origin();
        match status {
            // The hub does not tell a stranger whether a repository is private or missing.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND if is_hub => not_found(self.id),
            _ => interrupted(self.id, &format!("the server answered {status}")),
        }
    }
}

pub(super) fn not_found(id: &str) -> Error {
    let message = format!(
        "the hub has no model {id} that you may read; check the id, or accept the model's licence and set HF_TOKEN, or \
         for a folder write `local:./{id}`"
    );
    Error::new("local.not_found", message)
}

pub(super) fn interrupted(id: &str, cause: &str) -> Error {
    let message = format!("cannot download {id} ({cause}); check the connection and try again to resume the download");
    Error::new("local.download", message).with_retryable(true)
}

fn remote_file(name: &str, headers: &HeaderMap) -> Option<RemoteFile> {
    let first = |names: &[&str]| names.iter().find_map(|name| headers.get(*name)?.to_str().ok());
    let hash = first(&["x-linked-etag", "etag"])?.trim_start_matches("W/").trim_matches('"');
    let commit = first(&["x-repo-commit"])?;
    let size = first(&["x-linked-size", "content-length"])?;
    Some(RemoteFile {
        name: name.into(),
        commit: Hash::parse(commit)?,
        hash: Hash::parse(hash)?,
        size: size.parse().ok()?,
    })
}

fn location(response: &Response) -> Option<Url> {
    let target = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(target.to_str().ok()?).ok()
}

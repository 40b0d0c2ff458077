//! Reading a response's body within the limits on silence and size.

use std::{sync::Arc, time::Duration};

use keelwork_core::model::ModelErrorKind;
use keelwork_support::http::{reqwest, root_cause};

use super::{Url, Watchdog, batches::Batches};
use crate::wire::{self, Fault, Heard};

/// How long the end of a body is awaited once its content is complete, for the sake of reusing the connection.
const LINGER: Duration = Duration::from_millis(250);
const MAX_ERROR_BODY: usize = 64 << 10;

/// A response whose body is still to be read. Dropping it abandons the request.
pub(crate) struct Response<'a> {
    /// The provider's id of the request.
    pub request_id: Option<Arc<str>>,
    server: &'a Url,
    inner: reqwest::Response,
    watchdog: Watchdog,
    /// Counts this response towards the client's load.
    _client: Arc<reqwest::Client>,
}

impl<'a> Response<'a> {
    pub(super) fn new(
        server: &'a Url,
        inner: reqwest::Response,
        client: Arc<reqwest::Client>,
        mut watchdog: Watchdog,
    ) -> Self {
        watchdog.heard(true);
        let request_id = wire::request_id(inner.headers()).map(Into::into);
        Self { request_id, server, inner, watchdog, _client: client }
    }

    /// Gives each piece of the body to `take`, until the body ends or `take` has all it wants.
    pub(crate) async fn read(mut self, mut take: impl FnMut(&[u8]) -> Result<Heard, Fault>) -> Result<(), Fault> {
        // They share the connection's buffer, which is used again only once they are gone.
        self.inner.headers_mut().clear();
        let mut body = Batches::of(self.inner);
        loop {
            let next = self.watchdog.guard(body.next()).await;
            let next = next.map_err(|silence| silence.fault(ModelErrorKind::TruncatedStream))?;
            let Some(piece) = next.map_err(|cause| broken(self.server, cause))? else { return Ok(()) };
            match take(&piece)? {
                Heard::Enough => break,
                heard => self.watchdog.heard(heard == Heard::Content),
            }
        }
        self.watchdog.shorten(LINGER);
        while let Ok(Ok(Some(_))) = self.watchdog.guard(body.next()).await {}
        Ok(())
    }

    /// The body of a successful response, which may have `limit` bytes.
    pub(crate) async fn bytes(self, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut body = Vec::new();
        let reading = self.read(|data| {
            body.extend_from_slice(data);
            if body.len() > limit { Err(Fault::too_large("the response", limit)) } else { Ok(Heard::Content) }
        });
        reading.await.map(|()| body)
    }

    /// This response if its status is one of success, else the fault that it reports.
    pub(crate) async fn success(self, sent_images: bool) -> Result<Self, Fault> {
        let status = self.inner.status();
        if status.is_success() {
            return Ok(self);
        }
        let headers = self.inner.headers().clone();
        let mut body = Vec::new();
        let reading = self.read(|data| {
            body.extend_from_slice(data);
            Ok(if body.len() < MAX_ERROR_BODY { Heard::KeepAlive } else { Heard::Enough })
        });
        // The status says enough if the body is cut.
        let _ = reading.await;
        Err(Fault::from_response(status.as_u16(), &headers, &String::from_utf8_lossy(&body), sent_images))
    }
}

fn broken(server: &Url, cause: reqwest::Error) -> Fault {
    let cause = cause.without_url();
    let text = format!("the connection to {} failed: {}", server.authority(), root_cause(&cause));
    Fault::new(ModelErrorKind::TruncatedStream, text).source(cause)
}

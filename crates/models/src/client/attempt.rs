//! One try at one model.

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{ModelErrorKind, ModelObserver, ModelRequest};
use keelwork_core::{Error, Result, trace};

use super::{Route, Shared, Upstream, upstream::Authorized};
use crate::transport::{Response, Url};
use crate::wire::{Encoded, Fault, Reader};

/// Adds what only the client knows to the attempt's span, which [`trace::generate`] has opened.
fn describe(Route { url, target, .. }: &Route) {
    let span = tracing::Span::current();
    if span.metadata().is_some_and(|span| span.name() == "chat") {
        span.record("server.address", url.host()).record("server.port", i64::from(url.port()));
        span.record("gen_ai.request.stream", target.streams());
    }
}

impl Shared {
    pub(super) async fn attempt(
        &self,
        route: &Route,
        request: &ModelRequest,
        encoded: &Encoded,
        observer: &mut dyn ModelObserver,
    ) -> Result<AssistantMessage> {
        let name = &route.target.name;
        if trace::is_on() {
            describe(route);
        }
        let response = self.send(&route.upstream, name, &route.url, Some(encoded)).await?;
        let mut reader = Reader::new(&route.target, observer, encoded.has_images);
        let reading = response.read(|bytes| reader.feed(bytes)).await;
        let mut reply = reader.finish(reading, &request.tools).map_err(|fault| self.error(name, fault))?;
        reply.cost_usd = route.price.as_ref().zip(reply.usage).map(|(price, usage)| price.cost(usage));
        Ok(reply)
    }

    /// The successful response to a post of `body`, or to a get. Errors are about `subject`.
    pub(super) async fn send<'a>(
        &self,
        upstream: &'a Upstream,
        subject: &str,
        url: &Url,
        body: Option<&Encoded>,
    ) -> Result<Response<'a>> {
        let (origin, mut may_recover) = (upstream.origin()?, true);
        loop {
            let Authorized { headers, stored, is_keyless } = upstream.authorize(&self.keyring).await?;
            let fault = match origin.send(url, &headers, body.map(|encoded| &encoded.body)).await {
                Ok(response) => match response.success(body.is_some_and(|encoded| encoded.has_images)).await {
                    Ok(response) => return Ok(response),
                    Err(fault) => fault,
                },
                Err(fault) => fault,
            };
            if !fault.is(ModelErrorKind::Auth) {
                return Err(self.error(subject, fault));
            }
            // A token may have been revoked early, or the user may have logged in since the store was read.
            let is_up_to_store = (is_keyless && !upstream.is_namesake) || stored.is_some();
            if is_up_to_store
                && std::mem::take(&mut may_recover)
                && self.keyring.recover(&upstream.name, stored).await?
            {
                continue;
            }
            let is_unexplained = is_keyless && !fault.has_remedy();
            let remedy = || format!("no key was sent; {}", upstream.how_to_give_a_key());
            return Err(self.error(subject, if is_unexplained { fault.remedy(remedy()) } else { fault }));
        }
    }

    pub(super) fn error(&self, subject: &str, fault: Fault) -> Error {
        fault.into_error(subject, self.keyring.all_secrets())
    }
}

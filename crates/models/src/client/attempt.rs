//! One try at one model: a request is sent, and its reply is read.

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{Attempt, DeltaKind, ModelChoice, ModelErrorKind, ModelObserver, ReplyFuture, Server};
use keelwork_core::{Error, Result, Secret, hosted::HostedCall};

use super::call::{Call, Outgoing};
use super::{
    Shared, Upstream,
    upstream::{Authorized, add_header},
};
use crate::cloud::Unsigned;
use crate::transport::{Response, Url};
use crate::wire::{Encoded, Fault, Reader};

/// Passes deltas on, and tells the attempt's wrappers that there are some.
struct Output<'a> {
    attempt: &'a Attempt<'a>,
    observer: &'a mut dyn ModelObserver,
}

impl ModelObserver for Output<'_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        self.attempt.note_output();
        self.observer.delta(kind, text);
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        self.attempt.note_output();
        self.observer.arguments(call, tool, text);
    }

    fn hosted(&mut self, call: &HostedCall) {
        self.attempt.note_output();
        self.observer.hosted(call);
    }
}

impl Call<'_> {
    /// Makes one attempt, inside the caller's wrapper.
    pub(super) async fn attempt(&mut self, outgoing: &Outgoing<'_>) -> Result<AssistantMessage> {
        let route = outgoing.route;
        let mut attempt = Attempt::new(ModelChoice::Named(route.target.name.clone()), outgoing.request);
        attempt.server =
            Some(Server { host: route.url.host(), port: route.url.port(), streams: route.target.streams() });
        let mut output = Output { attempt: &attempt, observer: self.observer };
        let send: ReplyFuture<'_> = match &route.ollama {
            None => Box::pin(self.shared.exchange(outgoing, &mut output)),
            Some(window) => {
                let exchange = self.shared.exchange(outgoing, &mut output);
                Box::pin(self.shared.ask_uncut(route, window, outgoing.request, exchange))
            }
        };
        self.wrapper.wrap(&attempt, send).await
    }
}

impl Shared {
    async fn exchange(&self, outgoing: &Outgoing<'_>, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let Outgoing { route, encoded, .. } = outgoing;
        let name = &route.target.name;
        let response = self.send(&route.upstream, name, &route.url, Some(encoded)).await?;
        let request_id = response.request_id.clone();
        let mut reader = Reader::new(&route.target, encoded, observer);
        let reading = response.read(|bytes| reader.feed(bytes)).await;
        let mut reply = reader.finish(reading).map_err(|fault| self.error(name, fault))?;
        reply.request_id = request_id.or(reply.request_id);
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
        let origin = upstream.origin()?;
        let mut may_recover = true;
        let mut refused: Option<(Secret, Fault)> = None;
        let unsent = |error: Error| error.with_accepted(false);
        loop {
            let Authorized { mut headers, stored, is_keyless, identity } =
                upstream.authorize(&self.keyring).await.map_err(unsent)?;
            for (name, value) in body.into_iter().flat_map(Encoded::headers) {
                add_header(name, value, headers.to_mut())
                    .map_err(|fault| unsent(Error::new("config.invalid", fault)))?;
            }
            let mut signed_with = None;
            if let Some((identity, encoded)) = identity.zip(body) {
                let request = Unsigned { url, body: &encoded.body, headers: headers.to_mut() };
                let signed = identity.sign(request, refused.as_ref().map(|(secret, _)| secret), &self.keyring.secrets);
                signed_with = Some(signed.await.map_err(|fault| self.error(subject, fault))?);
            }
            // The cloud has no other credentials than those that it has just refused.
            if let Some((_, fault)) = refused.take().filter(|(secret, _)| signed_with.as_ref() == Some(secret)) {
                return Err(self.error(subject, fault));
            }
            let fault = match origin.send(url, &headers, body.map(|encoded| &encoded.body)).await {
                Ok(response) => match response.success(body.is_some_and(|encoded| encoded.has_media)).await {
                    Ok(response) => return Ok(response),
                    Err(fault) => fault,
                },
                Err(fault) => fault,
            };
            if !fault.is(ModelErrorKind::Auth) {
                return Err(self.error(subject, fault));
            }
            if let Some(secret) = signed_with {
                let fault = fault.remedy("check that the cloud's credentials are current and may use this model");
                if !std::mem::take(&mut may_recover) {
                    return Err(self.error(subject, fault));
                }
                refused = Some((secret, fault));
                continue;
            }
            // A token may have been revoked early, or the user may have logged in since the store was read.
            let is_up_to_store = (is_keyless && !upstream.is_namesake) || stored.is_some();
            if is_up_to_store
                && std::mem::take(&mut may_recover)
                && self.keyring.recover(&upstream.name, stored).await.map_err(unsent)?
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

//! Asking a provider that is a [`Model`] of the host's own.

use keelwork_core::model::{Attempt, AttemptWrapper, Model, ModelChoice, ModelProfile, ModelRequest, ReplyFuture};
use keelwork_core::{Result, message::AssistantMessage};

use super::{Routes, Shared, call::Call};
use crate::Price;

/// Gives a reply its configured cost, before any other wrapper sees it.
struct Priced<'a>(Option<&'a Price>);

impl AttemptWrapper for Priced<'_> {
    fn wrap<'a>(&'a self, _: &'a Attempt<'a>, send: ReplyFuture<'a>) -> ReplyFuture<'a> {
        let Some(price) = self.0 else { return send };
        Box::pin(async move {
            let mut reply = send.await?;
            reply.cost_usd = reply.usage.map(|usage| price.cost(usage));
            Ok(reply)
        })
    }
}

impl Call<'_> {
    pub(super) async fn ask_backend(
        &mut self,
        backend: &dyn Model,
        name: &str,
        mut request: ModelRequest,
    ) -> Result<AssistantMessage> {
        request.settings.model = Some(ModelChoice::Named(name.into()));
        let wrapper = (self.wrapper, Priced(self.shared.options.prices.get(name)));
        backend.generate_wrapped(request, self.observer, &wrapper).await
    }
}

impl Shared {
    /// What the backend of `choice` says of it, if it has one, with what is configured over that.
    pub(super) fn backend_profile(&self, routes: &Routes, choice: &ModelChoice) -> Option<ModelProfile> {
        let name = routes.name_of(choice).ok()?;
        let mut profile = self.options.backend_of(name)?.profile(&ModelChoice::Named(name.into()));
        if let Some(info) = self.options.catalog.get(name) {
            profile.context_window = info.context_window.or(profile.context_window);
            profile.max_output_tokens = info.max_output_tokens.or(profile.max_output_tokens);
        }
        profile.name = Some(name.into());
        profile.rates = self.options.prices.get(name).map(|price| price.dearest()).or(profile.rates);
        profile.default_output_tokens = routes.settings.max_output_tokens.or(profile.default_output_tokens);
        Some(profile)
    }
}

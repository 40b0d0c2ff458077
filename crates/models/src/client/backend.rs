//! Asking a provider that is a [`Model`] of the host's own.

use keelwork_core::model::{Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest};
use keelwork_core::{Result, message::AssistantMessage};

use super::{Routes, Shared};

impl Shared {
    pub(super) async fn ask_backend(
        &self,
        backend: &dyn Model,
        name: &str,
        mut request: ModelRequest,
        observer: &mut dyn ModelObserver,
    ) -> Result<AssistantMessage> {
        request.settings.model = Some(ModelChoice::Named(name.into()));
        let mut reply = backend.generate(request, observer).await?;
        if let Some(price) = self.options.prices.get(name) {
            reply.cost_usd = reply.usage.map(|usage| price.cost(usage));
        }
        Ok(reply)
    }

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

//! From a role or a name to a model on a server.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use keelwork_core::model::{ModelChoice, ModelSettings};
use keelwork_core::{Error, Result};
use parking_lot::RwLock;

use super::{Shared, Upstream, account::Accounts, ollama::OllamaWindow};
use crate::config::split_name;
use crate::transport::Url;
use crate::wire::{self, Address, Pricing, Target};
use crate::{Modality, ModelInfo, Settings, table};

/// Requests can name any number of models, so the cache starts afresh when it holds this many.
const MAX_ROUTES: usize = 256;

pub(super) struct Route {
    pub upstream: Arc<Upstream>,
    pub target: Target,
    pub url: Url,
    /// Set if the server is an Ollama.
    pub ollama: Option<OllamaWindow>,
}

impl Route {
    /// What is known of the model, or less if its server turned out to run it with a smaller window.
    pub(super) fn context_window(&self) -> Option<u32> {
        let running = self.ollama.as_ref().and_then(OllamaWindow::get);
        self.target.info.context_window.into_iter().chain(running).min()
    }
}

/// The settings and the catalog as they were last loaded. A request keeps the one that it began with.
#[derive(Default)]
pub(super) struct Routes {
    pub settings: Settings,
    pub accounts: Accounts,
    /// They are an account's, so a name that is not in `settings` leads to the default model.
    is_limited: bool,
    catalog: Arc<BTreeMap<String, ModelInfo>>,
    resolved: RwLock<HashMap<Box<str>, Arc<Route>>>,
}

pub(super) fn no_model() -> Error {
    let message = "no model is configured; name one as `provider:id`, such as `ollama:llama3.1:8b`, with `.model(..)` \
                   or as `model` under `[models]`";
    Error::new("config.no_model", message)
}

impl Routes {
    pub(super) fn new(settings: Settings, catalog: BTreeMap<String, ModelInfo>) -> Self {
        Self { settings, catalog: Arc::new(catalog), ..Self::default() }
    }

    /// Routes to the models in `settings`, and to no other.
    pub(super) fn limited_to(&self, settings: Settings) -> Self {
        Self { settings, is_limited: true, catalog: self.catalog.clone(), ..Self::default() }
    }

    /// Gives the configured value to each of `settings` that is unset.
    pub(super) fn complete(&self, settings: &mut ModelSettings) {
        settings.effort = settings.effort.or(self.settings.effort);
        settings.temperature = settings.temperature.or(self.settings.temperature);
        settings.max_output_tokens = settings.max_output_tokens.or(self.settings.max_output_tokens);
    }

    pub(super) fn name_of<'a>(&'a self, choice: &'a ModelChoice) -> Result<&'a str> {
        let for_role = match choice {
            ModelChoice::Named(name) if !self.is_limited => return Ok(name),
            ModelChoice::Named(name) => self.settings.models().map(|(_, own)| own).find(|own| **own == **name),
            ModelChoice::Code => self.settings.code_model.as_deref(),
            ModelChoice::Fast => self.settings.fast_model.as_deref(),
            ModelChoice::General => None,
        };
        for_role.or(self.settings.model.as_deref()).ok_or_else(no_model)
    }

    pub(super) fn named(&self, name: &str, shared: &Shared) -> Result<Arc<Route>> {
        if let Some(route) = self.resolved.read().get(name) {
            return Ok(route.clone());
        }
        let invalid = |fault| Error::new("config.invalid", fault);
        let (provider, id) = split_name(name, &shared.options).map_err(invalid)?;
        let upstream = shared.upstream(provider)?.clone();
        let host = upstream.origin()?.url.host();
        let endpoint = upstream.endpoint_for(id);
        let codec = wire::of(endpoint.protocol.unwrap_or_default()).map_err(invalid)?;
        let ollama = OllamaWindow::of(&upstream);
        // No listed window or price holds for open weights on the user's own machine.
        let is_local = ollama.is_some() || provider == "llamacpp";
        let listed = table::find(provider, host, id).filter(|_| !is_local).unwrap_or_default();
        let info = self.info(name, &upstream, shared, &listed.info);
        let pricing = match shared.options.prices.get(name) {
            Some(price) => Pricing::Configured(price.clone()),
            None => listed.price.map_or(Pricing::Unknown, Pricing::Listed),
        };
        let options = wire::layered([provider, name].into_iter().filter_map(|key| shared.options.options.get(key)));
        let target = Target::new(codec, Address { provider, id, host }, &endpoint, info, pricing, options);
        let url = upstream.url(&target.path())?;
        let route = Arc::new(Route { upstream, target, url, ollama });
        let mut resolved = self.resolved.write();
        if resolved.len() == MAX_ROUTES {
            resolved.clear();
        }
        resolved.insert(name.into(), route.clone());
        Ok(route)
    }

    /// The options come first, then the stored catalog, the table, and what holds for the provider's models in general.
    fn info(&self, name: &str, upstream: &Upstream, shared: &Shared, listed: &ModelInfo) -> ModelInfo {
        let of_endpoint = ModelInfo { modalities: upstream.endpoint.images.map(Modality::all), ..ModelInfo::default() };
        let of_row = upstream.row.and_then(|row| row.context_window).map(ModelInfo::with_context_window);
        let sources = [
            shared.options.catalog.get(name),
            Some(&of_endpoint),
            self.catalog.get(name),
            Some(listed),
            of_row.as_ref(),
        ];
        sources.into_iter().fold(ModelInfo::default(), ModelInfo::or)
    }
}

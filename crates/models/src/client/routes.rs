//! From a role or a name to a model on a server.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use keelwork_core::model::{ModelChoice, ModelSettings};
use keelwork_core::{Error, Result};
use parking_lot::RwLock;

use super::{Shared, Upstream};
use crate::config::split_name;
use crate::transport::Url;
use crate::wire::{self, Target};
use crate::{Modality, ModelInfo, Price, Settings};

/// Requests can name any number of models, so the cache starts afresh when it holds this many.
const MAX_ROUTES: usize = 256;

pub(super) struct Route {
    pub upstream: Arc<Upstream>,
    pub target: Target,
    pub url: Url,
    pub price: Option<Price>,
}

/// The settings and the catalog as they were last loaded. A request keeps the one that it began with.
#[derive(Default)]
pub(super) struct Routes {
    pub settings: Settings,
    catalog: BTreeMap<String, ModelInfo>,
    resolved: RwLock<HashMap<Box<str>, Arc<Route>>>,
}

pub(super) fn no_model() -> Error {
    let message = "no model is configured; name one as `provider:id`, such as `ollama:llama3.1:8b`, with `.model(..)` \
                   or as `model` under `[models]`";
    Error::new("config.no_model", message)
}

impl Routes {
    pub(super) fn new(settings: Settings, catalog: BTreeMap<String, ModelInfo>) -> Self {
        Self { settings, catalog, resolved: RwLock::default() }
    }

    /// Gives the configured value to each of `settings` that is unset.
    pub(super) fn complete(&self, settings: &mut ModelSettings) {
        settings.effort = settings.effort.or(self.settings.effort);
        settings.temperature = settings.temperature.or(self.settings.temperature);
        settings.max_output_tokens = settings.max_output_tokens.or(self.settings.max_output_tokens);
    }

    pub(super) fn name_of<'a>(&'a self, choice: &'a ModelChoice) -> Result<&'a str> {
        let for_role = match choice {
            ModelChoice::Named(name) => return Ok(name),
            ModelChoice::Code => self.settings.code_model.as_deref(),
            ModelChoice::Fast => self.settings.fast_model.as_deref(),
            _ => None,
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
        let codec = wire::of(upstream.protocol()).map_err(invalid)?;
        let (host, info) = (upstream.origin()?.url.host(), self.info(name, &upstream, shared));
        let target = Target::new(codec, provider, id, host, &upstream.endpoint, info);
        let (url, price) = (upstream.url(&target.path())?, shared.options.prices.get(name).cloned());
        let route = Arc::new(Route { upstream, target, url, price });
        let mut resolved = self.resolved.write();
        if resolved.len() == MAX_ROUTES {
            resolved.clear();
        }
        resolved.insert(name.into(), route.clone());
        Ok(route)
    }

    /// The options come first, then the stored catalog, then what holds for the provider's models in general.
    fn info(&self, name: &str, upstream: &Upstream, shared: &Shared) -> ModelInfo {
        let of_endpoint = ModelInfo { modalities: upstream.endpoint.images.map(Modality::all), ..ModelInfo::default() };
        let of_row = upstream.row.and_then(|row| row.context_window).map(ModelInfo::with_context_window);
        let sources = [shared.options.catalog.get(name), Some(&of_endpoint), self.catalog.get(name), of_row.as_ref()];
        sources.into_iter().fold(ModelInfo::default(), ModelInfo::or)
    }
}

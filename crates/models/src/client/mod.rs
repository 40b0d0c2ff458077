//! The client: every configured model behind one handle.

mod attempt;
mod backend;
mod discovery;
mod listing;
mod retry;
mod routes;
mod stream;
mod upstream;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use discovery::{Discovery, Provider};
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest};
use keelwork_core::{BoxFuture, Error, Result, Secret, SecretSource, async_trait, port, trace};
use parking_lot::RwLock;
use routes::{Route, Routes};
pub use stream::{ReplyStream, StreamEvent};
use upstream::Upstream;

use crate::config::{self, ROWS, Row};
use crate::credentials::{Keyring, Secrets};
use crate::transport::Transport;
use crate::{Endpoint, ModelCatalog, ModelInfo, Models, ModelsOptions, Price, Settings, SettingsStore};

/// Talks to every configured model. Build one with [`Models::build`]. Clones share its connections.
///
/// It is a [`Model`], a [`SecretSource`], and the port `model-client`, through which a host reaches an agent's client.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

port!(Client, "model-client");

struct Shared {
    options: ModelsOptions,
    upstreams: Vec<Arc<Upstream>>,
    keyring: Arc<Keyring>,
    settings: Option<Arc<dyn SettingsStore>>,
    catalog: Option<Arc<dyn ModelCatalog>>,
    routes: RwLock<Arc<Routes>>,
}

impl Shared {
    fn upstream(&self, provider: &str) -> Result<&Arc<Upstream>> {
        self.upstreams.iter().find(|upstream| upstream.name == provider).ok_or_else(|| {
            let known: Vec<_> = self.upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
            Error::new("config.invalid", format!("there is no provider {provider:?}; use one of {}", known.join(", ")))
        })
    }
}

impl Client {
    pub(crate) async fn new(recipe: Models) -> Result<Self> {
        let Models { options, environment, hook, auth, settings, catalog } = recipe;
        let faults = config::faults(&options);
        if !faults.is_empty() {
            return Err(Error::new("config.invalid", faults.join("\n")));
        }
        let transport = Transport::new(&options, &environment);
        // A provider's usual key is a secret even where an endpoint has taken the provider's name.
        let usual_keys = ROWS.iter().flat_map(|row| row.key_variables).filter_map(|name| environment.get(name));
        let mut secrets: Vec<_> = usual_keys.map(Secret::from).chain(transport.secrets().iter().cloned()).collect();
        let own = options.endpoints.keys().map(String::as_str).filter(|name| Row::named(name).is_none());
        let upstreams = own.chain(ROWS.iter().map(|row| row.name)).map(|name| {
            let endpoint = options.endpoints.get(name).map_or_else(Endpoint::default, Endpoint::clone);
            Arc::new(Upstream::new(name, endpoint, &environment, &transport, &mut secrets))
        });
        let upstreams = upstreams.collect();
        let keyring = Keyring::new(Secrets::new(secrets), hook, auth, transport);
        let client =
            Self(Arc::new(Shared { options, upstreams, keyring, settings, catalog, routes: RwLock::default() }));
        client.reload().await.map(|()| client)
    }

    /// Asks for a reply, and waits for all of it.
    pub async fn reply(&self, request: ModelRequest) -> Result<AssistantMessage> {
        self.generate(request, &mut ()).await
    }

    /// Asks for a reply, and gives it as it is written.
    pub fn stream(&self, request: ModelRequest) -> ReplyStream {
        ReplyStream::new(self.clone(), request)
    }

    /// Checks, without asking a server, that there is a default model and that each configured model has its key.
    pub async fn verify(&self) -> Result<()> {
        let routes = self.0.routes.read().clone();
        routes.name_of(&ModelChoice::General)?;
        for (_, name) in routes.settings.models().filter(|(_, name)| self.0.options.backend_of(name).is_none()) {
            let upstream = &routes.named(name, &self.0)?.upstream;
            if upstream.needs_key() && upstream.key_source(&self.0.keyring).await?.is_none() {
                return Err(upstream.missing_key());
            }
        }
        Ok(())
    }

    /// Reads the stored credentials, settings and catalog again. Requests under way are not affected, and after an
    /// error the settings stay as they were.
    pub async fn reload(&self) -> Result<()> {
        let shared = &self.0;
        let settings = shared.options.over(match &shared.settings {
            Some(store) => store.load().await?,
            None => Settings::default(),
        });
        settings.check_ranges()?;
        for (key, name) in settings.models() {
            let invalid = |fault| Error::new("config.invalid", format!("the stored setting `{key}`: {fault}"));
            config::split_name(name, &shared.options).map_err(invalid)?;
        }
        let catalog = match &shared.catalog {
            Some(catalog) => catalog.all().await?,
            None => BTreeMap::new(),
        };
        shared.keyring.reload().await?;
        *shared.routes.write() = Arc::new(Routes::new(settings, catalog));
        Ok(())
    }

    /// The settings in force: the options, with the stored settings filling the gaps.
    pub fn settings(&self) -> Settings {
        self.0.routes.read().settings.clone()
    }

    /// The context window and modalities of a role or of `provider:id`, as far as they are known. No server is asked.
    pub fn info(&self, model: impl Into<ModelChoice>) -> Result<ModelInfo> {
        let routes = self.0.routes.read().clone();
        let choice = model.into();
        if let Some(ModelProfile { context_window, max_output_tokens, .. }) = self.0.backend_profile(&routes, &choice) {
            return Ok(ModelInfo { context_window, max_output_tokens, ..ModelInfo::default() });
        }
        Ok(routes.named(routes.name_of(&choice)?, &self.0)?.target.info.clone())
    }

    /// Asks `provider` for its models, and gives them by `provider:id`.
    pub async fn list_models(&self, provider: &str) -> Result<BTreeMap<String, ModelInfo>> {
        Ok(self.0.list(self.0.upstream(provider)?).await?.into_iter().collect())
    }

    /// As [`Client::list_models`], and keeps what it learns in the [`ModelCatalog`], for [`Client::info`]. A stored fact
    /// that the server does not state is kept.
    pub async fn update_catalog(&self, provider: &str) -> Result<BTreeMap<String, ModelInfo>> {
        let no_catalog =
            || Error::new("config.invalid", "there is no catalog to update; give the client a `ModelCatalog`");
        let catalog = self.0.catalog.as_ref().ok_or_else(no_catalog)?;
        let (mut models, stored) = (self.list_models(provider).await?, catalog.all().await?);
        models.iter_mut().for_each(|(name, info)| *info = std::mem::take(info).or(stored.get(name)));
        catalog.put(models.clone()).await?;
        self.reload().await.map(|()| models)
    }
}

impl Model for Client {
    // Written out, since `async_trait` would put the boxed future in a second box.
    fn generate<'client: 'call, 'observer: 'call, 'call>(
        &'client self,
        request: ModelRequest,
        observer: &'observer mut dyn ModelObserver,
    ) -> BoxFuture<'call, Result<AssistantMessage>> {
        trace::generate(&*self.0, request, observer, None)
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.0.profile(choice)
    }
}

#[async_trait]
impl Model for Shared {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        self.answer(request, observer).await
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        let (routes, mut profile) = (self.routes.read().clone(), ModelProfile::default());
        if let Some(profile) = self.backend_profile(&routes, choice) {
            return profile;
        }
        // A name that leads nowhere is reported when the model is asked.
        if let Ok(route) = routes.name_of(choice).and_then(|name| routes.named(name, self)) {
            let ModelInfo { context_window, max_output_tokens, .. } = route.target.info;
            (profile.context_window, profile.max_output_tokens) = (context_window, max_output_tokens);
            (profile.name, profile.rates) = (Some(route.target.name.clone()), route.price.as_ref().map(Price::dearest));
            profile.default_output_tokens = routes.settings.max_output_tokens;
        }
        profile
    }
}

impl SecretSource for Client {
    fn secrets(&self) -> Vec<Secret> {
        self.0.keyring.all_secrets()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("settings", &self.settings()).finish_non_exhaustive()
    }
}

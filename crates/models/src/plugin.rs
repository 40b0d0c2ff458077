//! The recipe for a client, which is also the plugin.

use std::{fmt, path::Path, sync::Arc};

use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Error, Result, SecretSource, async_trait, hook::OwnerModel, manifest, model::Model};
use keelwork_support::http::{self, reqwest};

use crate::{AuthStore, Client, CredentialHook, Endpoint, Environment, FileAuthStore, FileCatalog, FileSettingsStore};
use crate::{ModelCatalog, ModelsOptions, Price, SettingsStore, config};

/// The plugin `models`, and the builder of a [`Client`].
///
/// As a plugin it provides [`Model`] and [`Client`], and contributes its secrets. It uses an [`AuthStore`], a
/// [`SettingsStore`], a [`ModelCatalog`] and a [`CredentialHook`] from the graph unless it was given its own. With none
/// of them it touches no disk, except to read the system's root certificates.
///
/// # Secrets
///
/// The plugin tells the gate of every provider's key in the environment, every stored key and token, the proxy's
/// password, each `headers_env` value, and the last 256 secrets that a hook gave or a renewal replaced.
///
/// Other headers count as secret if their name holds `auth`, `key`, `token`, `secret`, `cookie`, `pass`, `signature`,
/// `credential` or `jwt`.
///
/// Errors do not quote an `api_key_env` or `headers_env` name that may be a pasted key: 20 characters or more, with
/// lower case and also upper case or digits.
#[derive(Clone, Default)]
#[must_use]
pub struct Models {
    pub(crate) options: ModelsOptions,
    pub(crate) environment: Environment,
    pub(crate) hook: Option<Arc<dyn CredentialHook>>,
    pub(crate) auth: Option<Arc<dyn AuthStore>>,
    pub(crate) settings: Option<Arc<dyn SettingsStore>>,
    pub(crate) catalog: Option<Arc<dyn ModelCatalog>>,
    pub(crate) http_client: Option<Result<reqwest::Client>>,
}

impl Models {
    /// The built-in providers, with keys from the process's environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from `options`.
    pub fn with_options(options: ModelsOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut ModelsOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Sets the default model, as `provider:id`.
    pub fn model(self, name: impl Into<String>) -> Self {
        self.configure(|options| options.model = Some(name.into()))
    }

    /// Sets the model to ask when another is out of retries or out of quota.
    pub fn fallback(self, name: impl Into<String>) -> Self {
        self.configure(|options| options.fallback_model = Some(name.into()))
    }

    /// Adds a server, whose models are then named `provider:id`.
    pub fn endpoint(mut self, provider: impl Into<String>, endpoint: Endpoint) -> Self {
        self.options.endpoints.insert(provider.into(), endpoint);
        self
    }

    /// Adds a provider that is no server. `model` is given each request for a `provider:id`, with that name and the
    /// configured settings. It is not retried. An endpoint of the same name takes its place.
    pub fn backend(mut self, provider: impl Into<String>, model: impl Model) -> Self {
        self.options.backends.0.insert(provider.into(), Arc::new(model));
        self
    }

    /// Sets the price of the model `provider:id`.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        self.options.prices.insert(model.into(), price);
        self
    }

    /// Finds keys, proxies and local servers in `variables`, in place of the process's.
    pub fn environment<K: Into<String>, V: Into<String>>(self, variables: impl IntoIterator<Item = (K, V)>) -> Self {
        Self { environment: variables.into_iter().collect(), ..self }
    }

    /// Keeps credentials, settings and the catalog in files in the folder `home`.
    pub fn home(self, home: impl AsRef<Path>) -> Self {
        let home = home.as_ref();
        self.auth_store(FileAuthStore::new(home))
            .settings_store(FileSettingsStore::new(home))
            .catalog(FileCatalog::new(home))
    }

    /// Looks for stored credentials in `store`.
    pub fn auth_store(self, store: impl AuthStore) -> Self {
        Self { auth: Some(Arc::new(store)), ..self }
    }

    /// Looks for stored settings in `store`.
    pub fn settings_store(self, store: impl SettingsStore) -> Self {
        Self { settings: Some(Arc::new(store)), ..self }
    }

    /// Looks for facts about models in `catalog`.
    pub fn catalog(self, catalog: impl ModelCatalog) -> Self {
        Self { catalog: Some(Arc::new(catalog)), ..self }
    }

    /// Asks `hook` for keys and headers.
    pub fn credential_hook(self, hook: impl CredentialHook) -> Self {
        Self { hook: Some(Arc::new(hook)), ..self }
    }

    /// Sends every request through a client of the host's own, such as one with a client certificate or a resolver.
    ///
    /// Its settings take the place of `proxy`, `no_proxy`, `connect_timeout_seconds` and the variables for proxies and
    /// certificates. It is given as a builder so that redirects can be turned off, since one would take the key along.
    pub fn http_client(self, builder: reqwest::ClientBuilder) -> Self {
        let client = http::without_redirects(builder).build().map_err(|cause| {
            Error::new(
                "config.invalid",
                format!("the host's HTTP client cannot be built: {}", http::root_cause(&cause)),
            )
        });
        Self { http_client: Some(client), ..self }
    }

    /// Checks the options, reads the stores and makes a client. No server is asked.
    ///
    /// A missing model or key is an error only when it is needed, so this client can also list and discover models.
    /// [`Client::verify`] checks for both, as the plugin does.
    pub async fn build(self) -> Result<Client> {
        Client::new(self).await
    }
}

#[async_trait]
impl Plugin for Models {
    type Options = ModelsOptions;

    fn manifest(&self) -> Manifest {
        manifest!("models")
            .provides::<dyn Model>()
            .provides::<Client>()
            .contributes::<dyn SecretSource>()
            .uses::<dyn AuthStore>()
            .uses::<dyn SettingsStore>()
            .uses::<dyn ModelCatalog>()
            .uses::<dyn CredentialHook>()
            .uses::<dyn OwnerModel>()
    }

    fn defaults(&self) -> ModelsOptions {
        self.options.clone()
    }

    fn check(&self, options: &ModelsOptions) -> Vec<String> {
        config::faults(&options.clone().restored_from(&self.options))
    }

    async fn activate(&self, options: ModelsOptions, wiring: &mut Wiring) -> Result<()> {
        let recipe = Self {
            options: options.restored_from(&self.options),
            environment: self.environment.clone(),
            hook: self.hook.clone().or(wiring.optional()?),
            auth: self.auth.clone().or(wiring.optional()?),
            settings: self.settings.clone().or(wiring.optional()?),
            catalog: self.catalog.clone().or(wiring.optional()?),
            http_client: self.http_client.clone(),
        };
        let client = Arc::new(recipe.build().await?);
        // An agent whose owners bring their models and keys may have none of its own.
        if wiring.optional::<dyn OwnerModel>()?.is_none() {
            client.verify().await?;
        }
        wiring.contribute::<dyn SecretSource>(client.clone())?;
        wiring.provide::<dyn Model>(client.clone())?;
        wiring.provide(client)
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Models").field("options", &self.options).finish_non_exhaustive()
    }
}

//! Building a client from options and stores, and replacing what it was built from while it is in use.

use std::{collections::BTreeMap, sync::Arc};

use keelwork_core::{Error, Result, Secret};
use keelwork_support::http::reqwest;
use parking_lot::RwLock;

use super::{Client, Routes, Shared, Upstream};
use crate::config::{self, ROWS};
use crate::credentials::{Keyring, Secrets};
use crate::transport::Transport;
use crate::{Cloud, Endpoint, Environment, Models, ModelsOptions, Settings};

/// What the clones of a client share.
pub(super) struct Reloadable {
    current: RwLock<Arc<Shared>>,
    /// Held through a reload, so that a slow one cannot put back the options that a later one replaced.
    reloading: tokio::sync::Mutex<()>,
}

impl Reloadable {
    pub(super) fn current(&self) -> Arc<Shared> {
        self.current.read().clone()
    }

    fn replace(&self, next: Shared) {
        // The old one is dropped after the lock is released.
        let _previous = std::mem::replace(&mut *self.current.write(), Arc::new(next));
    }
}

impl Client {
    pub(crate) async fn new(recipe: Models) -> Result<Self> {
        let Models { options, environment, hook, auth, settings, catalog, http_client } = recipe;
        let http_client = http_client.transpose()?;
        let Resolved { options, transport, upstreams, secrets } =
            resolve(options, &environment, http_client.clone()).await?;
        let keyring = Keyring::new(Secrets::new(secrets), hook, auth, transport.clone());
        let routes = Routes::default();
        let shared =
            Shared { options, environment, http_client, transport, upstreams, keyring, settings, catalog, routes };
        shared.with_stores_read().await.map(Self::from_shared)
    }

    pub(super) fn from_shared(shared: Shared) -> Self {
        Self(Arc::new(Reloadable { current: RwLock::new(Arc::new(shared)), reloading: tokio::sync::Mutex::new(()) }))
    }

    /// Reads the stored credentials, settings and catalog again. Requests under way are not affected, and after an
    /// error the settings stay as they were.
    pub async fn reload(&self) -> Result<()> {
        let _reloading = self.0.reloading.lock().await;
        let next = self.0.current().without_routes().with_stores_read().await?;
        self.0.replace(next);
        Ok(())
    }

    /// Replaces the options, such as models, endpoints and prices, and reads the stores and the environment again. All
    /// of it takes effect at once, for every clone. Requests under way finish with the old options.
    ///
    /// `options` are not merged with the old ones, so they must hold any key that was given in code. The backends, the
    /// stores, the hook and the HTTP client of [`Models`] are kept, and the old keys are still redacted. Connections
    /// and back-offs start afresh, and requests under way do not count towards the new `max_concurrent_requests`.
    ///
    /// # Errors
    ///
    /// Those of [`Models::build`]. A client that passes [`verify`](Self::verify) also refuses options and credentials
    /// with which it would not. After an error, the client works as it did before.
    pub async fn reload_with(&self, mut options: ModelsOptions) -> Result<()> {
        let _reloading = self.0.reloading.lock().await;
        let previous = self.0.current();
        options.backends = previous.options.backends.clone();
        let Resolved { options, transport, upstreams, secrets } =
            resolve(options, &previous.environment, previous.http_client.clone()).await?;
        let keyring = previous.keyring.successor(secrets, transport.clone());
        let next = Shared { options, transport, upstreams, keyring, ..previous.without_routes() };
        let next = next.with_stores_read().await?;
        if let Err(error) = next.verify().await
            && previous.verify().await.is_ok()
        {
            return Err(error);
        }
        self.0.replace(next);
        Ok(())
    }
}

impl Shared {
    fn without_routes(&self) -> Self {
        Self {
            options: self.options.clone(),
            environment: self.environment.clone(),
            http_client: self.http_client.clone(),
            transport: self.transport.clone(),
            upstreams: self.upstreams.clone(),
            keyring: self.keyring.clone(),
            settings: self.settings.clone(),
            catalog: self.catalog.clone(),
            routes: Routes::default(),
        }
    }

    async fn with_stores_read(mut self) -> Result<Self> {
        let stored = match &self.settings {
            Some(store) => store.load().await?,
            None => Settings::default(),
        };
        let settings = self.options.over(stored);
        settings.check_ranges()?;
        for (key, name) in settings.models() {
            let invalid = |fault| Error::new("config.invalid", format!("the stored setting `{key}`: {fault}"));
            config::split_name(name, &self.options).map_err(invalid)?;
        }
        let catalog = match &self.catalog {
            Some(catalog) => catalog.all().await?,
            None => BTreeMap::new(),
        };
        // Last, since the keyring may be in use already.
        self.keyring.reload().await?;
        self.routes = Routes::new(settings, catalog);
        Ok(self)
    }
}

/// Checked options, the providers that they lead to, and the secrets in both.
struct Resolved {
    options: ModelsOptions,
    transport: Arc<Transport>,
    upstreams: Vec<Arc<Upstream>>,
    secrets: Vec<Secret>,
}

async fn resolve(
    options: ModelsOptions,
    environment: &Environment,
    http_client: Option<reqwest::Client>,
) -> Result<Resolved> {
    let faults = config::faults(&options);
    if !faults.is_empty() {
        return Err(Error::new("config.invalid", faults.join("\n")));
    }
    let transport = Transport::new(&options, environment, http_client);
    #[cfg(feature = "bedrock")]
    let options = crate::cloud::with_aws_regions(options, environment, &transport).await;
    // A provider's usual key is a secret even where an endpoint has taken the provider's name.
    let usual_keys = ROWS.iter().flat_map(|row| row.key_variables).chain(&Cloud::SECRET_VARIABLES);
    let usual_keys = usual_keys.filter_map(|name| environment.get(name));
    let mut secrets: Vec<_> = usual_keys.map(Secret::from).chain(transport.secrets().iter().cloned()).collect();
    let own = options.endpoints.keys().map(String::as_str);
    let own = own.filter(|name| config::built_in_providers().all(|built_in| built_in != *name));
    let upstreams = own.chain(config::built_in_providers().map(|name| name as &str)).map(|name| {
        let endpoint = options.endpoints.get(name).map_or_else(Endpoint::default, Endpoint::clone);
        Arc::new(Upstream::new(name, endpoint, &options, environment, &transport, &mut secrets))
    });
    let upstreams = upstreams.collect();
    Ok(Resolved { options, transport, upstreams, secrets })
}

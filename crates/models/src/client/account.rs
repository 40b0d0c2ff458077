//! A client for one tenant's models and key, which shares the connections of the agent's client.

use std::sync::Arc;

use hashlink::LruCache;
use keelwork_core::model::ModelAccount;
use keelwork_core::{Digest, Error, Result, Secret, json};
use parking_lot::Mutex;
use serde_json::json;

use super::{Client, Routes, Shared, Upstream};
use crate::credentials::{Keyring, Secrets};
use crate::{Endpoint, Settings, config::split_name};

/// How many accounts' clients are kept, with their back-offs and what they have learnt of their servers.
const MAX_ACCOUNTS: usize = 1024;
/// The headers in which providers take a key.
const KEY_HEADERS: [&str; 4] = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];

/// The clients of the accounts that were used last.
pub(super) struct Accounts(Mutex<LruCache<Digest, Client>>);

impl Default for Accounts {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_ACCOUNTS)))
    }
}

impl Shared {
    pub(super) fn client_for(&self, account: &ModelAccount) -> Result<Client> {
        let routes = &self.routes;
        let ModelAccount { model, code_model, fast_model, fallback_model, key, url, .. } = account;
        let key = key.as_ref().map(Secret::expose);
        let name = json::digest(json!([model, code_model, fast_model, fallback_model, key, url]));
        let mut clients = routes.accounts.0.lock();
        if let Some(client) = clients.get(&name) {
            return Ok(client.clone());
        }
        let client = Client::from_shared(self.narrowed_to(account, routes)?);
        clients.insert(name, client.clone());
        Ok(client)
    }

    fn narrowed_to(&self, account: &ModelAccount, routes: &Routes) -> Result<Self> {
        let settings = Settings {
            model: Some(account.model.clone()),
            code_model: account.code_model.clone(),
            fast_model: account.fast_model.clone(),
            fallback_model: account.fallback_model.clone(),
            ..routes.settings.clone()
        };
        let providers =
            settings.models().map(|(_, name)| split_name(name, &self.options).map(|(provider, _)| provider));
        let providers: Vec<_> = providers.collect::<Result<_, _>>().map_err(invalid)?;
        let (upstreams, keyring) = match &account.key {
            Some(key) => self.paid_with(key, account, &providers)?,
            None if account.url.is_some() => {
                return Err(invalid(
                    "it has a `url` but no key; add a key, because the agent's own key is never sent to that server"
                        .into(),
                ));
            }
            None => (self.upstreams.clone(), self.keyring.clone()),
        };
        Ok(Self {
            options: self.options.clone(),
            environment: self.environment.clone(),
            http_client: None,
            transport: self.transport.clone(),
            upstreams,
            keyring,
            settings: None,
            catalog: None,
            routes: routes.limited_to(settings),
        })
    }

    /// The one provider that `key` is for, and a keyring that holds no credential of the agent's.
    fn paid_with(
        &self,
        key: &Secret,
        account: &ModelAccount,
        providers: &[&str],
    ) -> Result<(Vec<Arc<Upstream>>, Arc<Keyring>)> {
        let provider = providers[0];
        if let Some(other) = providers.iter().find(|other| **other != provider) {
            return Err(invalid(format!("its key is for `{provider}`, so it cannot use a model from `{other}`")));
        }
        if key.expose().trim().is_empty() {
            return Err(invalid("its key is empty".into()));
        }
        if self.options.backend_of(&account.model).is_some() {
            return Err(invalid(format!("`{provider}` is a custom backend, which takes no key; remove the key")));
        }
        let endpoint = self.endpoint_with(key, account.url.as_deref(), provider)?;
        let mut secrets = self.transport.secrets().to_vec();
        let upstream =
            Upstream::new(provider, endpoint, &self.options, &self.environment, &self.transport, &mut secrets);
        upstream.origin()?;
        Ok((vec![Arc::new(upstream)], Keyring::new(Secrets::new(secrets), None, None, self.transport.clone())))
    }

    /// The endpoint of `provider`, with `key` as its only credential.
    fn endpoint_with(&self, key: &Secret, url: Option<&str>, provider: &str) -> Result<Endpoint> {
        let mut endpoint = self.options.endpoints.get(provider).cloned().unwrap_or_default();
        endpoint.api_key = Some(key.clone());
        endpoint.api_key_env = None;
        if let Some(url) = url {
            let upstream = self.upstream(provider)?;
            endpoint.url = Some(url.into());
            endpoint.cloud = upstream.endpoint.cloud;
            if endpoint.cloud.is_none() {
                endpoint.protocol = Some(upstream.protocol());
            }
        }
        // A configured header may be a gateway's password, so none goes to another server.
        let key_header = endpoint.api_key_header.clone();
        let is_kept = |name: &str| {
            let mut key_headers = KEY_HEADERS.into_iter().chain(key_header.as_deref());
            url.is_none() && !key_headers.any(|header| header.eq_ignore_ascii_case(name))
        };
        endpoint.headers.retain(|name, _| is_kept(name));
        endpoint.headers_env.retain(|name, _| is_kept(name));
        Ok(endpoint)
    }
}

fn invalid(fault: String) -> Error {
    Error::new("config.invalid", format!("the owner's model account cannot be used: {fault}"))
}

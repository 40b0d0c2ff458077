//! A provider, resolved: its server, its headers and where its key comes from.

use std::{borrow::Cow, sync::Arc};

use keelwork_core::{Error, Result, Secret, model::ModelErrorKind};
use keelwork_support::http::reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::throttle::Throttle;
use crate::cloud::{self, Identity};
use crate::config::Row;
use crate::credentials::{Keyring, Secrets};
use crate::transport::{Origin, Transport, Url};
use crate::{Cloud, Credential, Endpoint, Environment, KeySource, ModelsOptions, Protocol};

pub(super) struct Upstream {
    pub name: String,
    /// With its URL and protocol filled in.
    pub endpoint: Endpoint,
    pub row: Option<&'static Row>,
    /// Without any that may be a key in the place of a name, since these are shown.
    pub key_variables: Vec<String>,
    /// It has a built-in provider's name and another address, so what is kept under that name is not meant for it.
    pub is_namesake: bool,
    pub throttle: Throttle,
    /// The protocol was left to the cloud, which may speak several.
    protocol_follows_model: bool,
    /// The key from the options or the environment.
    key: Option<(KeySource, Secret)>,
    /// A fault in the environment is kept until this provider is used, since most never are.
    link: Result<Link>,
}

struct Link {
    origin: Origin,
    /// All that is fixed, a fixed key included.
    headers: HeaderMap,
    /// What signs a request to a cloud that has no key.
    identity: Option<Box<dyn Identity>>,
}

/// The headers for one attempt.
pub(super) struct Authorized<'a> {
    pub headers: Cow<'a, HeaderMap>,
    /// The stored credential that they carry.
    pub stored: Option<Credential>,
    pub is_keyless: bool,
    /// What must still sign the request.
    pub identity: Option<&'a dyn Identity>,
}

impl Upstream {
    /// Adds the secrets that it reads to `secrets`.
    pub(super) fn new(
        name: &str,
        mut endpoint: Endpoint,
        options: &ModelsOptions,
        environment: &Environment,
        transport: &Arc<Transport>,
        secrets: &mut Vec<Secret>,
    ) -> Self {
        // An endpoint with an address of its own inherits nothing, so a provider's usual key cannot stray to it.
        endpoint.cloud = Cloud::of(name, Some(&endpoint));
        let cloud = endpoint.cloud;
        let row = Row::named(name).filter(|_| endpoint.url.is_none() && cloud.is_none());
        let completed = cloud.map_or(Ok(()), |cloud| cloud.complete(&mut endpoint, environment));
        let protocol_follows_model = cloud.is_some() && endpoint.protocol.is_none();
        let is_namesake = Row::named(name)
            .zip(endpoint.url.as_deref())
            .is_some_and(|(row, url)| url.trim_end_matches('/') != row.url(environment));
        endpoint.url = endpoint.url.or(row.map(|row| row.url(environment)));
        let usual_protocol = row.map(|row| row.protocol).or(cloud.map(|cloud| cloud.protocol("")));
        endpoint.protocol = Some(endpoint.protocol.or(usual_protocol).unwrap_or_default());
        let usual_variables = row.map(|row| row.key_variables).or(cloud.map(Cloud::key_variables));
        // A profile says whose credentials to use, so no key that happens to be in the environment takes its place.
        let usual_variables = usual_variables.filter(|_| endpoint.profile.is_none()).unwrap_or_default();
        let mut key_variables = match &endpoint.api_key_env {
            Some(variable) => vec![variable.clone()],
            None => usual_variables.iter().map(|name| name.to_string()).collect(),
        };
        let given = endpoint.api_key.iter().map(|key| key.expose().trim()).filter(|key| !key.is_empty());
        let variables = key_variables.iter().filter_map(|name| Some((name.clone(), environment.get(name)?)));
        let keys = given.map(|key| (KeySource::Option, Secret::from(key)));
        let keys: Vec<_> = keys.chain(variables.map(|(name, key)| (KeySource::Variable(name), key.into()))).collect();
        secrets.extend(keys.iter().map(|(_, key)| key.clone()));
        secrets.extend(endpoint.headers.iter().flat_map(|(name, value)| Secrets::in_header(name, value)));
        let from_variables = endpoint.headers_env.values().filter_map(|variable| environment.get(variable));
        secrets.extend(from_variables.flat_map(|value| Secrets::in_value(&value.into())));

        key_variables.retain(|name| !may_be_a_key(name));
        let key = keys.into_iter().next();
        let link = completed.and_then(|()| link(&endpoint, key.as_ref().map(|(_, key)| key), environment, transport));
        let link = link.map_err(|fault| Error::new("config.invalid", format!("provider `{name}`: {fault}")));
        let throttle = Throttle::new(endpoint.max_concurrent_requests.unwrap_or(options.max_concurrent_requests).get());
        Self {
            name: name.into(),
            endpoint,
            row,
            key_variables,
            is_namesake,
            throttle,
            protocol_follows_model,
            key,
            link,
        }
    }

    /// The endpoint as the model `id` is reached on it.
    pub(super) fn endpoint_for(&self, id: &str) -> Endpoint {
        let protocol = self.endpoint.cloud.filter(|_| self.protocol_follows_model).map(|cloud| cloud.protocol(id));
        self.endpoint.clone().protocol(protocol.unwrap_or(self.protocol()))
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.endpoint.protocol.unwrap_or_default()
    }

    pub(super) fn origin(&self) -> Result<&Origin> {
        self.link.as_ref().map(|link| &link.origin).map_err(Error::clone)
    }

    /// The URL of `path` on this server.
    pub(super) fn url(&self, path: &str) -> Result<Url> {
        let invalid =
            |fault| Error::new("config.invalid", format!("provider `{}`: the request's URL {fault}", self.name));
        self.origin()?.url.join(path).map_err(invalid)
    }

    pub(super) fn needs_key(&self) -> bool {
        self.endpoint.api_key_env.is_some() || self.row.is_some_and(|row| !row.is_local())
    }

    pub(super) async fn key_source(&self, keyring: &Keyring) -> Result<Option<KeySource>> {
        Ok(match &self.key {
            Some((source, _)) => Some(source.clone()),
            None if self.is_namesake => None,
            None if keyring.host_key(&self.name).await?.is_some() => Some(KeySource::Host),
            None => keyring.stored(&self.name).map(|_| KeySource::Stored),
        })
    }

    pub(super) fn how_to_give_a_key(&self) -> String {
        let name = &self.name;
        let variables = match &self.endpoint.api_key_env {
            _ if !self.key_variables.is_empty() => self.key_variables.join(" or "),
            Some(_) => "the variable that `api_key_env` names (it takes a name, not the key)".into(),
            None => "`api_key_env`".into(),
        };
        if self.is_namesake {
            format!(
                "set {variables}, or rename the endpoint, because a login for `{name}` is never sent to a custom `url`"
            )
        } else {
            format!("set {variables}, or run `keelwork login {name}`")
        }
    }

    pub(super) fn missing_key(&self) -> Error {
        ModelErrorKind::Auth.error(format!("there is no key for `{}`; {}", self.name, self.how_to_give_a_key()))
    }

    pub(super) async fn authorize(&self, keyring: &Arc<Keyring>) -> Result<Authorized<'_>> {
        let link = self.link.as_ref().map_err(Error::clone)?;
        let headers = Cow::Borrowed(&link.headers);
        let mut authorized = Authorized { headers, stored: None, is_keyless: false, identity: None };
        let invalid = |fault| ModelErrorKind::Auth.error(format!("provider `{}`: {fault}", self.name));
        let has_hook = keyring.has_hook() && !self.is_namesake;
        if self.key.is_none() {
            let mut credential =
                if has_hook { keyring.host_key(&self.name).await?.map(Credential::ApiKey) } else { None };
            if credential.is_none() && !self.is_namesake {
                // The user may have logged in since the store was read.
                if self.needs_key() && keyring.stored(&self.name).is_none() {
                    keyring.reload().await?;
                }
                authorized.stored = keyring.usable(&self.name).await?;
                credential = authorized.stored.clone();
            }
            match credential {
                Some(credential) => {
                    present(&self.endpoint, &credential, authorized.headers.to_mut()).map_err(invalid)?
                }
                None if self.needs_key() => return Err(self.missing_key()),
                None => authorized.is_keyless = true,
            }
        }
        if has_hook {
            for (name, value) in keyring.host_headers(&self.name).await? {
                insert(authorized.headers.to_mut(), &name, value.expose()).map_err(invalid)?;
            }
        }
        // A host that writes the header itself has its own way to get a token.
        if authorized.is_keyless && !authorized.headers.contains_key(AUTHORIZATION) {
            authorized.identity = link.identity.as_deref();
        }
        Ok(authorized)
    }
}

/// Whether a variable's supposed name is as long and as mixed as a key that was pasted in its place.
fn may_be_a_key(name: &str) -> bool {
    name.len() >= 20
        && name.contains(|c: char| c.is_ascii_lowercase())
        && name.contains(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit())
}

fn link(
    endpoint: &Endpoint,
    key: Option<&Secret>,
    environment: &Environment,
    transport: &Arc<Transport>,
) -> Result<Link, String> {
    let invalid = |fault| format!("its address {fault}");
    let mut url = Url::parse(endpoint.url.as_deref().unwrap_or_default()).map_err(invalid)?;
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if endpoint.protocol == Some(Protocol::Anthropic) && endpoint.cloud.is_none() {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        // Anthropic's own clients take a base URL without the version, so that is how services publish theirs.
        if !url.parsed().path().trim_end_matches('/').ends_with("/v1") {
            url = url.join("/v1").map_err(invalid)?;
        }
    }
    if let Some(key) = key {
        present(endpoint, &Credential::ApiKey(key.clone()), &mut headers)?;
    }
    for (name, value) in &endpoint.headers {
        insert(&mut headers, name, value.expose())?;
    }
    for (name, variable) in &endpoint.headers_env {
        let shown = if may_be_a_key(variable) { "the variable that `headers_env` names" } else { variable.as_str() };
        let value = environment
            .get(variable)
            .ok_or_else(|| format!("the header `{name}` needs {shown}, which is not set; set it"))?;
        insert(&mut headers, name, &value)?;
    }
    let identity = endpoint.cloud.and_then(|cloud| cloud::identity(cloud, endpoint, &url, environment, transport));
    let mut origin = transport.origin(url)?;
    origin.streams = endpoint.stream != Some(false);
    Ok(Link { origin, headers, identity })
}

/// Puts `credential` where the endpoint looks for it.
fn present(endpoint: &Endpoint, credential: &Credential, headers: &mut HeaderMap) -> Result<(), String> {
    let protocol = endpoint.protocol.unwrap_or_default();
    let (name, secret) = match credential {
        Credential::ApiKey(key) => match (&endpoint.api_key_header, protocol) {
            (Some(name), _) => (name.as_str(), key),
            (None, Protocol::Anthropic) => ("x-api-key", key),
            (None, Protocol::Gemini) => ("x-goog-api-key", key),
            (None, _) => (AUTHORIZATION.as_str(), key),
        },
        Credential::OAuth(token) => (AUTHORIZATION.as_str(), &token.access),
    };
    if protocol == Protocol::Anthropic && matches!(credential, Credential::OAuth(_)) {
        add_header("anthropic-beta", "oauth-2025-04-20", headers)?;
    }
    let scheme = if AUTHORIZATION == name { "Bearer " } else { "" };
    insert(headers, name, &format!("{scheme}{}", secret.expose().trim()))
}

/// Sets a header. Anthropic's betas are a list, which is added to.
pub(super) fn add_header(name: &str, value: &str, headers: &mut HeaderMap) -> Result<(), String> {
    let is_list = name.eq_ignore_ascii_case("anthropic-beta");
    let others = headers.get(name).filter(|_| is_list).and_then(|betas| betas.to_str().ok());
    let value = others.into_iter().chain([value]).collect::<Vec<_>>().join(",");
    insert(headers, name, &value)
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), String> {
    let unfit =
        || format!("the header {name:?} or its value holds a line break or another control character; remove it");
    let mut value = HeaderValue::from_str(value).map_err(|_| unfit())?;
    value.set_sensitive(true);
    headers.try_insert(HeaderName::try_from(name).map_err(|_| unfit())?, value).map(drop).map_err(|_| unfit())
}

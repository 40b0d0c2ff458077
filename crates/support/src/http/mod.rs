//! The HTTP client: [`reqwest`], with HTTP/2, proxies and safe defaults.
//!
//! ```
//! use keelwork_support::http::{Connector, Url};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let url = Url::parse("http://127.0.0.1:8080/orders")?;
//! let client = Connector::from_env().client_for(&url).await?.build()?;
//! let request = client.get(url);
//! # Ok(())
//! # }
//! ```

mod proxy;

use std::{error::Error, net::IpAddr, path::PathBuf};

pub use proxy::Proxies;
pub use reqwest::{self, Url};
use reqwest::{ClientBuilder, redirect};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;

use crate::tls;

const USER_AGENT: &str = concat!("keelwork/", env!("CARGO_PKG_VERSION"));

/// Makes clients, and holds what they share: the proxies and the trusted certificates.
#[derive(Debug)]
pub struct Connector {
    proxies: Proxies,
    root_file: Option<PathBuf>,
    root_folder: Option<PathBuf>,
    /// Made for the first client that needs it, since reading the system's roots takes milliseconds.
    tls: OnceCell<ClientConfig>,
}

impl Connector {
    /// A connector with these proxies, which trusts the system's root certificates.
    pub fn new(proxies: Proxies) -> Self {
        Self { proxies, root_file: None, root_folder: None, tls: OnceCell::new() }
    }

    /// A connector with the proxies that the process's environment names.
    pub fn from_env() -> Self {
        Self::new(Proxies::from_variables(|name| std::env::var(name).ok()))
    }

    /// A connector that uses no proxy.
    pub fn direct() -> Self {
        Self::new(Proxies::default())
    }

    /// Trusts the certificates in a PEM `file` and in a `folder` of them, if either is given, in place of the system's.
    #[must_use]
    pub fn with_roots(self, file: Option<PathBuf>, folder: Option<PathBuf>) -> Self {
        Self { root_file: file, root_folder: folder, ..self }
    }

    /// Uses `config` for TLS, and so reads no certificates.
    #[must_use]
    pub fn with_tls(self, config: ClientConfig) -> Self {
        Self { tls: OnceCell::new_with(Some(config)), ..self }
    }

    /// Its proxies.
    pub fn proxies(&self) -> &Proxies {
        &self.proxies
    }

    /// A client for the server of `url` and for no other, to which the caller may add settings such as timeouts.
    ///
    /// It follows no redirect, so a credential goes only where it was sent. It speaks HTTP/2 where TLS agrees on that.
    ///
    /// # Errors
    ///
    /// The proxy for `url` is unusable, or TLS is needed and there are no root certificates. No error quotes a URL.
    pub async fn client_for(&self, url: &Url) -> Result<ClientBuilder, String> {
        let proxy = self.proxies.for_url(url)?;
        let needs_tls = url.scheme() == "https" || proxy.as_ref().is_some_and(|proxy| proxy.scheme() == "https");
        let mut tls = if needs_tls { self.tls().await?.clone() } else { trusting(RootCertStore::empty()) };
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let builder = without_redirects(reqwest::Client::builder());
        let builder = builder.tls_backend_preconfigured(tls).user_agent(USER_AGENT).no_proxy();
        let Some(proxy) = proxy else { return Ok(builder) };
        // After one plain request, tinyproxy only relays bytes, so a second would show its password to the server.
        let may_leak = url.scheme() == "http" && proxy.scheme().starts_with("http") && proxy.authority().contains('@');
        let builder = if may_leak { builder.pool_max_idle_per_host(0) } else { builder };
        Ok(builder.proxy(reqwest::Proxy::all(proxy).map_err(|_| "the proxy's URL cannot be used")?))
    }

    async fn tls(&self) -> Result<&ClientConfig, String> {
        let load = || async {
            let file = self.root_file.clone();
            let folder = self.root_folder.clone();
            let loading = tokio::task::spawn_blocking(move || tls::roots_in(file.as_deref(), folder.as_deref()));
            let roots = loading.await.map_err(|cause| cause.to_string())?;
            roots
                .map(trusting)
                .map_err(|cause| format!("{cause}; install the system's CA certificates, or set SSL_CERT_FILE"))
        };
        self.tls.get_or_try_init(load).await
    }
}

fn trusting(roots: RootCertStore) -> ClientConfig {
    tls::builder().with_root_certificates(roots).with_no_client_auth()
}

/// Turns redirects off. A redirect would take a key in a header of its own, such as `x-api-key`, to any server.
pub fn without_redirects(builder: ClientBuilder) -> ClientBuilder {
    builder.redirect(redirect::Policy::none())
}

/// Whether `url` names this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.') == "localhost",
    }
}

/// The text of the innermost cause of `error`, which says what went wrong where the outer ones say only "error sending
/// request".
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

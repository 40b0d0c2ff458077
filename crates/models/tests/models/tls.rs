//! HTTPS, with a certificate made for the test.

use std::sync::Arc;

use keelwork_models::Endpoint;
use tokio_rustls::rustls::{ServerConfig, pki_types::PrivateKeyDer};

use crate::conversation::hello;
use crate::server::{Reply, Server, models};

/// A name that can never be in the DNS. Only the tests' proxies know where it is.
pub(crate) const INVENTED_HOST: &str = "models.keelwork.invalid";

pub(crate) struct Authority {
    folder: tempfile::TempDir,
    pub config: Arc<ServerConfig>,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let made = rcgen::generate_simple_self_signed([INVENTED_HOST.into(), "127.0.0.1".into()]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("ca.pem"), made.cert.pem()).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        // Deprecated for lacking post-quantum key exchange, as in the client.
        #[allow(deprecated)]
        let builder =
            ServerConfig::builder_with_provider(tokio_rustls::rustls::crypto::ring::default_provider().into());
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key);
        Self { folder, config: Arc::new(config.unwrap()) }
    }

    /// An environment that trusts this certificate alone, and has `more` variables.
    pub(crate) fn trusted<const N: usize>(&self, more: [(&str, &str); N]) -> Vec<(String, String)> {
        let file = self.folder.path().join("ca.pem");
        let variables = more.into_iter().chain([("SSL_CERT_FILE", file.to_str().unwrap())]);
        variables.map(|(name, value)| (name.into(), value.into())).collect()
    }

    pub(crate) async fn server(&self) -> Server {
        Server::start(Some(self.config.clone().into()), Box::new(|_, _| Reply::text("Secure"))).await
    }
}

fn endpoint(server: &Server) -> Endpoint {
    Endpoint::new(format!("https://{}/v1", server.address)).api_key("sk-test-key")
}

#[tokio::test]
async fn a_trusted_server_is_reached_on_one_connection() {
    let authority = Authority::new();
    let server = authority.server().await;
    let client = models(endpoint(&server)).environment(authority.trusted([])).build().await.unwrap();
    for _ in 0..3 {
        assert_eq!(client.reply(hello()).await.unwrap().parts.text(), "Secure");
    }
    assert_eq!(server.connections(), 1);
}

#[tokio::test]
async fn an_untrusted_server_is_sent_nothing() {
    let (server, other) = (Authority::new().server().await, Authority::new());
    let client = models(endpoint(&server)).environment(other.trusted([])).build().await.unwrap();
    let error = client.reply(hello()).await.unwrap_err();
    assert!(error.message().contains("certificate") && !error.is_retryable(), "{error}");
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn roots_are_read_only_when_https_is_first_used() {
    let authority = Authority::new();
    let (secure, plain) = (authority.server().await, Server::replying([Reply::text("Plain")]).await);
    let (file, aside) = (authority.folder.path().join("ca.pem"), authority.folder.path().join("aside"));
    std::fs::rename(&file, &aside).unwrap();
    let client = models(plain.endpoint()).endpoint("secure", endpoint(&secure)).environment(authority.trusted([]));
    let (client, mut request) = (client.build().await.unwrap(), hello());
    client.reply(request.clone()).await.unwrap();

    request.settings.model = Some("secure:m".into());
    assert!(client.reply(request.clone()).await.unwrap_err().message().contains("no root certificates"));
    std::fs::rename(&aside, &file).unwrap();
    client.reply(request).await.unwrap();
}

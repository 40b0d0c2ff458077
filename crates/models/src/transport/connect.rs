//! Opening a byte stream to a server: TCP, a proxy's tunnel, TLS.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use keelwork_core::model::ModelErrorKind;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::{net::TcpStream, sync::OnceCell, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, pki_types::ServerName};

use super::{Url, proxy::Proxy};
use crate::{Environment, wire::Fault};

const MAX_TUNNEL_REPLY: usize = 16 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Connector {
    timeout: Duration,
    environment: Environment,
    /// Made when the first `https` connection is, since reading the system's roots takes milliseconds.
    tls: OnceCell<TlsConnector>,
}

impl Connector {
    pub(super) fn new(timeout: Duration, environment: Environment) -> Self {
        Self { timeout, environment, tls: OnceCell::new() }
    }

    pub(super) async fn open(&self, target: &Url, proxy: Option<&Proxy>) -> Result<Box<dyn Stream>, Fault> {
        let opening = async {
            let first = proxy.map_or(target, |proxy| &proxy.url);
            let socket = self.dial(first).await.map_err(|cause| {
                let what = if proxy.is_some() { "the proxy" } else { "the server" };
                let text = format!("cannot connect to {what} at {}: {cause}", first.authority());
                Fault::new(ModelErrorKind::Server, text).remedy("check the URL, and that it is running").source(cause)
            })?;
            let stream = self.secure(first, Box::new(socket)).await?;
            match proxy {
                Some(proxy) if target.is_https() => self.secure(target, tunnel(stream, target, proxy).await?).await,
                _ => Ok(stream),
            }
        };
        timeout(self.timeout, opening).await.unwrap_or_else(|_| {
            let text = format!("no connection to {} within {:?}", target.authority(), self.timeout);
            Err(Fault::new(ModelErrorKind::Server, text)
                .remedy("check the network, or raise `connect_timeout_seconds`"))
        })
    }

    async fn dial(&self, url: &Url) -> io::Result<TcpStream> {
        let addresses: Vec<_> = tokio::net::lookup_host((url.host(), url.port())).await?.collect();
        let mut failure = io::Error::other("the name has no address");
        for (tried, address) in addresses.iter().enumerate() {
            // An address that swallows packets, as IPv6 often does, must leave time for the others.
            let share = if tried + 1 < addresses.len() { self.timeout / 4 } else { self.timeout * 2 };
            match timeout(share, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    async fn secure(&self, url: &Url, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, Fault> {
        if !url.is_https() {
            return Ok(stream);
        }
        let failed = |cause: &dyn std::fmt::Display| {
            Fault::new(ModelErrorKind::Server, format!("no TLS connection to {}: {cause}", url.authority()))
        };
        let connector = self.tls.get_or_try_init(|| async {
            let [file, folder] = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| self.environment.get(name));
            let loading = tokio::task::spawn_blocking(|| tls_connector(file.map(Into::into), folder.map(Into::into)));
            loading.await.map_err(|cause| cause.to_string())?
        });
        let connector = connector.await.map_err(|cause| {
            failed(&cause).retryable(false).remedy("install the system's CA certificates, or set SSL_CERT_FILE")
        })?;
        let name = ServerName::try_from(url.host().to_owned()).map_err(|cause| failed(&cause).retryable(false))?;
        match connector.connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) if cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => Err(failed(&cause)
                .retryable(false)
                .remedy("check that it speaks https; to trust a private authority, set SSL_CERT_FILE")
                .source(cause)),
            Err(cause) => Err(failed(&cause).source(cause)),
        }
    }
}

fn tls_connector(file: Option<PathBuf>, folder: Option<PathBuf>) -> Result<TlsConnector, String> {
    let found = match (&file, &folder) {
        (None, None) => rustls_native_certs::load_native_certs(),
        _ => rustls_native_certs::load_certs_from_paths(file.as_deref(), folder.as_deref()),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|cause| format!(" ({cause})")).unwrap_or_default();
        return Err(format!("no root certificates were found{cause}"));
    }
    // `ring` has no post-quantum key exchange, but the provider that has one builds a large C library.
    #[allow(deprecated)]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|cause| cause.to_string())?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

async fn tunnel(mut stream: Box<dyn Stream>, target: &Url, proxy: &Proxy) -> Result<Box<dyn Stream>, Fault> {
    let address = format!("{}:{}", target.uri().host().unwrap_or_default(), target.port());
    let mut request = format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n").into_bytes();
    if let Some(authorization) = &proxy.authorization {
        request.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    let mut reply = Vec::new();
    let exchange = async {
        stream.write_all(&request).await?;
        stream.flush().await?;
        // A byte at a time, so that nothing of the tunnel's own traffic is consumed.
        while !reply.ends_with(b"\r\n\r\n") && !reply.ends_with(b"\n\n") && reply.len() < MAX_TUNNEL_REPLY {
            reply.push(stream.read_u8().await?);
        }
        io::Result::Ok(())
    };
    let failed = |cause: String| {
        let text = format!("the proxy at {} opened no tunnel to {address}: {cause}", proxy.url.authority());
        Fault::new(ModelErrorKind::Server, text).remedy("check the proxy's URL, credentials and rules")
    };
    exchange.await.map_err(|cause| failed(cause.to_string()))?;
    match String::from_utf8_lossy(&reply).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..300) => Ok(stream),
        Some(status @ (401 | 407)) => Err(failed(format!("HTTP {status}")).kind(ModelErrorKind::Auth)),
        Some(status) => Err(failed(format!("HTTP {status}")).retryable(status >= 500)),
        None => Err(failed("its answer is not HTTP".to_owned()).retryable(false)),
    }
}

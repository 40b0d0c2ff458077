//! Whom the exporter trusts, and how it proves who it is.

use std::{error::Error, path::PathBuf};

use keelwork_support::tls::{self, rustls};
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// A file, with the variable that named it.
pub(crate) type Named = (String, PathBuf);

#[derive(Debug)]
pub(crate) struct Tls {
    /// The authorities to trust in place of the system's.
    pub(crate) authorities: Option<Named>,
    /// A client's chain of certificates, and its key.
    pub(crate) identity: Option<(Named, Named)>,
}

impl Tls {
    /// The settings that the files make, if any are named. It blocks.
    pub(crate) fn config(&self) -> Result<Option<ClientConfig>, Box<dyn Error>> {
        let roots = match (&self.authorities, &self.identity) {
            (None, None) => return Ok(None),
            (None, Some(_)) => tls::system_roots()?,
            (Some(file), _) => tls::store_of(certificates(file)?)
                .ok_or_else(|| format!("{} must be the path of a file with a root certificate", file.0))?,
        };
        let config = tls::builder().with_root_certificates(roots);
        let Some((chain, (name, file))) = &self.identity else { return Ok(Some(config.with_no_client_auth())) };
        // The parser's errors may quote the key.
        let key = PrivateKeyDer::from_pem_file(file)
            .map_err(|_| format!("{name} must be the path of a readable, unencrypted PEM key"))?;
        let unfit =
            |cause: rustls::Error| format!("{name} and {} are not a matching key and certificate ({cause})", chain.0);
        Ok(Some(config.with_client_auth_cert(certificates(chain)?, key).map_err(unfit)?))
    }
}

fn certificates((name, file): &Named) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Vec<_> = CertificateDer::pem_file_iter(file).into_iter().flatten().map_while(Result::ok).collect();
    if found.is_empty() {
        return Err(format!("{name} must be the path of a readable file of PEM certificates"));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::{net::TcpListener, sync::Arc};

    use opentelemetry_http::{Bytes, Request};
    use rustls::server::WebPkiClientVerifier;
    use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

    use super::*;
    use crate::destination::{Destination, Signal};
    use crate::{TelemetryOptions, transport::Transport};

    /// The URL of a collector that serves only the client whose certificate it wrote to `folder`.
    fn collector(folder: &std::path::Path) -> String {
        let [server, client] = ["server", "client"].map(|name| {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
            std::fs::write(folder.join(format!("{name}.pem")), made.cert.pem()).unwrap();
            std::fs::write(folder.join(format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
            made
        });
        let provider = tls::provider();
        let mut clients = RootCertStore::empty();
        clients.add(client.cert.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone()).build().unwrap();
        let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(verifier).with_single_cert(vec![server.cert.der().clone()], key);
        let config = Arc::new(config.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
                if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                    let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
                    let _ = stream.flush();
                }
            }
        });
        url
    }

    #[test]
    fn each_side_checks_the_others_certificate() {
        let folder = tempfile::tempdir().unwrap();
        let options = TelemetryOptions::with_endpoint(collector(folder.path()));
        let send = |files: &[&str]| {
            let variable = |name: &str| {
                let mut settings = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].into_iter().zip(files);
                let set = settings.find(|(setting, _)| name == format!("OTEL_EXPORTER_OTLP_{setting}"));
                set.map(|(_, file)| folder.path().join(file).display().to_string())
            };
            let destination = Destination::of(Signal::Traces, &options, variable).map_err(|error| error.to_string())?;
            let answer = Transport::new(destination.unwrap()).send(Request::new(Bytes::new()));
            answer.map(|answer| answer.status().as_u16())
        };
        assert_eq!(send(&["server.pem", "client.pem", "client.key"]), Ok(200));
        for (files, fault) in [
            (&["server.pem"][..], "the collector did not answer"),
            (&["client.pem", "client.pem", "client.key"], "invalid peer certificate"),
            (&["server.key"], "OTLP_CERTIFICATE must be the path of a readable"),
            (&["server.pem", "client.pem"], "OTLP_CLIENT_CERTIFICATE is set alone"),
            (&["server.pem", "client.pem", "client.pem"], "OTLP_CLIENT_KEY must be the path of a readable"),
            (&["server.pem", "client.pem", "server.key"], "not a matching key"),
        ] {
            let error = send(files).unwrap_err();
            assert!(error.contains(fault), "{files:?}: {error}");
        }
    }
}

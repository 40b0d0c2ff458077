//! Checking a server's certificate as far as the URL asks.

use std::{path::Path, sync::Arc};

use keelwork_core::{Error, Result};
use keelwork_support::tls::{self, store_of};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme, server::ParsedCertificate};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::Trust;

/// Reads files, so it blocks.
pub(super) fn connector(trust: &Trust) -> Result<MakeRustlsConnect> {
    let roots = match trust {
        Trust::Anyone => None,
        Trust::Signed(file) | Trust::Named(Some(file)) => Some(roots_in(file)?),
        Trust::Named(None) => Some(system_roots()?),
    };
    let algorithms = tls::provider().signature_verification_algorithms;
    let verifier = Verifier { roots, checks_name: matches!(trust, Trust::Named(_)), algorithms };
    let builder = tls::builder().dangerous();
    let mut config = builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(MakeRustlsConnect::new(config))
}

fn roots_in(file: &Path) -> Result<RootCertStore> {
    let unusable = |cause: &dyn std::fmt::Display| {
        let message = format!("the root certificates in {file:?} cannot be used: {cause}; check `sslrootcert`");
        Error::new("config.invalid", message)
    };
    let pem = std::fs::read(file).map_err(|cause| unusable(&cause))?;
    let certificates = CertificateDer::pem_slice_iter(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem));
    let certificates = certificates.collect::<Result<Vec<_>, _>>().map_err(|cause| unusable(&cause))?;
    store_of(certificates).ok_or_else(|| unusable(&"it holds no certificate in PEM form"))
}

fn system_roots() -> Result<RootCertStore> {
    tls::system_roots().map_err(|_| {
        let message = "this system has no root certificates; install them, or name a file with `sslrootcert`";
        Error::new("config.invalid", message)
    })
}

/// rustls's own checks, of which PostgreSQL's modes leave some out.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

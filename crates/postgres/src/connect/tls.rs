//! Checking a server's certificate as far as the URL asks.

use std::{path::Path, sync::Arc};

use keelwork_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, server::ParsedCertificate};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::Trust;

/// Reads files, so it blocks.
pub(super) fn connector(trust: &Trust) -> Result<MakeRustlsConnect> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
    let provider = Arc::new(ring::default_provider());
    let roots = match trust {
        Trust::Anyone => None,
        Trust::Signed(file) | Trust::Named(Some(file)) => Some(roots_in(file)?),
        Trust::Named(None) => Some(system_roots()?),
    };
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { roots, checks_name: matches!(trust, Trust::Named(_)), algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("ring supports the default versions").dangerous();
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
    store_of(rustls_native_certs::load_native_certs().certs).ok_or_else(|| {
        let message = "this system has no root certificates; install them, or name a file with `sslrootcert`";
        Error::new("config.invalid", message)
    })
}

fn store_of(certificates: Vec<CertificateDer<'_>>) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    (!roots.is_empty()).then_some(roots)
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

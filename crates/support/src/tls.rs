//! TLS settings, and the certificates that the system trusts.

use std::{error::Error, io, path::Path, sync::Arc};

pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier, pki_types::CertificateDer};
use rustls_native_certs::CertificateResult;

/// The cryptography that every connection uses.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but the provider that has builds a large C library"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The start of a client's configuration. The caller says whom to trust.
pub fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.expect("ring supports the default versions")
}

/// The system's root certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`. It blocks for some milliseconds.
pub fn system_roots() -> Result<RootCertStore, String> {
    found(rustls_native_certs::load_native_certs())
}

/// The root certificates in a PEM `file` and in a `folder` of them, or the system's if neither is given. It blocks.
pub fn roots_in(file: Option<&Path>, folder: Option<&Path>) -> Result<RootCertStore, String> {
    match file.or(folder) {
        Some(_) => found(rustls_native_certs::load_certs_from_paths(file, folder)),
        None => system_roots(),
    }
}

/// A store of those `certificates` that can be roots, unless none can.
pub fn store_of<'a>(certificates: impl IntoIterator<Item = CertificateDer<'a>>) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    (!roots.is_empty()).then_some(roots)
}

/// Whether TLS itself is the cause of `error`, as with an untrusted certificate. Trying again does not help then.
pub fn is_cause_of(error: &(dyn Error + 'static)) -> bool {
    // The `source` of an I/O error skips the error that it wraps.
    let inner = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    };
    error.is::<rustls::Error>() || inner.is_some_and(is_cause_of)
}

fn found(CertificateResult { certs, errors, .. }: CertificateResult) -> Result<RootCertStore, String> {
    store_of(certs).ok_or_else(|| {
        let cause = errors.first().map(|cause| format!(" ({cause})")).unwrap_or_default();
        format!("no root certificates were found{cause}")
    })
}

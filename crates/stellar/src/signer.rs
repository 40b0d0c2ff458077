//! Who holds a wallet's key.

use std::fmt;

use ed25519_dalek::{Signer as _, SigningKey};
use keelwork_core::{Digest, Error, Result, Secret, async_trait};
use stellar_strkey::ed25519::PrivateKey;

/// Signs for one account: with a key in memory, as [`KeySigner`] does, or in a key service or a device.
///
/// It is asked only once a payment is approved and has passed every check. It must not submit the transaction or pass
/// the signature on, since nothing is on record yet. A signature that is not the account's own is refused.
#[async_trait]
pub trait Signer: Send + Sync + 'static {
    /// The Ed25519 signature of the 32 bytes of `request.hash`.
    async fn sign(&self, request: SignRequest) -> Result<[u8; 64]>;

    /// What the agent should redact from every tool's output.
    fn secrets(&self) -> Vec<Secret> {
        Vec::new()
    }
}

/// A transaction to sign.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignRequest {
    /// The transaction's hash.
    pub hash: Digest,
    /// The unsigned envelope in base64 XDR, for a signer that shows or checks it.
    pub envelope: String,
    /// The network's passphrase.
    pub passphrase: String,
}

impl SignRequest {
    /// A request of these values.
    pub fn new(hash: Digest, envelope: impl Into<String>, passphrase: impl Into<String>) -> Self {
        Self { hash, envelope: envelope.into(), passphrase: passphrase.into() }
    }
}

/// A secret key in this process's memory.
#[derive(Clone)]
pub struct KeySigner {
    key: SigningKey,
    secret: Secret,
}

impl KeySigner {
    /// The signer for a key of 56 characters that starts with S.
    ///
    /// # Errors
    ///
    /// `stellar.invalid_key` for anything else.
    pub fn new(secret: impl Into<Secret>) -> Result<Self> {
        let secret: Secret = secret.into();
        let seed = PrivateKey::from_string(secret.expose().trim()).map_err(|_| {
            Error::new("stellar.invalid_key", "the secret key is not valid; give the 56 characters that start with S")
        })?;
        Ok(Self { key: SigningKey::from_bytes(&seed.0), secret })
    }

    /// The G address that it signs for.
    pub fn address(&self) -> String {
        crate::address::id_of(self.key.verifying_key().to_bytes()).to_string()
    }
}

#[async_trait]
impl Signer for KeySigner {
    async fn sign(&self, request: SignRequest) -> Result<[u8; 64]> {
        Ok(self.key.sign(&request.hash.to_bytes()).to_bytes())
    }

    fn secrets(&self) -> Vec<Secret> {
        vec![self.secret.clone()]
    }
}

impl fmt::Debug for KeySigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeySigner").field("address", &self.address()).finish_non_exhaustive()
    }
}

//! An owner's tokens as a document in the store, encrypted with AES-256-GCM under a key of the host's.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use keelwork_core::{Digest, Error, Owner, Secret, SessionKey, Unique, log::SessionLog};
use keelwork_durable::{Claim, Document, Documents, Lease, Leases};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{runtime::Handle, time::sleep};

use super::tokens::Record;

/// How long a refresh keeps the others waiting if its process dies. It is longer than a request for a token may take.
const REFRESH_LEASE: Duration = Duration::from_secs(45);
const REFRESH_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct OwnerVault {
    pub(crate) owner: Owner,
    pub(crate) log: Arc<dyn SessionLog>,
    /// The first encrypts, and any decrypts.
    pub(crate) keys: Vec<Secret>,
}

impl OwnerVault {
    pub(super) fn tokens(&self, name: Digest) -> SealedTokens {
        let key = SessionKey::new(&self.owner, format!("keelwork:mcp-tokens:{name}")).expect("the id is valid");
        SealedTokens {
            documents: Documents::new(self.log.clone()),
            leases: Leases::new(self.log.clone()),
            ciphers: self.keys.iter().map(|secret| cipher(secret, &key)).collect(),
            key,
        }
    }
}

/// Each document has a key of its own, so one that is copied to another owner or server does not open.
fn cipher(secret: &Secret, document: &SessionKey) -> LessSafeKey {
    let purpose = json!([document.owner, document.id]).to_string();
    let purpose = [purpose.as_bytes()];
    let master = Salt::new(HKDF_SHA256, b"keelwork mcp tokens").extract(secret.expose().as_bytes());
    LessSafeKey::new(master.expand(&purpose, &AES_256_GCM).expect("a key is within HKDF's limit").into())
}

#[derive(Default, Serialize, Deserialize)]
struct Sealed {
    /// In base64: a nonce, and the encrypted JSON of a record. It is empty if there is none.
    record: String,
    refreshing: Option<Lease>,
}

impl Document for Sealed {}

pub(super) struct SealedTokens {
    documents: Documents<Sealed>,
    leases: Leases,
    ciphers: Vec<LessSafeKey>,
    key: SessionKey,
}

impl SealedTokens {
    pub(super) async fn read(&self) -> Result<Record, String> {
        let stored = self.documents.get(&self.key).await.map_err(words)?;
        self.open(&stored.map(|stored| stored.value).unwrap_or_default()).map_err(words)
    }

    pub(super) async fn change(&self, change: impl Fn(&mut Record) + Sync) -> Result<(), String> {
        let changed = self.documents.change(&self.key, |draft| {
            let sealed = draft.value.get_or_insert_default();
            let mut record = self.open(sealed)?;
            change(&mut record);
            sealed.record = self.seal(&record);
            Ok(())
        });
        changed.await.map_err(words)
    }

    pub(super) async fn remove(&self) -> Result<(), String> {
        let removed = self.documents.change(&self.key, |draft| {
            draft.value = None;
            Ok(())
        });
        removed.await.map_err(words)
    }

    /// Waits until no other process refreshes these tokens.
    pub(super) async fn lease_for_refresh(&self) -> Result<Refreshing, String> {
        let claim = self.leases.claim().await;
        loop {
            let mut draft = self.documents.draft(&self.key).await.map_err(words)?;
            let now = draft.now();
            let Some(sealed) = &mut draft.value else { break };
            let is_free = match &sealed.refreshing {
                Some(lease) => claim.owns(lease) || !self.leases.is_held(lease, now).await,
                None => true,
            };
            sealed.refreshing = Some(claim.lease(now + REFRESH_LEASE));
            if is_free && self.documents.save(&draft).await.map_err(words)? {
                break;
            }
            sleep(REFRESH_POLL).await;
        }
        Ok(Refreshing(Some((self.documents.clone(), self.key.clone(), claim))))
    }

    fn seal(&self, record: &Record) -> String {
        let random = Unique::random().to_bytes();
        let nonce = *random.first_chunk::<NONCE_LEN>().expect("a nonce is shorter");
        let mut bytes = json!(record).to_string().into_bytes();
        let sealed =
            self.ciphers[0].seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes);
        sealed.expect("a record is within the cipher's limit");
        STANDARD.encode([&nonce[..], &bytes].concat())
    }

    /// A record that does not open is an error, so that a deploy with the wrong key overwrites nobody's tokens.
    fn open(&self, sealed: &Sealed) -> keelwork_core::Result<Record> {
        if sealed.record.is_empty() {
            return Ok(Record::default());
        }
        let bytes = STANDARD.decode(&sealed.record).unwrap_or_default();
        let decrypt = |cipher: &LessSafeKey| {
            let (nonce, encrypted) = bytes.split_first_chunk::<NONCE_LEN>()?;
            let mut encrypted = encrypted.to_vec();
            let plain = cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut encrypted);
            serde_json::from_slice(plain.ok()?).ok()
        };
        let message =
            "the owner's tokens were encrypted under another key; add it with `former_key`, or sign the owner out";
        self.ciphers.iter().find_map(decrypt).ok_or_else(|| Error::new("mcp.sign_in_failed", message))
    }
}

fn words(error: Error) -> String {
    error.message().to_owned()
}

/// Gives up the lease when it is dropped.
pub(super) struct Refreshing(Option<(Documents<Sealed>, SessionKey, Claim)>);

impl Drop for Refreshing {
    fn drop(&mut self) {
        let (Some((documents, key, claim)), Ok(runtime)) = (self.0.take(), Handle::try_current()) else { return };
        runtime.spawn(async move {
            let release = documents.change(&key, |draft| {
                draft.value.as_mut().and_then(|sealed| sealed.refreshing.take_if(|lease| claim.owns(lease)));
                Ok(())
            });
            release.await
        });
    }
}

//! One account's tokens, wherever they are kept.

use std::collections::{BTreeSet, VecDeque};
use std::{path::PathBuf, sync::Arc};

use keelwork_core::{Digest, Owner, Secret, async_trait};
use keelwork_support::http::Url;
use parking_lot::Mutex;
use rmcp::transport::auth::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::authorization::Begun;
use super::file::TokenFile;
use super::vault::{OwnerVault, SealedTokens};
use crate::recent_secrets::RecentSecrets;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub(super) credentials: Option<StoredCredentials>,
    /// The secret that a registration gave.
    pub(super) client_secret: Option<String>,
    /// The scopes for want of which the server has refused a request.
    pub(super) wanted_scopes: BTreeSet<String>,
    /// Whether the server published its metadata at the sign-in. The oldest revision's servers need not.
    pub(super) had_metadata: bool,
    /// The sign-ins that wait for a browser, oldest first.
    pub(super) begun: VecDeque<Begun>,
    /// The `state` of the last sign-in that was finished.
    pub(super) finished: Option<String>,
}

impl Record {
    pub(super) fn client_id(&self) -> Option<String> {
        self.credentials.as_ref().map(|credentials| credentials.client_id.clone())
    }
}

/// Where a host keeps the tokens of people's sign-ins.
#[derive(Clone, Default)]
pub(crate) enum Keeping {
    #[default]
    InMemory,
    InFolder(PathBuf),
    ForOwner(OwnerVault),
}

impl Keeping {
    pub(crate) fn owner(&self) -> Option<Owner> {
        match self {
            Self::ForOwner(vault) => Some(vault.owner.clone()),
            Self::InMemory | Self::InFolder(_) => None,
        }
    }
}

enum Place {
    Memory(Box<Mutex<Record>>),
    File(TokenFile),
    Store(SealedTokens),
}

/// Clones share them.
#[derive(Clone)]
pub(super) struct Tokens {
    place: Arc<Place>,
    secrets: Arc<RecentSecrets>,
}

impl Tokens {
    /// They are kept under the server's address, so a token never goes to another server that takes this one's name.
    pub(super) fn new(keeping: &Keeping, server: &Url, client_id: Option<&str>) -> Self {
        let name = Digest::of(json!([server.as_str(), client_id]).to_string().as_bytes());
        let place = match keeping {
            Keeping::InMemory => Place::Memory(Box::default()),
            Keeping::InFolder(folder) => Place::File(TokenFile(folder.join(format!("{name}.json")))),
            Keeping::ForOwner(vault) => Place::Store(vault.tokens(name)),
        };
        Self { place: Arc::new(place), secrets: Arc::default() }
    }

    pub(super) fn secrets(&self) -> Vec<Secret> {
        self.secrets.all()
    }

    pub(super) async fn read(&self) -> Result<Record, AuthError> {
        let record = match &*self.place {
            Place::Memory(held) => Ok(held.lock().clone()),
            Place::File(file) => file.read().await,
            Place::Store(sealed) => sealed.read().await,
        };
        record.map_err(AuthError::CredentialStoreError).inspect(|record| self.note_secrets(record))
    }

    /// `change` runs again if another process wrote first.
    pub(super) async fn change(&self, change: impl Fn(&mut Record) + Send + Sync + 'static) -> Result<(), AuthError> {
        let tokens = self.clone();
        let change = move |record: &mut Record| {
            change(record);
            tokens.note_secrets(record);
        };
        match &*self.place {
            Place::Memory(held) => {
                change(&mut held.lock());
                Ok(())
            }
            Place::File(file) => file.change(change).await.map_err(AuthError::CredentialStoreError),
            Place::Store(sealed) => sealed.change(change).await.map_err(AuthError::CredentialStoreError),
        }
    }

    /// Keeps the scopes that are `wanted`, beside those that we have, for the next token.
    pub(super) async fn note_refusal(&self, wanted: Option<String>, drops_token: bool) -> Result<(), AuthError> {
        if wanted.is_none() && !drops_token {
            return Ok(());
        }
        let note = move |record: &mut Record| {
            if let Some(wanted) = &wanted {
                record.wanted_scopes.extend(wanted.split_whitespace().map(str::to_owned));
                record.wanted_scopes.extend(record.credentials.iter().flat_map(|held| held.granted_scopes.clone()));
            }
            record.credentials.take_if(|_| drops_token);
        };
        self.change(note).await
    }

    pub(super) async fn remove(&self) -> Result<(), AuthError> {
        match &*self.place {
            // This needs no key, so it also clears what a lost key has sealed.
            Place::Store(sealed) => sealed.remove().await.map_err(AuthError::CredentialStoreError),
            Place::Memory(_) | Place::File(_) => self.change(|record| *record = Record::default()).await,
        }
    }

    fn note_secrets(&self, record: &Record) {
        let tokens = json!(record.credentials.as_ref().and_then(|credentials| credentials.token_response.as_ref()));
        let found =
            [tokens["access_token"].as_str(), tokens["refresh_token"].as_str(), record.client_secret.as_deref()];
        self.secrets.note(found.into_iter().flatten().map(Secret::from));
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().await?.credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let is_an_owners = matches!(*self.place, Place::Store(_));
        let save = move |record: &mut Record| {
            // A refresh that was under way must not undo a sign-out or an erasure.
            let was_removed = is_an_owners && record.credentials.is_none() && record.begun.is_empty();
            if !was_removed {
                record.credentials = Some(credentials.clone());
            }
        };
        self.change(save).await
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.change(|record| record.credentials = None).await
    }

    /// A refresh token may be good only once, and a second use can revoke all the tokens.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let guard = match &*self.place {
            Place::Memory(_) => return Ok(None),
            Place::File(file) => file.lock_for_refresh().await.map(CredentialRefreshGuard::new),
            Place::Store(sealed) => sealed.lease_for_refresh().await.map(CredentialRefreshGuard::new),
        };
        guard.map(Some).map_err(AuthError::CredentialStoreError)
    }
}

//! One account's tokens: in a private file that several processes may share, or in memory.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork_core::{Digest, Secret, Unique, async_trait};
use keelwork_support::http::Url;
use parking_lot::Mutex;
use rmcp::transport::auth::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// How many of the latest tokens are redacted.
const MAX_SECRETS: usize = 12;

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
}

/// Clones share them.
#[derive(Clone)]
pub(super) struct Tokens(Arc<Shared>);

struct Shared {
    file: Option<PathBuf>,
    /// The record, if there is no file.
    held: Mutex<Record>,
    secrets: Mutex<VecDeque<String>>,
}

impl Tokens {
    /// The file is named by the server's address, so a token never goes to another server that takes this one's name.
    pub(super) fn new(folder: Option<&Path>, server: &Url, client_id: Option<&str>) -> Self {
        let name = Digest::of(json!([server.as_str(), client_id]).to_string().as_bytes());
        let file = folder.map(|folder| folder.join(format!("{name}.json")));
        Self(Arc::new(Shared { file, held: Mutex::default(), secrets: Mutex::default() }))
    }

    pub(super) fn secrets(&self) -> Vec<Secret> {
        self.0.secrets.lock().iter().map(|secret| secret.as_str().into()).collect()
    }

    pub(super) async fn read(&self) -> Result<Record, AuthError> {
        self.blocking(Shared::read).await
    }

    pub(super) async fn change(&self, change: impl FnOnce(&mut Record) + Send + 'static) -> Result<(), AuthError> {
        let rewrite = |shared: &Shared| {
            let _alone = shared.lock("writing")?;
            let mut record = shared.read()?;
            change(&mut record);
            shared.write(record)
        };
        self.blocking(rewrite).await
    }

    /// Keeps the scopes that are `wanted`, beside those that we have, for the next token.
    pub(super) async fn note_refusal(&self, wanted: Option<String>, drops_token: bool) -> Result<(), AuthError> {
        if wanted.is_none() && !drops_token {
            return Ok(());
        }
        let note = move |record: &mut Record| {
            if let Some(wanted) = wanted {
                record.wanted_scopes.extend(wanted.split_whitespace().map(str::to_owned));
                record.wanted_scopes.extend(record.credentials.iter().flat_map(|held| held.granted_scopes.clone()));
            }
            record.credentials.take_if(|_| drops_token);
        };
        self.change(note).await
    }

    pub(super) async fn remove(&self) -> Result<(), AuthError> {
        self.change(|record| *record = Record::default()).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> io::Result<T> + Send + 'static,
    ) -> Result<T, AuthError> {
        let shared = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&shared)).await;
        done.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| {
            let place = self.0.file.as_deref().unwrap_or(Path::new("memory"));
            AuthError::CredentialStoreError(format!("{}: {cause}", place.display()))
        })
    }
}

impl Shared {
    fn read(&self) -> io::Result<Record> {
        let record = match self.file.as_ref().map(fs::read) {
            None => self.held.lock().clone(),
            // A damaged file costs a sign-in, which writes it anew.
            Some(Ok(bytes)) => serde_json::from_slice(&bytes).unwrap_or_default(),
            Some(Err(cause)) if cause.kind() == io::ErrorKind::NotFound => Record::default(),
            Some(Err(cause)) => return Err(cause),
        };
        self.note_secrets(&record);
        Ok(record)
    }

    fn write(&self, record: Record) -> io::Result<()> {
        self.note_secrets(&record);
        let Some(path) = &self.file else {
            *self.held.lock() = record;
            return Ok(());
        };
        let draft = path.with_extension(Unique::random().to_string());
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec(&record)?)?;
        file.sync_all()?;
        fs::rename(draft, path)
    }

    /// Waits until no other process does `job`.
    fn lock(&self, job: &str) -> io::Result<Option<File>> {
        let Some(path) = &self.file else { return Ok(None) };
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let file = File::options().append(true).create(true).mode(0o600).open(path.with_extension(job))?;
        file.lock()?;
        Ok(Some(file))
    }

    fn note_secrets(&self, record: &Record) {
        let tokens = json!(record.credentials.as_ref().and_then(|credentials| credentials.token_response.as_ref()));
        let found =
            [tokens["access_token"].as_str(), tokens["refresh_token"].as_str(), record.client_secret.as_deref()];
        let mut secrets = self.secrets.lock();
        for secret in found.into_iter().flatten() {
            secrets.retain(|known| known != secret);
            secrets.push_front(secret.to_owned());
        }
        secrets.truncate(MAX_SECRETS);
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().await?.credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.change(|record| record.credentials = Some(credentials)).await
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.change(|record| record.credentials = None).await
    }

    /// A refresh token may be good only once, and a second use can revoke all the tokens.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        Ok(self.blocking(|shared| shared.lock("refreshing")).await?.map(CredentialRefreshGuard::new))
    }
}

//! Models from the Hugging Face hub, by way of its standard cache.
//!
//! The `hf-hub` crate (1.0) cannot serve. Over plain HTTP it starts an interrupted download again from its first byte,
//! and stores a file without checking its hash. With no features it still adds 58 crates to this workspace, among them a
//! second TLS library that builds C code.

mod cache;
mod remote;
mod settings;
mod transfer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cache::Cache;
use keelwork_core::{Error, Result, Secret};
use remote::{Remote, RemoteFile};
pub(crate) use settings::Settings;
use transfer::Transfer;

use crate::folder::{self, CONFIG, ChatConfig, INDEX, TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS};
use crate::{fault::unsupported, llama::Config};

/// How far a download has come. The first report comes before any of its bytes, and the last has them all.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Download {
    /// The model's id on the hub.
    pub id: String,
    /// Its folder in the cache.
    pub folder: PathBuf,
    /// The size of the files that the cache lacks.
    pub total_bytes: u64,
    /// How much of that is there, with what an interrupted download left.
    pub done_bytes: u64,
    /// The cached file whose damage is the reason for the download, if one is.
    pub damaged: Option<PathBuf>,
}

pub(crate) type Watcher = Arc<dyn Fn(&Download) + Send + Sync>;

pub(crate) struct Hub {
    settings: Settings,
    watcher: Option<Watcher>,
    /// The token of `hf auth login`, once a download has needed it.
    stored_token: OnceLock<Secret>,
}

/// Why a snapshot cannot be used.
enum CacheMiss {
    Missing,
    Damaged(PathBuf),
}

impl Hub {
    pub(crate) fn new(settings: Settings, watcher: Option<Watcher>) -> Self {
        Self { settings, watcher, stored_token: OnceLock::new() }
    }

    pub(crate) fn tokens(&self) -> Vec<Secret> {
        self.settings.token.iter().chain(self.stored_token.get()).cloned().collect()
    }

    /// The folder of the model `id`, with every file checked. The hub is asked only if one is missing or damaged.
    pub(crate) async fn fetch(&self, id: &str) -> Result<PathBuf> {
        let homeless = || Error::new("local.cache", "there is no folder to keep models in; set HF_HOME or HOME");
        let cache = Cache::new(self.settings.cache.as_ref().ok_or_else(homeless)?, id);
        let own = cache.clone();
        let damaged = match blocking(move || inspect(&own.snapshot(&own.current().ok_or(CacheMiss::Missing)?))).await? {
            Ok(snapshot) => return Ok(snapshot),
            Err(CacheMiss::Missing) => None,
            Err(CacheMiss::Damaged(path)) => Some(path),
        };
        if self.settings.offline {
            let (code, cause) = match damaged {
                Some(path) => ("local.damaged", format!("{} is damaged", path.display())),
                None => ("local.offline", format!("{id} is not in {}", cache.folder.display())),
            };
            return Err(Error::new(
                code,
                format!("{cause}, and HF_HUB_OFFLINE is set; unset it to download the model"),
            ));
        }
        let remote = Remote::new(&self.settings, id, self.token().await)?;
        let download = Download { id: id.into(), folder: cache.folder.clone(), total_bytes: 0, done_bytes: 0, damaged };
        self.download(&Transfer { id, remote, cache }, download).await
    }

    async fn token(&self) -> Option<Secret> {
        if self.settings.token.is_some() {
            return self.settings.token.clone();
        }
        let stored = tokio::fs::read_to_string(self.settings.token_file.as_ref()?).await.ok()?;
        let stored = Some(stored.trim().to_owned()).filter(|token| !token.is_empty())?;
        Some(self.stored_token.get_or_init(|| stored.into()).clone())
    }

    async fn download(&self, transfer: &Transfer<'_>, mut download: Download) -> Result<PathBuf> {
        let (commit, files) = plan(transfer).await?;
        let mut missing = Vec::new();
        for file in files {
            if transfer.has(&file).await? { transfer.link(&file).await? } else { missing.push(file) }
        }
        download.total_bytes = missing.iter().map(|file| file.size).fold(0, u64::saturating_add);
        let mut report = |done: u64| {
            download.done_bytes = done;
            self.watcher.iter().for_each(|watcher| watcher(&download));
        };
        // The last byte is counted once the file has passed its check, so that only the last report is complete.
        let mut before = 0u64;
        for file in &missing {
            report(before);
            let almost = file.size.saturating_sub(1);
            transfer.download(file, &mut |done| report(before.saturating_add(done.min(almost)))).await?;
            before = before.saturating_add(file.size);
        }
        if !missing.is_empty() {
            report(before);
        }
        let cache = transfer.cache.clone();
        blocking(move || cache.set_current(&commit).map(|()| cache.snapshot(&commit))).await?
    }
}

/// The pinned or cached commit, else the latest, and its large files. The small ones that describe the model are
/// fetched here, so that one that cannot be run is refused before its weights are downloaded.
async fn plan(transfer: &Transfer<'_>) -> Result<(cache::Hash, Vec<RemoteFile>)> {
    let cache = transfer.cache.clone();
    let cached = blocking(move || cache.current()).await?;
    let revision = cached.as_ref().map_or("main", |commit| commit.as_str());
    let config = transfer.remote.describe(revision, CONFIG).await?;
    let pinned = transfer.cache.pinned.as_ref();
    if pinned.is_some() && pinned != config.as_ref().map(|config| &config.commit) {
        let remedy = "check HF_ENDPOINT, or save the model to a folder and use `local:./FOLDER`";
        let message = format!("the hub lacks the commit {revision}, to which {} is pinned; {remedy}", transfer.id);
        return Err(Error::new("local.not_found", message));
    }
    let Some(config) = config else {
        if cached.is_none() {
            return Err(remote::not_found(transfer.id));
        }
        let message = format!(
            "{} is incomplete, and the hub no longer has its commit {revision}; \
             delete that folder to download the latest version",
            transfer.cache.folder.display()
        );
        return Err(Error::new("local.damaged", message));
    };
    let commit = config.commit.clone();
    let snapshot = transfer.cache.snapshot(&config.commit);
    let find = |name| transfer.remote.describe(commit.as_str(), name);
    let lacks = |name: &str| unsupported(format!("{} has no {name}", transfer.id));

    download_small(transfer, config).await?;
    within(&snapshot, Config::read).await?;
    download_small(transfer, find(TOKENIZER_CONFIG).await?.ok_or_else(|| lacks(TOKENIZER_CONFIG))?).await?;
    if within(&snapshot, ChatConfig::read).await?.own_template().is_none() {
        download_small(transfer, find(TEMPLATE).await?.ok_or_else(folder::no_template)?).await?;
    }
    let mut files = vec![find(TOKENIZER).await?.ok_or_else(|| lacks(TOKENIZER))?];
    if let Some(weights) = find(WEIGHTS).await? {
        files.push(weights);
    } else {
        download_small(transfer, find(INDEX).await?.ok_or_else(|| lacks(WEIGHTS))?).await?;
        for name in within(&snapshot, folder::weight_files).await? {
            files.push(transfer.remote.describe(commit.as_str(), &name).await?.ok_or_else(|| lacks(&name))?);
        }
    }
    Ok((commit, files))
}

async fn download_small(transfer: &Transfer<'_>, file: RemoteFile) -> Result<()> {
    if file.size > folder::MAX_TEXT_BYTES {
        return Err(unsupported(format!("its {} is over 64 MiB", file.name)));
    }
    transfer.download(&file, &mut |_| {}).await
}

/// `snapshot`, if it has all that a model needs.
fn inspect(snapshot: &Path) -> Result<PathBuf, CacheMiss> {
    let check = |name: &str| match snapshot.join(name) {
        path if !path.exists() => Err(CacheMiss::Missing),
        path if !cache::is_sound(&path) => Err(CacheMiss::Damaged(path)),
        _ => Ok(()),
    };
    [CONFIG, TOKENIZER_CONFIG, TOKENIZER].into_iter().try_for_each(check)?;
    // A file that is whole and still cannot be read is for the loader to report: fetching it again would not help.
    if ChatConfig::read(snapshot).is_ok_and(|chat| chat.own_template().is_none()) {
        check(TEMPLATE)?;
    }
    if !snapshot.join(WEIGHTS).exists() {
        check(INDEX)?;
    }
    folder::weight_files(snapshot).iter().flatten().try_for_each(|name| check(name))?;
    Ok(snapshot.to_owned())
}

async fn within<T: Send + 'static>(folder: &Path, read: fn(&Path) -> Result<T>) -> Result<T> {
    let folder = folder.to_owned();
    blocking(move || read(&folder)).await?
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::panicked("local.cache", "reading the cache"))
}

//! A JSON file that is private from its first byte, replaced atomically, and never overwritten when it is damaged.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use keelwork_core::{Error, Result};
use keelwork_support::private_file;
use serde::{Serialize, de::DeserializeOwned};

const MAX_BYTES: u64 = 8 << 20;
const LOCK_POLL: Duration = Duration::from_millis(10);
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// The content of such a file. A missing or blank file holds the default.
pub(super) trait Document: Serialize + DeserializeOwned + Default + Send + 'static {
    /// Whether it holds secrets. A parser's message could quote them, and no other user may reach the file.
    const IS_SECRET: bool = false;
}

#[derive(Clone, Debug)]
pub(super) struct JsonFile(Arc<Path>);

impl JsonFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path.into())
    }

    /// Reading creates nothing and takes no lock.
    pub(super) async fn read<T: Document>(&self) -> Result<T> {
        self.blocking(Self::load).await
    }

    /// Changes the content under a lock that all processes share. Nothing is written unless `change` returns true.
    pub(super) async fn update<T: Document>(
        &self,
        change: impl FnOnce(&mut T) -> bool + Send + 'static,
    ) -> Result<bool> {
        let lock = self.lock("lock").await?;
        self.blocking(move |file| {
            let _lock = lock;
            let mut content = file.load()?;
            if !change(&mut content) {
                return Ok(false);
            }
            let text = serde_json::to_string_pretty(&content).map_err(|cause| file.failed("write", cause.into()))?;
            if text.len() as u64 >= MAX_BYTES {
                return Err(file.failed("write", io::Error::other("it would be larger than 8 MiB")));
            }
            if T::IS_SECRET {
                private_file::check_folder_of(&file.0).map_err(|cause| file.failed("write", cause))?;
            }
            file.replace(&(text + "\n")).map(|()| true).map_err(|cause| file.failed("write", cause))
        })
        .await
    }

    /// Locks a file beside this one. The system releases the lock when the handle closes or its process dies.
    pub(super) async fn lock(&self, extension: &'static str) -> Result<File> {
        let lock = self.blocking(move |file| {
            let opening = || {
                private_file::folder_builder().recursive(true).create(file.0.parent().unwrap_or(Path::new("")))?;
                private_file::write_options().create(true).open(file.target().with_added_extension(extension))
            };
            opening().map_err(|cause| file.failed("lock", cause))
        });
        let lock = lock.await?;
        // Polled, so that waiting holds no thread and can be cancelled.
        let deadline = tokio::time::Instant::now() + LOCK_PATIENCE;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(cause)) => return Err(self.failed("lock", cause)),
                Err(TryLockError::WouldBlock) if tokio::time::Instant::now() > deadline => {
                    let message =
                        format!("{} has been locked for a minute; end the process that holds it", self.0.display());
                    return Err(Error::new("config.locked", message).with_retryable(true));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
            }
        }
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.clone();
        let (sender, result) = tokio::sync::oneshot::channel();
        // Boxed, so that Tokio's task machinery is compiled once and not for each kind of work.
        let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(sender.send(work(&file))));
        tokio::task::spawn_blocking(work);
        result.await.map_err(|_| self.failed("use", io::Error::other("the thread that used it stopped")))?
    }

    /// The file itself, if the path is a link to it. Renaming over a link would cut it.
    fn target(&self) -> PathBuf {
        fs::canonicalize(&self.0).unwrap_or_else(|_| self.0.to_path_buf())
    }

    fn load<T: Document>(&self) -> Result<T> {
        let mut bytes = Vec::new();
        let opened = if T::IS_SECRET { private_file::open(&self.0) } else { File::open(&self.0) };
        match opened.and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(T::default()),
            Err(cause) => return Err(self.failed("read", cause)),
            Ok(length) if length as u64 > MAX_BYTES => return Err(self.damaged("it is larger than 8 MiB")),
            Ok(_) => {}
        }
        // The file is written back, so a guess at a legacy encoding could spoil a key for good.
        let decoded = keelwork_support::text::decode(&bytes, None);
        if decoded.damaged || !decoded.is_unicode() {
            return Err(self.damaged("it is not UTF-8 or UTF-16 text"));
        }
        match &*decoded.text {
            blank if blank.trim().is_empty() => Ok(T::default()),
            text if !text.trim_start().starts_with('{') => Err(self.damaged("it is not a JSON object")),
            text => serde_json::from_str(text).map_err(|cause| match T::IS_SECRET && cause.is_data() {
                true => self.damaged(&format!(
                    "the entry at line {} column {} is no credential",
                    cause.line(),
                    cause.column()
                )),
                false => self.damaged(&cause.to_string()),
            }),
        }
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let target = self.target();
        let temporary = target.with_added_extension("new");
        // One that a crash left behind might have another mode, or be a link.
        let _ = fs::remove_file(&temporary);
        let mut file = private_file::write_options().create_new(true).open(&temporary)?;
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        drop(file);
        written.and_then(|()| fs::rename(&temporary, &target)).inspect_err(|_| drop(fs::remove_file(&temporary)))?;
        #[cfg(unix)]
        File::open(fs::canonicalize(&target)?.parent().unwrap_or(&target))?.sync_all()?;
        Ok(())
    }

    fn failed(&self, verb: &str, cause: io::Error) -> Error {
        if let Some(refusal) = private_file::refusal(&cause) {
            return refusal;
        }
        let message = format!("cannot {verb} {}: {cause}; check the path and its permissions", self.0.display());
        Error::new("config.io", message).with_source(cause)
    }

    fn damaged(&self, cause: &str) -> Error {
        let message =
            format!("{} is damaged and was left as it is: {cause}; mend it or move it away", self.0.display());
        Error::new("config.damaged", message)
    }
}

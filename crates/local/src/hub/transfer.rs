//! Downloading one file into the cache, whole or not at all.

use std::{io::SeekFrom, time::Duration};

use keelwork_core::{Error, Result};
use tokio::fs::{self, File};
use tokio::io::{AsyncSeekExt, AsyncWriteExt, BufWriter};

use super::remote::{Remote, RemoteFile, interrupted};
use super::{blocking, cache::Cache};

/// They are counted from the last one that got further than any before it.
const ATTEMPTS: u32 = 4;
/// The wait before another attempt, and between two looks at another process's download.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Transfer<'a> {
    pub(super) id: &'a str,
    pub(super) remote: Remote<'a>,
    pub(super) cache: Cache,
}

/// Hears how many bytes of a file are there.
type Progress<'a> = &'a mut (dyn FnMut(u64) + Send);

impl Transfer<'_> {
    /// Whether the cache has the content of `file`.
    pub(super) async fn has(&self, file: &RemoteFile) -> Result<bool> {
        let hash = file.hash.clone();
        let blob = self.cache.blob(&file.hash);
        blocking(move || hash.is_of(&blob)).await
    }

    /// Gives content that the cache has its name in the snapshot.
    pub(super) async fn link(&self, file: &RemoteFile) -> Result<()> {
        let cache = self.cache.clone();
        let file = file.clone();
        blocking(move || cache.link(&file.commit, &file.name, &file.hash)).await?
    }

    /// Downloads `file`, or waits while another process does.
    pub(super) async fn download(&self, file: &RemoteFile, progress: Progress<'_>) -> Result<()> {
        let _lock = loop {
            let cache = self.cache.clone();
            let hash = file.hash.clone();
            if let Some(lock) = blocking(move || cache.try_lock(&hash)).await?? {
                break lock;
            }
            progress(self.partial_size(file).await);
            tokio::time::sleep(PAUSE).await;
        };
        if !self.has(file).await? {
            let mut attempt = 1;
            let mut furthest = self.partial_size(file).await;
            while let Err(error) = self.attempt(file, progress).await {
                let reached = self.partial_size(file).await;
                if reached > furthest {
                    attempt = 1;
                    furthest = reached;
                }
                if !error.is_retryable() || attempt == ATTEMPTS {
                    return Err(error);
                }
                tokio::time::sleep(PAUSE * attempt).await;
                attempt += 1;
            }
        }
        self.link(file).await
    }

    async fn partial_size(&self, file: &RemoteFile) -> u64 {
        fs::metadata(self.cache.partial(&file.hash)).await.map_or(0, |facts| facts.len().min(file.size))
    }

    async fn attempt(&self, file: &RemoteFile, progress: Progress<'_>) -> Result<()> {
        let partial = self.cache.partial(&file.hash);
        let kept = self.partial_size(file).await;
        if kept == 0 || kept < file.size {
            self.append(file, kept, progress).await?;
        }
        let hash = file.hash.clone();
        let path = partial.clone();
        if blocking(move || hash.is_of(&path)).await? {
            return fs::rename(partial, self.cache.blob(&file.hash)).await.map_err(|it| self.cache.unwritable(it));
        }
        fs::remove_file(partial).await.map_err(|cause| self.cache.unwritable(cause))?;
        let message = format!(
            "{} of {} does not match the hub's checksum, and was deleted; check any proxy or mirror",
            file.name, self.id
        );
        // The fault may lie in what was kept from before. Otherwise gigabytes are not fetched again unasked.
        Err(Error::new("local.damaged", message).with_retryable(kept > 0))
    }

    async fn append(&self, file: &RemoteFile, kept: u64, progress: Progress<'_>) -> Result<()> {
        let unwritable = |cause| self.cache.unwritable(cause);
        let (mut response, mut done) = self.remote.open(file, kept).await?;
        let mut options = File::options();
        let path = self.cache.partial(&file.hash);
        let mut out = options.create(true).write(true).truncate(done == 0).open(path).await.map_err(unwritable)?;
        out.seek(SeekFrom::Start(done)).await.map_err(unwritable)?;
        let mut out = BufWriter::with_capacity(1 << 20, out);
        let copied = async {
            while done < file.size {
                let bytes = self.remote.read(&mut response).await?;
                let bytes = bytes.ok_or_else(|| interrupted(self.id, &format!("{} ended early", file.name)))?;
                let wanted = (file.size - done).min(bytes.len() as u64);
                out.write_all(&bytes[..wanted as usize]).await.map_err(unwritable)?;
                done += wanted;
                progress(done);
            }
            Ok(())
        };
        let copied = copied.await;
        out.flush().await.map_err(unwritable).and(copied)
    }
}

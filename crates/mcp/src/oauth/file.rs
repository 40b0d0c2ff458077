//! Tokens in a private file that several processes may share.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use keelwork_core::Unique;
use keelwork_support::private_file;

use super::tokens::Record;

pub(super) struct TokenFile(pub(super) PathBuf);

impl TokenFile {
    pub(super) async fn read(&self) -> Result<Record, String> {
        self.blocking(read).await
    }

    pub(super) async fn change(&self, change: impl FnOnce(&mut Record) + Send + 'static) -> Result<(), String> {
        let rewrite = |path: &Path| {
            let _alone = lock(path, "writing")?;
            let mut record = read(path)?;
            change(&mut record);
            write(path, &record)
        };
        self.blocking(rewrite).await
    }

    pub(super) async fn lock_for_refresh(&self) -> Result<File, String> {
        self.blocking(|path| lock(path, "refreshing")).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let path = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&path)).await;
        done.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| format!("{}: {cause}", self.0.display()))
    }
}

fn read(path: &Path) -> io::Result<Record> {
    let mut bytes = Vec::new();
    match private_file::open(path).and_then(|mut file| file.read_to_end(&mut bytes)) {
        // A damaged file costs a sign-in, which writes it anew.
        Ok(_) => Ok(serde_json::from_slice(&bytes).unwrap_or_default()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Record::default()),
        Err(cause) => Err(cause),
    }
}

fn write(path: &Path, record: &Record) -> io::Result<()> {
    private_file::check_folder_of(path)?;
    let draft = path.with_extension(Unique::random().to_string());
    let mut file = private_file::write_options().create_new(true).open(&draft)?;
    file.write_all(&serde_json::to_vec(record)?)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

/// Waits until no other process does `job`.
fn lock(path: &Path, job: &str) -> io::Result<File> {
    private_file::folder_builder().recursive(true).create(path.parent().unwrap_or(path))?;
    let file = private_file::write_options().create(true).open(path.with_extension(job))?;
    file.lock()?;
    Ok(file)
}

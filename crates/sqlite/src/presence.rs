//! Proving that a handle is gone, by a lock that the operating system releases when its holder dies.
//!
//! The folder `<database>-presence` holds numbered seats. A handle locks the first free one and writes its token in
//! it. A token names its seat and that very file, so it is gone only if the same file is unlocked or has passed to
//! another token. A file that is missing, copied or replaced proves nothing, which is why seats are reused and never
//! deleted: there are only as many as there have been handles at one time.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use keelwork_core::log::Presence;
use keelwork_core::{Digest, Unique};

use crate::files;

const SEATS: u16 = 1024;

/// The seats of one database.
pub(crate) struct Seats(PathBuf);

/// A locked seat. Dropping it is leaving.
pub(crate) struct Seat {
    file: File,
    pub(crate) token: Presence,
}

impl Seats {
    pub(crate) fn of(database: &Path) -> Self {
        Self(files::beside(database, "-presence"))
    }

    pub(crate) fn take(&self) -> io::Result<Seat> {
        files::create_folder(&self.0)?;
        for number in 0..SEATS {
            let path = self.0.join(number.to_string());
            let mut file = files::private().create(true).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => continue,
                locked => locked?,
            }
            let mut token = Unique::random().to_bytes();
            token[..2].copy_from_slice(&number.to_be_bytes());
            token[2..8].copy_from_slice(&identity(&file, &path)?);
            file.write_all(&token)?;
            return Ok(Seat { file, token: Presence(Unique::from_bytes(token)) });
        }
        Err(io::Error::other(format!("all {SEATS} seats are taken")))
    }

    /// An error is doubt.
    pub(crate) fn has_left(&self, token: Presence) -> io::Result<bool> {
        let token = token.0.to_bytes();
        let path = self.0.join(u16::from_be_bytes([token[0], token[1]]).to_string());
        let mut file = File::open(&path)?;
        if token[2..8] != identity(&file, &path)? {
            return Ok(false);
        }
        match file.try_lock_shared() {
            Ok(()) => file.unlock().map(|()| true),
            Err(TryLockError::WouldBlock) => {
                let mut holder = [0; 16];
                file.read_exact(&mut holder).map(|()| holder != token)
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned still shares the descriptor.
        let _ = self.file.unlock();
    }
}

/// Tells an open file from any copy of it, and from the same file under another kernel, whose locks we cannot see.
fn identity(file: &File, path: &Path) -> io::Result<[u8; 6]> {
    let metadata = file.metadata()?;
    let mut facts = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let born = metadata.created().ok().and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    facts.extend(born.unwrap_or_default().as_nanos().to_be_bytes());
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        facts.extend([metadata.dev(), metadata.ino()].into_iter().flat_map(u64::to_be_bytes));
    }
    if cfg!(not(unix)) {
        facts.extend(path.as_os_str().as_encoded_bytes());
    }
    let digest = Digest::of(&facts).to_bytes();
    Ok(std::array::from_fn(|i| digest[i]))
}

//! The folders that the workspace keeps in the Keelwork home, and their removal; and how much room a disk has.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{io, time::Duration, time::SystemTime};

use cap_std::fs::Dir;
use keelwork_core::{Digest, Incarnation, TurnNumber};
use keelwork_support::private_file;

use crate::os;

/// How long a folder is kept once nothing uses it. A session that lived in memory is never removed by name.
const KEPT_UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);
/// In a cache, a link to the folder that it is about.
const SUBJECT: &str = "subject";
/// The folders that have a part for each session.
const TMP: &str = "tmp";
const KEPT: &str = "undo";
/// The one folder whose parts do not expire, since what they guard against does not.
const EXPOSED: &str = "exposed";
/// What is left free on a disk by default, unless that is over a tenth of it.
const RESERVE: FreeSpace = FreeSpace { bytes: 1 << 30, files: 100_000 };

/// Room on a disk.
#[derive(Clone, Copy)]
pub(crate) struct FreeSpace {
    pub(crate) bytes: u64,
    pub(crate) files: u64,
}

impl FreeSpace {
    /// What the disk of `folder` has, and what it should keep, given the option `min_free_disk_mib`. `None` if it does
    /// not say.
    pub(crate) fn and_reserve(folder: &Path, reserve_mib: Option<u32>) -> Option<(Self, Self)> {
        let (free, total) = os::free_and_total_space(folder)?;
        let usual = RESERVE.bytes.min(total.bytes / 10);
        let bytes = reserve_mib.map_or(usual, |mib| u64::from(mib) << 20);
        Some((free, Self { bytes, files: RESERVE.files.min(total.files / 10) }))
    }
}

/// The workspace's part of one Keelwork home.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    home: Option<PathBuf>,
}

impl Storage {
    pub(crate) fn new(home: Option<PathBuf>) -> Self {
        Self { home }
    }

    /// The folder that a session's commands see as `/tmp`.
    #[cfg(target_os = "linux")]
    pub(crate) fn session_tmp(&self, session: Incarnation) -> io::Result<PathBuf> {
        open(&self.home()?.join(TMP).join(session.0.to_string()))
    }

    /// The folder for the old content that a turn's commands replaced, where the journal cannot hold it.
    pub(crate) fn kept(&self, session: Incarnation, turn: TurnNumber) -> io::Result<PathBuf> {
        Ok(open(&self.home()?.join(KEPT).join(session.0.to_string()))?.join(turn.to_string()))
    }

    pub(crate) fn remove_session(&self, session: Incarnation) -> io::Result<()> {
        let folders = self.home.iter().flat_map(|home| [TMP, KEPT].map(|it| home.join(it).join(session.0.to_string())));
        folders.filter(|folder| folder.exists()).try_for_each(|folder| remove(&folder))
    }

    /// A folder for what can be worked out again from the folder `subject`. It is removed once that is gone.
    pub(crate) fn cache(&self, purpose: &str, subject: &Path) -> io::Result<PathBuf> {
        open_about(&self.home()?.join("cache").join(purpose).join(name_for(subject)), subject)
    }

    /// Where the [exposed secrets](crate::exposed) of the workspace `root` are, if it has any.
    pub(crate) fn exposed(&self, root: &Path) -> io::Result<PathBuf> {
        Ok(self.home()?.join(EXPOSED).join(name_for(root)))
    }

    /// Creates that folder. It is removed once the workspace is gone.
    pub(crate) fn open_exposed(&self, root: &Path) -> io::Result<PathBuf> {
        open_about(&self.exposed(root)?, root)
    }

    fn home(&self) -> io::Result<&Path> {
        self.home.as_deref().ok_or_else(|| io::Error::other("there is no Keelwork home; set KEELWORK_HOME"))
    }
}

fn name_for(subject: &Path) -> String {
    format!("{:.32}", Digest::of(subject.as_os_str().as_encoded_bytes()).to_string())
}

fn open_about(folder: &Path, subject: &Path) -> io::Result<PathBuf> {
    let folder = open(folder)?;
    let handle = Dir::open_ambient_dir(&folder, cap_std::ambient_authority())?;
    match os::create_link(&handle, SUBJECT.as_ref(), subject) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => Ok(folder),
    }
}

/// Creates `folder` or marks it as used. Creating one clears away its neighbours that are of no more use.
fn open(folder: &Path) -> io::Result<PathBuf> {
    if let Some(parent) = folder.parent().filter(|_| !folder.exists()) {
        let neighbours = parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let is_unused = |folder: &PathBuf| {
            (!parent.ends_with(EXPOSED) && is_expired(folder))
                || (!parent.ends_with(TMP) && has_lost_its_subject(folder))
        };
        for unused in neighbours.filter(is_unused) {
            let _ = remove(&unused);
        }
        private_file::folder_builder().recursive(true).create(folder)?;
    }
    private_file::restrict_folder(folder)?;
    File::open(folder)?.set_modified(SystemTime::now())?;
    Ok(folder.to_owned())
}

fn is_expired(folder: &Path) -> bool {
    let used = folder.symlink_metadata().and_then(|found| found.modified());
    used.is_ok_and(|used| used.elapsed().is_ok_and(|unused| unused > KEPT_UNUSED))
}

fn has_lost_its_subject(folder: &Path) -> bool {
    folder.join(SUBJECT).read_link().is_ok_and(|subject| matches!(subject.try_exists(), Ok(false)))
}

/// Removes a folder, even if a command has left read-only folders in it, as Go's module cache has.
fn remove(folder: &Path) -> io::Result<()> {
    let mut waiting = vec![folder.to_owned()];
    while let Some(folder) = waiting.pop() {
        let _ = private_file::restrict_folder(&folder);
        let entries = folder.read_dir().into_iter().flatten().flatten();
        waiting.extend(entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path()));
    }
    fs::remove_dir_all(folder)
}

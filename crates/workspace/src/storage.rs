//! The folders that the workspace keeps in the Keelwork home, and their removal.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{io, time::Duration, time::SystemTime};

use keelwork_core::{Digest, Incarnation};

/// How long a folder is kept once nothing uses it. A session that lived in memory is never removed by name.
const KEPT_UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);
/// In a cache, a link to the folder that it is about.
const SUBJECT: &str = "subject";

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
        open(&self.home()?.join("tmp"), &session.0.to_string())
    }

    pub(crate) fn remove_session_tmp(&self, session: Incarnation) -> io::Result<()> {
        let folder = self.home.as_ref().map(|home| home.join("tmp").join(session.0.to_string()));
        folder.filter(|folder| folder.exists()).map_or(Ok(()), |folder| remove(&folder))
    }

    /// A folder for what can be worked out again from the folder `subject`. It is removed once that is gone.
    pub(crate) fn cache(&self, purpose: &str, subject: &Path) -> io::Result<PathBuf> {
        let name = Digest::of(subject.as_os_str().as_encoded_bytes()).to_string();
        let folder = open(&self.home()?.join("cache").join(purpose), &name[..32])?;
        match std::os::unix::fs::symlink(subject, folder.join(SUBJECT)) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
            _ => Ok(folder),
        }
    }

    fn home(&self) -> io::Result<&Path> {
        self.home.as_deref().ok_or_else(|| io::Error::other("there is no Keelwork home; set KEELWORK_HOME"))
    }
}

/// Creates the folder `name` or marks it as used. Creating one clears away its neighbours that are of no more use.
fn open(parent: &Path, name: &str) -> io::Result<PathBuf> {
    let folder = parent.join(name);
    if !folder.exists() {
        let neighbours = parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let is_cache = !parent.ends_with("tmp");
        for unused in neighbours.filter(|folder| is_expired(folder) || (is_cache && has_lost_its_subject(folder))) {
            let _ = remove(&unused);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    }
    fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
    File::open(&folder)?.set_modified(SystemTime::now())?;
    Ok(folder)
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
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        waiting.extend(entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path()));
    }
    fs::remove_dir_all(folder)
}

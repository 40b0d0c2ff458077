//! Creating files and folders that only their owner can read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use keelwork_core::Unique;

use crate::fault::Faulty;

/// `path` with `suffix` added to its name, as SQLite names a database's side files.
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Options for reading and writing a file that, if they create it, has mode 0600.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true);
    options
}

/// Creates `folder` and any missing parents with mode 0700.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Creates a private file at the absolute `path`, unless one is there. SQLite gives side files the same mode.
///
/// The file appears with all that `fill` wrote to it, or empty.
pub(crate) fn create_database(path: &Path, fill: impl FnOnce(&Path) -> Faulty<()>) -> Faulty<()> {
    let Some(folder) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    create_folder(folder)?;
    // SQLite syncs the database's own folder, but not the entries that lead to it. Some systems cannot sync a folder.
    for parent in folder.ancestors().skip(1).take(missing) {
        let _ = File::open(parent).and_then(|parent| parent.sync_all());
    }

    // Closing any descriptor of a file drops every POSIX lock that the process has on it, including those of a
    // connection that another thread has just opened. So the file is closed before it gets its name.
    let draft = folder.join(format!(".keelwork-{}", Unique::random()));
    private().create_new(true).open(&draft)?;
    // SQLite discards the log of a deleted database only if the new one is empty, and would otherwise replay it.
    let has_orphan = ["-wal", "-journal"].iter().any(|suffix| beside(path, suffix).exists());
    let linked = if has_orphan { Ok(()) } else { fill(&draft) }.map(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    // Not every file system has hard links.
    match linked?.or_else(|_| private().create_new(true).open(path).map(drop)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => Ok(created?),
    }
}

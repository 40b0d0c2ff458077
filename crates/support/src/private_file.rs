//! Creating files and folders for secrets, and refusing a file that another user can read or replace.
//!
//! The file must belong to this process's user or to root, and give its group and others no right to read or write.
//! Its folder must belong to one of those two as well, and be writable by nobody else unless it is sticky, as `/tmp`
//! is. If the path is a link, the same holds for the folder of each link and for that of the file.
//!
//! Access control lists are not examined. On Windows nothing is checked, and what is created inherits its folder's
//! list.

use std::fs::{DirBuilder, File, OpenOptions};
use std::{fmt, io, path::Path};

/// What is wrong, and the remedy.
#[derive(Debug)]
#[cfg_attr(not(unix), allow(dead_code))]
struct Exposed(String);

impl fmt::Display for Exposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Exposed {}

/// Options for writing a file that, if they create it, has mode 0600.
pub fn write_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

/// A builder of folders with mode 0700.
pub fn folder_builder() -> DirBuilder {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// Gives an existing folder mode 0700, where there are modes.
#[cfg_attr(not(unix), expect(unused_variables))]
pub fn restrict_folder(folder: &Path) -> io::Result<()> {
    #[cfg(unix)]
    std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(())
}

/// Opens `path` for reading.
///
/// # Errors
///
/// One that [`refusal`] recognises if the file is not private. A missing file is `NotFound`, whatever its folder.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    // The open file is judged, so that another cannot be put in its place after the check.
    #[cfg(unix)]
    unix::check_file(path, &file.metadata()?)?;
    check_folder_of(path)?;
    Ok(file)
}

/// Checks that nobody else could replace a file at `path`, before one is written there. The folder must exist.
///
/// # Errors
///
/// One that [`refusal`] recognises if somebody could.
pub fn check_folder_of(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    unix::check_folders(path)?;
    #[cfg(not(unix))]
    let _ = path;
    Ok(())
}

/// The error `config.exposed`, if `cause` is a refusal by this module and not a failure of the system.
pub fn refusal(cause: &io::Error) -> Option<keelwork_core::Error> {
    let exposed = cause.get_ref()?.downcast_ref::<Exposed>()?;
    Some(keelwork_core::Error::new("config.exposed", exposed.to_string()))
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, Metadata};
    use std::{io, os::unix::fs::MetadataExt, path::Path};

    use super::Exposed;

    const ROOT: u32 = 0;
    const OTHERS_READ: u32 = 0o044;
    const OTHERS_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    /// As many as Linux follows.
    const MAX_LINKS: usize = 40;

    pub(super) fn check_file(path: &Path, file: &Metadata) -> io::Result<()> {
        check_owner(path, file)?;
        if file.mode() & (OTHERS_READ | OTHERS_WRITE) == 0 {
            return Ok(());
        }
        let mode = file.mode() & 0o777;
        let path = path.display();
        refuse(format!(
            "{path} holds secrets, and its mode {mode:03o} lets other users read or change it; run `chmod 600` on it, \
             and replace the secrets if others may have seen them"
        ))
    }

    pub(super) fn check_folders(path: &Path) -> io::Result<()> {
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let folder = path.parent().unwrap_or(&path);
            check_folder(folder)?;
            match fs::symlink_metadata(&path) {
                Ok(link) if link.is_symlink() => check_owner(&path, &link)?,
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => return Ok(()),
            }
            path = folder.join(fs::read_link(&path)?);
        }
        Err(io::Error::other("it leads through too many links"))
    }

    fn check_folder(path: &Path) -> io::Result<()> {
        let folder = fs::metadata(path)?;
        check_owner(path, &folder)?;
        if folder.mode() & OTHERS_WRITE == 0 || folder.mode() & STICKY != 0 {
            return Ok(());
        }
        let mode = folder.mode() & 0o777;
        let path = path.display();
        refuse(format!(
            "the folder {path} is for secrets, and its mode {mode:03o} lets other users replace its files; run \
             `chmod go-w` on it"
        ))
    }

    fn check_owner(path: &Path, metadata: &Metadata) -> io::Result<()> {
        let owner = metadata.uid();
        let user = rustix::process::geteuid().as_raw();
        if owner == user || owner == ROOT {
            return Ok(());
        }
        let path = path.display();
        refuse(format!(
            "{path} belongs to user {owner}, who could read or replace the secrets there; run as that user, or run \
             `chown {user}` on it"
        ))
    }

    fn refuse(message: String) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::PermissionDenied, Exposed(message)))
    }
}

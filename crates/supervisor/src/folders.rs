//! Where an account's files are.

use std::fs::DirBuilder;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::Error;

/// One account's folders, which are created with mode 0700.
///
/// They are in a folder whose name is the SHA-256 of the account's name, in lower-case hexadecimal. So no name can
/// lead outside it, and names that differ only in case stay apart on any file system.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Folders {
    /// The Keelwork home, with the sessions, `keelwork.toml` and `auth.json`.
    pub home: PathBuf,
    /// The folder that the child starts in, and that its tools work in by default.
    pub workspace: PathBuf,
    /// The child's `HOME`, so that it finds no cloud credentials or skills of the system's user.
    pub user: PathBuf,
}

impl Folders {
    pub(crate) fn create(accounts: &Path, account: &str) -> Result<Self, Error> {
        if account.is_empty() {
            return Err(Error::EmptyAccount);
        }
        let name = Sha256::digest(account.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>();
        let root = std::path::absolute(accounts.join(name.concat()))
            .map_err(|cause| Error::system(format!("resolve {}", accounts.display()), cause))?;
        let folders = Self { home: root.join("home"), workspace: root.join("workspace"), user: root.join("user") };
        let mut builder = DirBuilder::new();
        builder.recursive(true);
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        for folder in [&folders.home, &folders.workspace, &folders.user] {
            builder.create(folder).map_err(|cause| Error::system(format!("create {}", folder.display()), cause))?;
        }
        Ok(folders)
    }
}

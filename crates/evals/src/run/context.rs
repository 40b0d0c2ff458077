//! What the trials and the graders of a run share while it runs.

use std::{fs, path::PathBuf, time::Duration};

use keelwork_core::{Cancellation, Result};
use tempfile::TempDir;

use super::file_store::{FileStore, Tree};
use super::folder::{Writer, failed};

#[derive(Debug)]
pub(crate) struct RunContext {
    pub(crate) writer: Writer,
    pub(crate) store: FileStore,
    /// Holds the workspaces that are in use. It is away from the run and the suite, so `..` leads to neither.
    pub(crate) scratch: PathBuf,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) has_one_candidate: bool,
    pub(crate) timeout: Duration,
    pub(crate) stop: Cancellation,
}

impl RunContext {
    /// A new folder with the files of `tree`.
    pub(crate) fn unpack(&self, tree: &Tree) -> Result<TempDir> {
        let folder = tempfile::Builder::new().prefix("work-").tempdir_in(&self.scratch);
        let folder = folder.map_err(|cause| failed(&self.scratch, cause))?;
        self.store.unpack(tree, folder.path()).map(|()| folder)
    }
}

impl Drop for RunContext {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

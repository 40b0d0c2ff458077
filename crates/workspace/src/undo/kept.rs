//! Keeping the old content that the journal cannot hold: large files, and those of a command that changed too many.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use keelwork_core::{Incarnation, TurnNumber};
use tempfile::NamedTempFile;

use crate::snapshot::store::{Checkpoint, Copied};
use crate::{digest, fs::WorkspacePath, storage::Storage};

/// One turn's folder in the Keelwork home, in which each file has its path from the workspace.
pub(super) struct KeptFiles {
    storage: Storage,
    session: Incarnation,
    turn: TurnNumber,
    /// `None` until a file has been added.
    folder: Option<PathBuf>,
}

impl KeptFiles {
    pub(super) fn new(storage: Storage, session: Incarnation, turn: TurnNumber) -> Self {
        Self { storage, session, turn, folder: None }
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Keeps `copy`, and returns where. Undo goes back to the turn's start, so an earlier version of `path` stays.
    pub(super) fn add(&mut self, path: &WorkspacePath, mark: &Checkpoint, copy: Copied) -> io::Result<PathBuf> {
        let folder = self.folder.take().map_or_else(|| self.storage.kept(self.session, self.turn), Ok)?;
        let folder = self.folder.insert(folder);
        let file = folder.join(path.as_path());
        if file.is_file() {
            return Ok(file);
        }
        fs::create_dir_all(file.parent().unwrap_or(folder))?;
        let draft = NamedTempFile::new_in(&folder)?;
        let mut writer: BufWriter<&File> = BufWriter::with_capacity(copy.length.min(1 << 20) as usize, draft.as_file());
        let (digest, _) = digest::copy(mark.open(copy)?, &mut writer)?;
        writer.into_inner()?;
        if digest != copy.digest {
            return Err(io::Error::other("the copy is damaged"));
        }
        draft.persist(&file)?;
        Ok(file)
    }
}

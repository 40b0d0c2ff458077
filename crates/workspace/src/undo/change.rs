//! The journal's record of a file as it was before a write.
//!
//! No secret may reach the journal. So the stored copy has a hole where each one was, and undo fills the holes from the
//! file as the write left it. It follows that a write must keep every secret that the file has.

use std::{ops::Range, path::PathBuf};

use keelwork_core::{Blob, BlobId, Digest, Error, Result, Secret, event::Custom};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::fs::WorkspacePath;
use crate::redaction::{Redact, secret_stretches};

/// The most stretches with secrets that a changed file may have.
const MAX_HOLES: usize = 256;

/// A write that is about to be made. It may never be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WriteRecord {
    pub(crate) workspace: PathBuf,
    pub(crate) path: WorkspacePath,
    /// `None` if there is no file yet.
    pub(crate) before: Option<PreImage>,
    pub(crate) after: Digest,
    /// The folders that the write creates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) folders: Vec<WorkspacePath>,
}

/// A change to one file or link, by a write or by a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileChange {
    pub(crate) path: WorkspacePath,
    /// `None` if it was created.
    pub(crate) before: Option<PreImage>,
    /// `None` if it was removed.
    pub(crate) after: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PreImage {
    /// Of the whole file.
    pub(crate) digest: Digest,
    #[serde(flatten)]
    pub(crate) place: Place,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    holes: Vec<Hole>,
    /// The type and the permission bits, if a command made the change. A link's content is its target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<u32>,
}

/// Where a file's old content is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
    /// In the journal, less its holes.
    Blob(BlobId),
    /// In this file of the Keelwork home, which has only the first content that the turn's commands replaced.
    Kept(PathBuf),
}

/// At the blob's offset `at` belong the bytes `from` of the new file.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Hole {
    at: usize,
    from: Range<usize>,
}

impl WriteRecord {
    pub(crate) const KIND: &str = "workspace.pre_image";

    pub(crate) fn event(&self, blob: Option<Blob>) -> Result<Custom> {
        Ok(blob.into_iter().fold(Custom::new(Self::KIND, self)?, Custom::with_blob))
    }

    pub(crate) fn of_file(&self) -> FileChange {
        FileChange { path: self.path.clone(), before: self.before.clone(), after: Some(self.after) }
    }
}

impl FileChange {
    pub(crate) fn digest_before(&self) -> Option<Digest> {
        self.before.as_ref().map(|before| before.digest)
    }
}

impl PreImage {
    /// The record of `before`, and its blob. It is `workspace.secret` if `after` would damage a secret.
    pub(crate) fn new(before: &[u8], after: &[u8], redact: Redact<'_>) -> Result<(Self, Blob)> {
        let refuse = || {
            let message = format!(
                "Nothing was changed. The file holds a secret, shown to you as {}, and this change would remove or alter the secret; use edit on the text around it",
                Secret::REDACTED
            );
            Error::new("workspace.secret", message)
        };
        let mut places = Vec::new();
        for secret in &secret_stretches(before, redact) {
            let find = |content| memmem::find_iter(content, secret).take(MAX_HOLES + 1).collect::<Vec<_>>();
            let were = find(before);
            let are = find(after);
            let from = *are.first().filter(|_| are.len() >= were.len()).ok_or_else(refuse)?;
            places.extend(were.into_iter().map(|at| (at, from, secret.len())));
            if places.len() > MAX_HOLES {
                let message = format!("the file has secrets in over {MAX_HOLES} places; use the shell to change it");
                return Err(Error::new("workspace.secret", message));
            }
        }
        places.sort_unstable();
        let mut kept = Vec::with_capacity(before.len());
        let mut holes = Vec::new();
        let mut done = 0;
        for (at, from, length) in places {
            if at + length > done {
                kept.extend_from_slice(&before[done..at.max(done)]);
                holes.push(Hole { at: kept.len(), from: from + done.saturating_sub(at)..from + length });
                done = at + length;
            }
        }
        kept.extend_from_slice(&before[done..]);
        let blob = Blob::new(kept);
        let digest = if holes.is_empty() { blob.id() } else { Digest::of(before) };
        Ok((Self { digest, place: Place::Blob(blob.id()), holes, mode: None }, blob))
    }

    /// The record of content that is kept in `file`.
    pub(crate) fn kept(digest: Digest, file: PathBuf) -> Self {
        Self { digest, place: Place::Kept(file), holes: Vec::new(), mode: None }
    }

    /// Whether it can be rebuilt only from the content that replaced it.
    pub(crate) fn has_holes(&self) -> bool {
        !self.holes.is_empty()
    }

    /// The file as it was. `None` if the parts do not make it.
    pub(crate) fn rebuild(&self, blob: &[u8], after: &[u8]) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        let mut done = 0;
        for hole in &self.holes {
            content.extend_from_slice(blob.get(done..hole.at)?);
            content.extend_from_slice(after.get(hole.from.clone())?);
            done = hole.at;
        }
        content.extend_from_slice(blob.get(done..)?);
        (Digest::of(&content) == self.digest).then_some(content)
    }
}

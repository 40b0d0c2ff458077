//! Which folders' content the user has accepted.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use keelwork_core::{Digest, Error, Result, Unique};
use keelwork_support::private_file;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, INHERITED};
use super::{instructions, reader::Digests};
use crate::files::policy::CONFIG_FILE;

const FORMAT: u32 = 1;

/// Records of what was accepted, one file for each folder, under `trust` in the Keelwork home. Its methods block.
///
/// Trust is bound to a folder's real path and to its files' content. The configuration, the instructions and the
/// skills are trusted apart, so that a change to `AGENTS.md` does not switch off the configuration's rules.
/// The instructions above a folder are also trusted if each file was accepted with the folder that holds it.
///
/// A record that cannot be read or written is the error `trust.failed`.
///
/// A record of trust that is damaged, or that a later version wrote, accepts nothing, and no turn in that folder is
/// continued until `keelwork trust` is run again.
#[derive(Clone, Debug)]
pub struct Trust(PathBuf);

#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    /// For a person who reads the file.
    folder: String,
    accepted: BTreeMap<String, Digests>,
}

impl Trust {
    /// The records in `home`, which the workspace's tools must be kept out of.
    pub fn in_home(home: impl AsRef<Path>) -> Self {
        Self(home.as_ref().join("trust"))
    }

    /// Accepts what `folder` held when it was read, in place of whatever was accepted of it before.
    pub fn accept(&self, folder: &Folder) -> Result<()> {
        let accepted = folder.parts.iter().map(|(part, files)| (part.to_string(), files.clone())).collect();
        let record = Record { format: FORMAT, folder: folder.root.to_string_lossy().into(), accepted };
        let path = self.file(&folder.root);
        let write = || {
            private_file::folder_builder().recursive(true).create(&self.0)?;
            let draft = path.with_extension(Unique::random().to_string());
            let mut file = File::create_new(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(&record)?).and_then(|()| file.sync_all())?;
            fs::rename(draft, &path)
        };
        write().map_err(|cause| failed(&path, cause))
    }

    /// Forgets what was accepted of `folder`.
    pub fn revoke(&self, folder: &Folder) -> Result<()> {
        let path = self.file(&folder.root);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(failed(&path, cause)),
            _ => Ok(()),
        }
    }

    /// `folder` without the parts that were never accepted or have changed since. See [`Folder::untrusted`].
    pub fn filter(&self, mut folder: Folder) -> Result<Folder> {
        let record = self.record(&folder.root)?;
        // A record that is damaged or of a later format accepts nothing, though it may once have accepted a
        // configuration. Accepting again mends it.
        folder.config_changed = record.as_ref().is_none_or(|record| {
            record.accepted.get(CONFIG_FILE).is_some_and(|files| folder.parts.get(CONFIG_FILE) != Some(files))
        });
        let mut accepted = record.unwrap_or_default().accepted;
        if let Some(files) = folder.parts.get(INHERITED)
            && self.accepted_above(&folder.root, files)?
        {
            accepted.insert(INHERITED.into(), files.clone());
        }
        for (part, _) in folder.parts.extract_if(.., |part, files| accepted.get(*part) != Some(files)) {
            if part == CONFIG_FILE {
                folder.config = None;
            }
            folder.instructions.retain(|instructions| instructions.part != part);
            folder.skills.retain(|(own, _)| *own != part);
            folder.untrusted.push(part);
        }
        Ok(folder)
    }

    /// Whether each of `files`, named by its whole path, was accepted with a folder above `root`.
    fn accepted_above(&self, root: &Path, files: &Digests) -> Result<bool> {
        let mut accepted = Vec::new();
        for folder in instructions::folders_above(root) {
            let parts = self.record(&folder)?.unwrap_or_default().accepted;
            accepted.extend(parts.into_values().flatten().map(|(name, digest)| (folder.join(name), digest)));
        }
        Ok(files.iter().all(|(file, digest)| accepted.contains(&(file.into(), *digest))))
    }

    /// What was accepted of the folder `root`. `None` if its record cannot be understood.
    fn record(&self, root: &Path) -> Result<Option<Record>> {
        let path = self.file(root);
        match fs::read(&path) {
            Ok(bytes) => Ok(serde_json::from_slice::<Record>(&bytes).ok().filter(|record| record.format == FORMAT)),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(Some(Record::default()))
            }
            Err(cause) => Err(failed(&path, cause)),
        }
    }

    fn file(&self, root: &Path) -> PathBuf {
        self.0.join(format!("{}.json", Digest::of(root.as_os_str().as_encoded_bytes())))
    }
}

fn failed(path: &Path, cause: io::Error) -> Error {
    let message = format!("the trust record {} cannot be used: {cause}; check its permissions", path.display());
    Error::new("trust.failed", message).with_source(cause)
}

//! Workspaces, kept by content, so that a file which many trials share is stored once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use keelwork_core::{Digest, Error, Result};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Change;
use super::folder::{failed, replace, sync};

const MAX_ENTRIES: usize = 20_000;
pub(crate) const MAX_BYTES: u64 = 256 << 20;
const MAX_CHANGES: usize = 1000;

/// A workspace, by relative path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tree(BTreeMap<String, Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Folder,
    File(Digest),
    Program(Digest),
    /// Never followed.
    Link(String),
}

/// Whether `path` stays in the folder that it starts from.
pub(crate) fn is_inside(path: &str) -> bool {
    let plain = |name: &str| Path::new(name).file_name().is_some_and(|whole| whole == name);
    path.split('/').all(plain) && !path.contains('\0')
}

/// The entries of the folder `root`, if they are within the limits. Pipes, sockets and devices are left out.
pub(crate) fn list(root: &Path) -> Result<Vec<(String, fs::Metadata)>> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::new("input.invalid_workspace", format!("the workspace {} cannot be copied: {cause}", root.display()))
    };
    if !root.is_dir() {
        return Err(refuse(&"it is not a folder; check the path"));
    }
    let mut entries = Vec::new();
    let mut bytes = 0u64;
    for entry in WalkDir::new(root).min_depth(1) {
        let entry = entry.map_err(|cause| refuse(&cause))?;
        let metadata = entry.metadata().map_err(|cause| refuse(&cause))?;
        bytes = bytes.saturating_add(if metadata.is_file() { metadata.len() } else { 0 });
        if entries.len() == MAX_ENTRIES || bytes > MAX_BYTES {
            return Err(refuse(&"it has over 20,000 entries or 256 MiB; make it smaller"));
        }
        let path = entry.path().strip_prefix(root).ok().and_then(Path::to_str);
        let path = path.ok_or_else(|| refuse(&format_args!("the name {:?} is not UTF-8", entry.file_name())))?;
        if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
            entries.push((path.replace(MAIN_SEPARATOR, "/"), metadata));
        }
    }
    Ok(entries)
}

/// The folder `files` of a run.
#[derive(Debug)]
pub(crate) struct FileStore(PathBuf);

impl FileStore {
    pub(crate) fn of(run: &Path) -> Self {
        Self(run.join("files"))
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.0.join(digest.to_string())
    }

    fn put(&self, bytes: &[u8]) -> Result<Digest> {
        let digest = Digest::of(bytes);
        if !self.path(digest).exists() {
            fs::create_dir_all(&self.0).map_err(|cause| failed(&self.0, cause))?;
            replace(&self.path(digest), bytes)?;
        }
        Ok(digest)
    }

    /// Stores the files in `root`.
    pub(crate) fn pack(&self, root: &Path) -> Result<Tree> {
        let mut tree = Tree::default();
        for (name, metadata) in list(root)? {
            let path = root.join(&name);
            let refuse = |cause: io::Error| {
                Error::new("input.invalid_workspace", format!("{} cannot be copied: {cause}", path.display()))
            };
            let entry = if metadata.is_symlink() {
                Entry::Link(path.read_link().map_err(refuse)?.to_string_lossy().into_owned())
            } else if metadata.is_dir() {
                Entry::Folder
            } else {
                let mut bytes = Vec::new();
                File::open(&path).and_then(|file| file.take(metadata.len()).read_to_end(&mut bytes)).map_err(refuse)?;
                let kind = if os::is_program(&metadata) { Entry::Program } else { Entry::File };
                kind(self.put(&bytes)?)
            };
            tree.0.insert(name, entry);
        }
        Ok(tree)
    }

    /// `tree` with `files` over it.
    pub(crate) fn overlay(&self, mut tree: Tree, files: &BTreeMap<String, String>) -> Result<Tree> {
        for (path, text) in files {
            for (end, _) in path.match_indices('/') {
                tree.0.insert(path[..end].to_owned(), Entry::Folder);
            }
            tree.0.insert(path.clone(), Entry::File(self.put(text.as_bytes())?));
        }
        Ok(tree)
    }

    /// Stores the list itself, and makes it and its files last.
    pub(crate) fn save(&self, tree: &Tree) -> Result<Digest> {
        let digest = self.put(&tree.bytes())?;
        sync(&self.0).map(|()| digest)
    }

    pub(crate) fn load(&self, tree: Digest) -> Result<Tree> {
        let path = self.path(tree);
        fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(|cause| failed(&path, cause))
    }

    /// Writes `tree` into the empty folder `root`.
    pub(crate) fn unpack(&self, tree: &Tree, root: &Path) -> Result<()> {
        for (name, entry) in &tree.0 {
            let path = root.join(name);
            let copy = |digest: &Digest, mode| {
                let mut file = os::create(&path, mode)?;
                io::copy(&mut File::open(self.path(*digest))?, &mut file).map(drop)
            };
            // A run may come from elsewhere, and must not write through a link of its own.
            let in_folder = name.rsplit_once('/').is_none_or(|(parent, _)| tree.0.get(parent) == Some(&Entry::Folder));
            match entry {
                _ if !is_inside(name) || !in_folder => Err(io::Error::other("it is not in a folder of the workspace")),
                Entry::Folder => fs::create_dir(&path),
                Entry::File(digest) => copy(digest, 0o644),
                Entry::Program(digest) => copy(digest, 0o755),
                Entry::Link(target) => os::symlink(target, &path),
            }
            .map_err(|cause| failed(&path, cause))?;
        }
        Ok(())
    }
}

#[cfg(unix)]
mod os {
    pub(super) use std::os::unix::fs::symlink;
    use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
    use std::{fs, io, path::Path};

    pub(super) fn is_program(file: &fs::Metadata) -> bool {
        file.permissions().mode() & 0o100 != 0
    }

    pub(super) fn create(path: &Path, mode: u32) -> io::Result<fs::File> {
        fs::File::options().write(true).create_new(true).mode(mode).open(path)
    }
}

/// Windows has no modes, and creating a link there takes a privilege.
#[cfg(windows)]
mod os {
    use std::{fs, io, path::Path};

    pub(super) fn symlink(_: &str, _: &Path) -> io::Result<()> {
        Err(io::Error::other("links are not copied on Windows; replace the link with its target"))
    }

    pub(super) fn is_program(_: &fs::Metadata) -> bool {
        false
    }

    pub(super) fn create(path: &Path, _: u32) -> io::Result<fs::File> {
        fs::File::create_new(path)
    }
}

impl Tree {
    fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&self.bytes())
    }

    /// The files and links that differ in `after`.
    pub(crate) fn changes(&self, after: &Self) -> BTreeMap<String, Change> {
        let paths: BTreeSet<_> = self.0.keys().chain(after.0.keys()).collect();
        let changes = paths.into_iter().filter_map(|path| {
            let change = match [self, after].map(|tree| tree.0.get(path).filter(|entry| **entry != Entry::Folder)) {
                [before, after] if before == after => return None,
                [None, _] => Change::Added,
                [_, None] => Change::Removed,
                [Some(_), Some(_)] => Change::Changed,
            };
            Some((path.clone(), change))
        });
        changes.take(MAX_CHANGES).collect()
    }
}

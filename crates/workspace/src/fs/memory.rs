//! A workspace that exists only in this process.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::{fmt, ops::Bound};

use keelwork_core::{Bytes, Error, Result, Unique};
use parking_lot::RwLock;

use super::{Entry, Fault, FileSystem, Kind, WorkspacePath};

/// The most that the files and their paths may add up to.
const MAX_BYTES: usize = 1 << 30;

/// Files in memory, 1 GiB at most. Each instance is a workspace of its own.
pub struct MemoryFileSystem {
    root: PathBuf,
    tree: RwLock<Tree>,
}

struct Tree {
    nodes: BTreeMap<WorkspacePath, Node>,
    bytes: usize,
}

enum Node {
    File(Bytes),
    Folder,
    Link(PathBuf),
}

impl MemoryFileSystem {
    /// An empty workspace.
    pub fn new() -> Self {
        let tree = Tree { nodes: [(WorkspacePath::default(), Node::Folder)].into(), bytes: 0 };
        Self { root: format!("/memory-{}", Unique::random()).into(), tree: RwLock::new(tree) }
    }

    /// Makes a link to `target`, in place of any file at `path`.
    pub fn link(&self, path: &WorkspacePath, target: impl Into<PathBuf>) -> Result<()> {
        self.tree.write().put(path, Node::Link(target.into()))
    }
}

impl Default for MemoryFileSystem {
    fn default() -> Self {
        Self::new()
    }
}

impl Node {
    fn kind(&self) -> Kind {
        match self {
            Self::File(_) => Kind::File,
            Self::Folder => Kind::Folder,
            Self::Link(_) => Kind::Link,
        }
    }

    fn size(&self, path: &WorkspacePath) -> usize {
        path.as_path().as_os_str().len() + if let Self::File(content) = self { content.len() } else { 0 }
    }
}

impl Tree {
    fn find(&self, path: &WorkspacePath) -> Result<Option<&Node>> {
        for folder in path.folders() {
            match self.nodes.get(&folder) {
                Some(Node::Link(_)) => return Err(Fault::Link.at(path)),
                Some(Node::File(_)) => return Err(Fault::NotFolder.at(path)),
                Some(Node::Folder) | None => {}
            }
        }
        Ok(self.nodes.get(path))
    }

    fn get(&self, path: &WorkspacePath) -> Result<&Node> {
        self.find(path)?.ok_or_else(|| Fault::NotFound.at(path))
    }

    fn below<'a>(&'a self, folder: &'a WorkspacePath) -> impl Iterator<Item = (&'a WorkspacePath, &'a Node)> {
        let after = self.nodes.range((Bound::Excluded(folder), Bound::Unbounded));
        after.take_while(|(path, _)| path.as_path().starts_with(folder.as_path()))
    }

    fn put(&mut self, path: &WorkspacePath, node: Node) -> Result<()> {
        let old = self.find(path)?;
        old.map_or(Ok(()), |old| Fault::unless_file(old.kind(), path))?;
        let mut new: Vec<_> = path.folders().into_iter().map(|folder| (folder, Node::Folder)).collect();
        new.retain(|(folder, _)| !self.nodes.contains_key(folder));
        new.push((path.clone(), node));
        let added: usize = new.iter().map(|(path, node)| node.size(path)).sum();
        let bytes = self.bytes + added - old.map_or(0, |old| old.size(path));
        if bytes > MAX_BYTES {
            let message = format!("`{path}` does not fit in the workspace's 1 GiB; make other files smaller");
            return Err(Error::new("fs.too_large", message));
        }
        self.nodes.extend(new);
        self.bytes = bytes;
        Ok(())
    }
}

impl FileSystem for MemoryFileSystem {
    fn root(&self) -> &Path {
        &self.root
    }

    fn kind(&self, path: &WorkspacePath) -> Result<Option<Kind>> {
        match self.tree.read().find(path) {
            Err(error) if error.code() == Fault::NotFolder.code() => Ok(None),
            found => Ok(found?.map(Node::kind)),
        }
    }

    fn read_link(&self, path: &WorkspacePath) -> Result<PathBuf> {
        match self.tree.read().get(path)? {
            Node::Link(target) => Ok(target.clone()),
            _ => Err(Fault::NotLink.at(path)),
        }
    }

    fn list(&self, path: &WorkspacePath) -> Result<Vec<Entry>> {
        let tree = self.tree.read();
        let entry = |(below, node): (&WorkspacePath, &Node)| {
            below.split().filter(|(parent, _)| parent == path).map(|(_, name)| Entry::new(name, node.kind()))
        };
        match tree.get(path)? {
            Node::Folder => Ok(tree.below(path).filter_map(entry).collect()),
            Node::File(_) => Err(Fault::NotFolder.at(path)),
            Node::Link(_) => Err(Fault::Link.at(path)),
        }
    }

    fn open(&self, path: &WorkspacePath) -> Result<Box<dyn Read + Send>> {
        match self.tree.read().get(path)? {
            Node::File(content) => Ok(Box::new(Cursor::new(content.clone()))),
            Node::Folder => Err(Fault::IsFolder.at(path)),
            Node::Link(_) => Err(Fault::Link.at(path)),
        }
    }

    fn write(&self, path: &WorkspacePath, content: &[u8]) -> Result<()> {
        self.tree.write().put(path, Node::File(Bytes::copy_from_slice(content)))
    }

    fn remove(&self, path: &WorkspacePath) -> Result<()> {
        let mut tree = self.tree.write();
        let size = match tree.get(path)? {
            Node::Link(_) => return Err(Fault::Link.at(path)),
            _ if path.is_root() => return Err(Fault::Denied.at(path)),
            _ if tree.below(path).next().is_some() => return Err(Fault::NotEmpty.at(path)),
            node => node.size(path),
        };
        tree.nodes.remove(path);
        tree.bytes -= size;
        Ok(())
    }
}

impl fmt::Debug for MemoryFileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryFileSystem").field("root", &self.root).finish_non_exhaustive()
    }
}

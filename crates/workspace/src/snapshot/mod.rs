//! Finding out what a command changed, and what those files held before.
//!
//! A copy of the files that are not ignored is kept in the Keelwork home, and brought up to date before and after each
//! command. The first command copies everything, and the first of a later process looks at each file's stamp. After
//! that the kernel says which paths to look at, so the cost follows what changed.

pub(crate) mod gap;
mod room;
mod scan;
pub(crate) mod store;
#[cfg(target_os = "linux")]
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::{io, time::SystemTime};

use gap::Gap;
use keelwork_core::Cancellation;
use parking_lot::Mutex;
pub(crate) use room::Capacity;
use scan::{Scan, Tree};
use store::{Checkpoint, Entry, Store};
#[cfg(target_os = "linux")]
use watch::Watcher;

use crate::storage::Storage;
use crate::{files::Files, fs::WorkspacePath, redaction::Redact};

/// Elsewhere, every scan looks at every file.
#[cfg(not(target_os = "linux"))]
enum Watcher {}

#[cfg(not(target_os = "linux"))]
impl Watcher {
    fn new(_: &std::path::Path) -> Option<Self> {
        None
    }

    fn add(&mut self, _: &WorkspacePath, _: &std::path::Path, _: &std::fs::Metadata) -> bool {
        match *self {}
    }

    fn changed(&mut self) -> Option<std::collections::BTreeSet<WorkspacePath>> {
        match *self {}
    }
}

/// A path before and after a command. It may have ended as it began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Difference {
    pub(crate) before: Option<Entry>,
    pub(crate) after: Option<Entry>,
    /// When what is there now was created, under whatever name.
    pub(crate) born: Option<SystemTime>,
}

pub(crate) type Differences = BTreeMap<WorkspacePath, Difference>;

/// The copy of one workspace.
pub(crate) struct Snapshots {
    files: Arc<Files>,
    storage: Storage,
    capacity: Capacity,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tree: Option<Tree>,
    /// What each running command has changed so far. Commands that overlap cannot be told apart.
    running: Vec<Weak<Mutex<Differences>>>,
}

/// The workspace as a command found it. Its copies last until this is dropped.
pub(crate) struct Snapshot {
    pub(crate) mark: Checkpoint,
    pub(crate) taken: SystemTime,
    /// The files that are not ignored and have no copy.
    pub(crate) uncopied: Vec<(WorkspacePath, Gap)>,
    differences: Arc<Mutex<Differences>>,
}

impl Snapshots {
    pub(crate) fn new(files: Arc<Files>, storage: Storage, capacity: Capacity) -> Self {
        Self { files, storage, capacity, state: Mutex::default() }
    }

    pub(crate) fn take(&self, redact: Redact<'_>, stop: &Cancellation) -> io::Result<Snapshot> {
        let mut state = self.state.lock();
        // This also marks the folder as in use.
        let cache = self.storage.cache("undo", self.files.fs.root())?;
        if !state.tree.as_ref().is_some_and(|tree| tree.store.exists()) {
            *state = State { tree: Some(Tree::new(Store::open(&cache)?)), running: Vec::new() };
        }
        let mark = self.refresh(&mut state, redact, stop)?;
        let differences = Arc::default();
        state.running.push(Arc::downgrade(&differences));
        let uncopied = state.tree.iter().flat_map(|tree| &tree.store.uncopied);
        let uncopied = uncopied.filter_map(|(name, gap)| Some((WorkspacePath::new(name).ok()?, *gap))).collect();
        Ok(Snapshot { mark, taken: SystemTime::now(), uncopied, differences })
    }

    /// What has changed since `snapshot`.
    pub(crate) fn since(&self, snapshot: &Snapshot, redact: Redact<'_>) -> io::Result<Differences> {
        let mut state = self.state.lock();
        if !state.running.iter().any(|running| running.as_ptr() == Arc::as_ptr(&snapshot.differences)) {
            return Err(io::Error::other("the copy of the workspace was lost"));
        }
        self.refresh(&mut state, redact, &Cancellation::new())?;
        Ok(std::mem::take(&mut snapshot.differences.lock()))
    }

    /// After an error the state is empty, so that no command relies on half a scan.
    fn refresh(&self, state: &mut State, redact: Redact<'_>, stop: &Cancellation) -> io::Result<Checkpoint> {
        let State { tree, running } = std::mem::take(state);
        let mut tree = tree.ok_or_else(|| io::Error::other("there is no copy of the workspace"))?;
        let running: Vec<_> = running.iter().filter_map(Weak::upgrade).collect();
        let room = self.capacity.room(tree.store.folder());
        let mut scan =
            Scan { files: &self.files, redact, stop, room, keeps_verdicts: !running.is_empty(), found: Vec::new() };
        tree.refresh(&mut scan)?;
        for command in &running {
            let mut differences = command.lock();
            for (path, difference) in &scan.found {
                let before = differences.get(path).map_or(difference.before, |earlier| earlier.before);
                differences.insert(path.clone(), Difference { before, ..*difference });
            }
        }
        let mark = tree.store.flush()?;
        *state = State { tree: Some(tree), running: running.iter().map(Arc::downgrade).collect() };
        Ok(mark)
    }
}

//! Noticing that a protected or hidden path has lost its mount.
//!
//! A mount holds on to a file, not to its name. When something outside the sandbox replaces the file, as an editor
//! does to save it, the new one is in the open.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::SystemTime};

use parking_lot::Mutex;

use super::arrivals::Arrivals;
use super::layout::{Layer, Layout};

/// The guarded paths of one command.
pub(super) struct GuardedPaths(Mutex<State>);

struct State {
    /// Empty once the command has ended.
    holding: Vec<GuardedPath>,
    lost: Vec<GuardedPath>,
}

#[derive(Clone)]
pub(super) struct GuardedPath {
    pub(super) place: PathBuf,
    /// Otherwise it is only protected.
    pub(super) is_hidden: bool,
    first: Option<Identity>,
}

/// Dropping it checks the paths, and looks for new private files, for the last time.
pub(super) struct LastCheck {
    pub(super) guarded: Arc<GuardedPaths>,
    pub(super) arrivals: Arc<Mutex<Arrivals>>,
}

impl GuardedPaths {
    pub(super) fn of(layout: &Layout) -> Self {
        let guarded = |(place, layer): (&PathBuf, &Layer)| {
            let is_hidden = layer.is_cover();
            let is_guard = is_hidden || matches!(layer, Layer::Opened { .. });
            is_guard.then(|| GuardedPath { place: place.clone(), is_hidden, first: identity(place) })
        };
        Self(Mutex::new(State { holding: layout.layers.iter().filter_map(guarded).collect(), lost: Vec::new() }))
    }

    /// The paths that have been seen, now or earlier, not to name what was mounted over.
    pub(super) fn lost(&self) -> Vec<GuardedPath> {
        let State { holding, lost } = &mut *self.0.lock();
        lost.extend(holding.extract_if(.., |path| identity(&path.place) != path.first));
        lost.clone()
    }

    /// Whether the command may have seen what one of them hid.
    pub(super) fn has_uncovered(&self) -> bool {
        self.lost().iter().any(|path| path.is_hidden)
    }
}

impl Drop for LastCheck {
    fn drop(&mut self) {
        let mut arrivals = self.arrivals.lock();
        for path in self.guarded.lost().iter().filter(|path| path.is_hidden) {
            arrivals.uncover(&path.place);
        }
        self.guarded.0.lock().holding.clear();
        arrivals.look();
    }
}

/// The device, the inode and the time of birth, since a second save can be given the first file's inode again.
type Identity = (u64, u64, Option<SystemTime>);

fn identity(path: &Path) -> Option<Identity> {
    // During a rename, the kernel takes the mount off while the name still leads to the old file, which has no link.
    let found = path.symlink_metadata().ok().filter(|found| found.nlink() > 0)?;
    Some((found.dev(), found.ino(), found.created().ok()))
}

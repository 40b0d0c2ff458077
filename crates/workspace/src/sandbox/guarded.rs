//! Noticing that a protected or hidden path has lost its mount.
//!
//! A mount holds on to a file, not to its name. When something outside the sandbox replaces the file, as an editor
//! does to save it, the new one is in the open.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::layout::{Layer, Layout};

/// The guarded paths of one command.
pub(super) struct GuardedPaths {
    /// Each with the device and inode that it had at the start.
    paths: Vec<(PathBuf, Option<(u64, u64)>)>,
    running: Weak<()>,
}

impl GuardedPaths {
    /// They matter until `running` is dropped.
    pub(super) fn of(layout: &Layout, running: &Arc<()>) -> Self {
        let guards = layout.layers.iter().filter(|(_, layer)| {
            matches!(layer, Layer::Opened { .. } | Layer::HiddenFolder | Layer::HiddenFile | Layer::Unreadable)
                || matches!(layer, Layer::Data { writable: false, .. })
        });
        let paths = guards.map(|(path, _)| (path.clone(), identity(path))).collect();
        Self { paths, running: Arc::downgrade(running) }
    }

    /// Whether each path still names what was mounted over, or the command has ended.
    pub(super) fn hold(&self) -> bool {
        self.paths.iter().all(|(path, first)| identity(path) == *first) || self.running.strong_count() == 0
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}

//! Learning from the kernel which paths have changed, so that the others need no look.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::{ffi::OsStr, fs::Metadata, mem::MaybeUninit, os::fd::OwnedFd, path::Path};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::fs::WorkspacePath;

/// The user's editor needs watches too, and they share one limit.
const MAX_FOLDERS: usize = 50_000;
/// The file systems on which every change is made by this kernel: ext4, XFS, Btrfs, F2FS, ZFS, bcachefs, tmpfs and
/// overlayfs. On a network's or a virtual machine's shared folder, a change from elsewhere brings no event.
const LOCAL: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e, 0x0102_1994, 0x794c_7630];

/// An inotify watch on each folder that was added.
pub(super) struct Watcher {
    events: OwnedFd,
    device: u64,
    folders: HashMap<i32, WorkspacePath>,
}

impl Watcher {
    /// `None` where events cannot be had or relied on.
    pub(super) fn new(root: &Path) -> Option<Self> {
        rustix::fs::statfs(root).ok().filter(|found| LOCAL.contains(&(found.f_type as u32)))?;
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { events, device: root.metadata().ok()?.dev(), folders: HashMap::new() })
    }

    /// Watches `folder`, which is at `place` on disk. After `false`, this watcher would miss changes.
    pub(super) fn add(&mut self, folder: &WorkspacePath, place: &Path, found: &Metadata) -> bool {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        // Writing through a memory map brings no event until the file is closed.
        let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        match inotify::add_watch(&self.events, place, names | contents | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW)
        {
            Ok(watch) => drop(self.folders.insert(watch, folder.clone())),
            // Its parent's watch tells when that changes.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            Err(_) => return false,
        }
        found.dev() == self.device && self.folders.len() <= MAX_FOLDERS
    }

    /// The paths that may have changed since the last call. `None` if the kernel has lost count.
    pub(super) fn changed(&mut self) -> Option<BTreeSet<WorkspacePath>> {
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        let mut paths = BTreeSet::new();
        loop {
            let event = match reader.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => return Some(paths),
                _ => return None,
            };
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                paths.insert(folder.child(OsStr::from_bytes(name.to_bytes())));
            }
        }
    }
}

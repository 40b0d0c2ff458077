//! The kits, on every backend that needs no sandbox.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

use keelwork_conformance::Checked;
use keelwork_conformance::workspace::{bash, file_system};
use keelwork_workspace::Workspace;
use keelwork_workspace::fs::{FileSystem, LocalFileSystem, MemoryFileSystem, WorkspacePath};
use keelwork_workspace::shell::{Bash, LocalBash};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::site::{Site, WITHHELD};

pub(crate) struct OnDisk(Site, Arc<dyn FileSystem>);

impl OnDisk {
    pub(crate) fn new<F: FileSystem>(wrap: impl FnOnce(LocalFileSystem) -> F) -> Self {
        let site = Site::new();
        let fs = Arc::new(wrap(LocalFileSystem::new(&site.root).unwrap()));
        Self(site, fs)
    }

    fn real(&self, path: &WorkspacePath) -> PathBuf {
        self.0.root.join(path.as_path())
    }
}

impl file_system::Subject for OnDisk {
    fn fs(&self) -> Arc<dyn FileSystem> {
        self.1.clone()
    }

    fn link(&self, path: &WorkspacePath, target: &Path) -> Checked {
        Ok(std::os::unix::fs::symlink(target, self.real(path))?)
    }

    fn swap(&self, a: &WorkspacePath, b: &WorkspacePath) -> Checked {
        Ok(renameat_with(CWD, self.real(a), CWD, self.real(b), RenameFlags::EXCHANGE)?)
    }

    fn pipe(&self, path: &WorkspacePath) -> Checked {
        self.0.host(&format!("mkfifo {path}"));
        Ok(())
    }

    fn replace_mode(&self, path: &WorkspacePath, mode: u32) -> Checked<u32> {
        let old = fs::metadata(self.real(path))?.permissions().mode() & 0o7777;
        fs::set_permissions(self.real(path), fs::Permissions::from_mode(mode))?;
        Ok(old)
    }
}

#[derive(Default)]
struct InMemory(Arc<MemoryFileSystem>);

impl file_system::Subject for InMemory {
    fn fs(&self) -> Arc<dyn FileSystem> {
        self.0.clone()
    }

    fn link(&self, path: &WorkspacePath, target: &Path) -> Checked {
        Ok(self.0.link(path, target)?)
    }
}

pub(crate) struct Shell(Site, Arc<dyn Bash>);

impl Shell {
    pub(crate) fn new<B: Bash>(make: impl FnOnce(&Workspace) -> B) -> Self {
        let site = Site::new();
        let bash = Arc::new(make(&site.workspace()));
        Self(site, bash)
    }
}

impl bash::Subject for Shell {
    fn bash(&self) -> Arc<dyn Bash> {
        self.1.clone()
    }

    fn root(&self) -> PathBuf {
        self.0.root.clone()
    }

    fn withheld(&self) -> String {
        WITHHELD.into()
    }
}

mod local_file_system {
    keelwork_conformance::file_system_tests!(super::OnDisk::new(|fs| fs));
}

mod memory_file_system {
    keelwork_conformance::file_system_tests!(super::InMemory::default(), without: [swaps, pipes, modes]);
}

mod local_bash {
    #[cfg(target_os = "linux")]
    keelwork_conformance::bash_tests!(super::Shell::new(super::LocalBash::new));
    #[cfg(not(target_os = "linux"))]
    keelwork_conformance::bash_tests!(super::Shell::new(super::LocalBash::new), without: [reaping]);
}

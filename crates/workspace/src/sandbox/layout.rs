//! What is mounted where in the sandbox. Anything that is not listed does not exist there.

use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, os::fd::OwnedFd, sync::Arc};

use keelwork_core::{Cancellation, Result};

use super::placeholder::Placeholders;
use super::{guards, toolchains, unavailable};
use crate::files::{Files, policy::real, policy::route};
use crate::fs::{FileSystem, LocalFileSystem};
use crate::{WorkspaceOptions, host::Environment};

pub(super) enum Layer {
    /// A path of the host that no command can redirect.
    Host {
        source: PathBuf,
        writable: bool,
    },
    /// A part of the workspace. It goes by handle, since a command that is running could turn its path into a link.
    Opened {
        handle: OwnedFd,
        writable: bool,
    },
    Link(PathBuf),
    /// Empty, writable and thrown away.
    Scratch,
    HiddenFolder,
    HiddenFile,
    /// Hides a file from a program that would stop if it could not read it.
    EmptyFile,
    Processes,
    Devices,
}

pub(super) struct Layout {
    /// By path, so that a folder is mounted before anything in it.
    pub(super) layers: BTreeMap<PathBuf, Layer>,
    pub(super) root: PathBuf,
    /// What `HOME` is inside.
    pub(super) home: PathBuf,
    fs: Arc<LocalFileSystem>,
    /// The real paths of the writable mounts.
    writable: Vec<PathBuf>,
}

impl Layout {
    /// All but the workspace. It creates nothing.
    pub(super) fn outside(options: &WorkspaceOptions, host: &Environment) -> Result<Self> {
        let fs = Arc::new(LocalFileSystem::new(&options.root)?);
        let root = fs.root().to_owned();
        // System accounts have homes such as `/`, `/bin` and `/nonexistent`, which hold nothing of theirs.
        let own = |home: &PathBuf| home.is_dir() && home.parent().is_some() && !toolchains::is_system(&real(home));
        let home = host.user_home().filter(own).unwrap_or_else(|| "/tmp/home".into());
        if real(&home) == root || root.parent().is_none() {
            let cause = format_args!("the workspace `{}` is the home folder or the whole disk", root.display());
            return Err(unavailable(cause, "Choose a project's folder as the workspace"));
        }
        let scratch = ["/tmp".into(), "/dev/shm".into(), home.clone()].map(|path| (path, Layer::Scratch));
        let layers = [("/proc".into(), Layer::Processes), ("/dev".into(), Layer::Devices)].into_iter().chain(scratch);
        let mounts = options.sandbox.mounts.iter().map(|mount| (host.expand(&mount.path), mount.writable));
        let writable = mounts.clone().filter(|(_, writable)| *writable).map(|(path, _)| real(&path)).collect();
        let mut layout = Self { layers: layers.collect(), root, home, fs, writable };

        let hidden: Vec<_> = host.hidden(options, &layout.root).iter().map(|path| real(path)).collect();
        for path in toolchains::system(options.sandbox.network) {
            layout.add_system(path);
        }
        let wanted = toolchains::of(host, &layout.home).into_iter().chain(toolchains::shared_git_folder(&layout.root));
        for path in wanted {
            let Ok(source) = path.canonicalize() else { continue };
            let private = hidden.iter().any(|h| source.starts_with(h)) || real(&layout.home).starts_with(&source);
            if !private && !layout.is_changeable(&path) && !layout.shows(&path) {
                layout.layers.insert(path, Layer::Host { source, writable: false });
            }
        }
        for (path, writable) in mounts {
            layout.add_mount(path, writable)?;
        }
        layout.blank(&toolchains::credentials(host, &layout.home));
        layout.hide(&hidden);
        Ok(layout)
    }

    /// Adds the workspace, with its protected parts read-only and its hidden parts covered.
    pub(super) fn add_workspace(
        &mut self,
        options: &WorkspaceOptions,
        host: &Environment,
        stop: &Cancellation,
    ) -> Result<Placeholders> {
        let mut options = options.clone();
        options.hide.extend(Some(real(&self.home)).filter(|home| home.starts_with(&self.root) && home.exists()));
        let files = Files::new(self.fs.clone(), host.policy(&options, &self.root)?);
        let (layers, placeholders) = guards::layers(&self.fs, &files, options.sandbox.writable_git, stop)?;
        for (path, layer) in layers {
            let path: PathBuf = self.root.components().chain(path.as_path().components()).collect();
            // A home in the workspace is covered already, by its scratch folder.
            if path != self.home {
                self.layers.insert(path, layer);
            }
        }
        let spelt = &options.root;
        if !spelt.starts_with(&self.root) && !spelt.iter().any(|name| name == "..") && !self.shows(spelt) {
            self.layers.entry(spelt.clone()).or_insert(Layer::Link(self.root.clone()));
        }
        Ok(placeholders)
    }

    /// Whether a command could change what `path` leads to.
    pub(super) fn is_changeable(&self, path: &Path) -> bool {
        let open = |step: PathBuf| self.writable.iter().chain([&self.root]).any(|folder| step.starts_with(folder));
        route(path).into_iter().any(open)
    }

    /// Whether a mount of the host's already has `path` in it.
    fn shows(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|folder| self.layers.get(folder));
        matches!(nearest, Some(Layer::Host { .. } | Layer::Link(_)))
    }

    fn add_system(&mut self, path: PathBuf) {
        let Ok(source) = path.canonicalize() else { return };
        if path != source && toolchains::is_system(&path) && source.starts_with("/usr") {
            self.layers.insert(path, Layer::Link(source));
        } else if !self.is_changeable(&path) {
            self.layers.insert(path, Layer::Host { source, writable: false });
        }
    }

    fn add_mount(&mut self, path: PathBuf, writable: bool) -> Result<()> {
        let refuse = |cause: &str| {
            unavailable(format_args!("the mount `{}` {cause}", path.display()), "Correct `workspace.sandbox.mounts`")
        };
        let source = path.canonicalize().map_err(|cause| refuse(&format!("cannot be used: {cause}")))?;
        if !path.is_absolute() || path.iter().any(|name| name == "..") || source.parent().is_none() {
            return Err(refuse("must be an absolute path below `/`, with no `..`"));
        }
        let exposed = |step: &PathBuf| step.parent().is_some_and(|folder| self.is_changeable(folder));
        if source == self.root || route(&path).iter().any(exposed) {
            return Err(refuse("is in the workspace or in a writable mount, where a command could redirect it"));
        }
        if writable && self.root.starts_with(&source) {
            return Err(refuse("is writable and holds the workspace, which would undo its protection"));
        }
        self.layers.insert(path, Layer::Host { source, writable });
        Ok(())
    }

    /// Empties each of `files` wherever a mounted folder would show it. A host that mounts the file means to show it.
    fn blank(&mut self, files: &[PathBuf]) {
        let mut covers = Vec::new();
        for file in files.iter().map(|file| real(file)).filter(|file| file.is_file()) {
            for (path, layer) in &self.layers {
                let Layer::Host { source, .. } = layer else { continue };
                covers.extend(file.strip_prefix(source).map(|rest| path.iter().chain(rest).collect::<PathBuf>()));
            }
        }
        for place in covers.into_iter().filter(|place| !place.starts_with(&self.root)) {
            self.layers.entry(place).or_insert(Layer::EmptyFile);
        }
    }

    /// Covers each of the real paths `hidden`, and the home, wherever a mount of the host's would show it.
    fn hide(&mut self, hidden: &[PathBuf]) {
        let (home, mut covers) = (real(&self.home), Vec::new());
        for (path, layer) in &self.layers {
            let Layer::Host { source, .. } = layer else { continue };
            // A host that mounts the home itself means to show it.
            for secret in hidden.iter().chain(Some(&home).filter(|home| *home != source)) {
                let (Ok(rest), Ok(found)) = (secret.strip_prefix(source), secret.metadata()) else { continue };
                let place: PathBuf = path.components().chain(rest.components()).collect();
                if place != self.home && !place.starts_with(&self.root) {
                    covers.push((place, if found.is_dir() { Layer::HiddenFolder } else { Layer::HiddenFile }));
                }
            }
        }
        self.layers.extend(covers);
    }
}

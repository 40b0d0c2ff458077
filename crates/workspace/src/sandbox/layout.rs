//! What is mounted where in the sandbox. Anything that is not listed does not exist there.

use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, ffi::OsString, os::fd::OwnedFd, sync::Arc};

use keelwork_core::Result;

use super::{enclosing, toolchains, unavailable};
use crate::files::paths::{real, route};
use crate::fs::{FileSystem, LocalFileSystem};
use crate::{WorkspaceOptions, host::Environment};

/// What a hidden file holds. It is a comment to most programs that read credentials, so they still start.
pub(super) const NOTICE: &str = "# This file is hidden from the agent, as private or as credentials.\n";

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
    /// Shows the [`NOTICE`].
    HiddenFile,
    /// A hidden file that no program can take for a real one.
    Unreadable,
    /// A file of the sandbox's own. What is written to it is thrown away.
    Data {
        content: Vec<u8>,
        writable: bool,
    },
    Processes,
    Devices,
}

impl Layer {
    pub(super) fn read_only(text: &str) -> Self {
        Self::Data { content: text.into(), writable: false }
    }

    /// Whether it keeps something of the host's from being read.
    pub(super) fn is_cover(&self) -> bool {
        matches!(self, Self::HiddenFolder | Self::HiddenFile | Self::Unreadable | Self::Data { writable: false, .. })
    }
}

pub(super) struct Layout {
    /// By path, so that a folder is mounted before anything in it.
    pub(super) layers: BTreeMap<PathBuf, Layer>,
    pub(super) root: PathBuf,
    /// What `HOME` is inside.
    pub(super) home: PathBuf,
    /// The top of the repository around the workspace, if that is shown.
    pub(super) enclosing: Option<PathBuf>,
    /// What programs must be told in order to work with these layers.
    pub(super) variables: BTreeMap<OsString, OsString>,
    /// What the model should know about them.
    pub(super) notes: Vec<String>,
    /// The real paths of the host's mounts.
    pub(super) mounts: Vec<PathBuf>,
    pub(super) fs: Arc<LocalFileSystem>,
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
        let mut layout = Self {
            layers: layers.collect(),
            root,
            home,
            enclosing: None,
            variables: BTreeMap::new(),
            notes: Vec::new(),
            mounts: mounts.clone().map(|(path, _)| real(&path)).collect(),
            fs,
            writable,
        };

        let hidden: Vec<_> = host.hidden(options, &layout.root).iter().map(|path| real(path)).collect();
        for path in toolchains::system(options.sandbox.network) {
            layout.add_system(path);
        }
        let is_private =
            |top: &PathBuf| hidden.iter().any(|hidden| top.starts_with(hidden)) || layout.layers.contains_key(top);
        let top =
            options.sandbox.enclosing_repository.then(|| enclosing::repository(&layout.root, &real(&layout.home)));
        layout.enclosing = top.flatten().filter(|top| !is_private(top));
        if let Some(top) = &layout.enclosing {
            layout.layers.insert(top.clone(), Layer::Host { source: top.clone(), writable: false });
        }
        let git_folder = enclosing::git_folder(layout.enclosing.as_ref().unwrap_or(&layout.root));
        let wanted = toolchains::of(host, &layout.home).into_iter().chain(git_folder);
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

    /// Shows `folder` as `/tmp`.
    pub(super) fn keep_tmp(&mut self, folder: PathBuf) {
        let tmp = Path::new("/tmp");
        // The way to a mount must not lie in a folder that outlasts the command, where it could be swapped for a link.
        let first_steps = self.layers.keys().filter_map(|place| place.strip_prefix(tmp).ok()?.iter().next());
        for step in first_steps.map(|name| tmp.join(name)).collect::<Vec<_>>() {
            self.layers.entry(step).or_insert(Layer::Scratch);
        }
        if let Some(layer @ Layer::Scratch) = self.layers.get_mut(tmp) {
            *layer = Layer::Host { source: folder, writable: true };
        }
    }

    /// The folders of the host that commands can write to.
    pub(super) fn writable_folders(&self) -> impl Iterator<Item = PathBuf> {
        let sources = self.layers.values().filter_map(|layer| match layer {
            Layer::Host { source, writable: true } => Some(source.clone()),
            _ => None,
        });
        sources.chain([self.root.clone()])
    }

    /// Whether commands see the host's real `folder` under its own path.
    pub(super) fn has_folder(&self, folder: &Path) -> bool {
        let nearest = folder.ancestors().find_map(|above| self.layers.get(above));
        matches!(nearest, Some(Layer::Host { .. } | Layer::Opened { .. })) && folder.is_dir()
    }

    /// Whether a command could change what `path` leads to.
    pub(super) fn is_changeable(&self, path: &Path) -> bool {
        let open = |step: PathBuf| self.writable.iter().chain([&self.root]).any(|folder| step.starts_with(folder));
        route(path).into_iter().any(open)
    }

    /// Whether a mount of the host's already has `path` in it.
    pub(super) fn shows(&self, path: &Path) -> bool {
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
            self.layers.entry(place).or_insert(Layer::read_only(""));
        }
    }

    /// Covers each of the real paths `hidden`, and the home, wherever a mount of the host's would show it.
    pub(super) fn hide(&mut self, hidden: &[PathBuf]) {
        let home = real(&self.home);
        let mut covers = Vec::new();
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

//! Adding the workspace to a layout, with the repository around it and the history of both.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork_core::{Cancellation, Digest, Result};

use super::arrivals::{self, Arrivals, SearchedTree};
use super::guards::{self, MountSources};
use super::history::{self, History, NOTICES, Verdict};
use super::layout::{Layer, Layout};
use super::placeholder::PlaceholderKind;
use super::search::{Found, Listed, search};
use super::{enclosing, unavailable};
use crate::files::credentials::{self, Suspicion};
use crate::files::{Files, repository::GitFolders};
use crate::files::{paths::real, policy::GIT, policy::Policy};
use crate::fs::{FileSystem, Kind, LocalFileSystem, WorkspacePath, read_whole};
use crate::shell::{Command, environment};
use crate::snapshot::store::Stamp;
use crate::{WorkspaceOptions, exposed::ExposedSecrets, host::Environment, storage::Storage};

/// The most mounts for hidden files, and again for hidden loose objects. Bubblewrap takes 9,000 arguments.
const MAX_COVERS: usize = 1000;
/// The same, in one folder of skills.
const MAX_SKILL_COVERS: usize = 100;
const MAX_LOCKFILE_BYTES: usize = 16 << 20;
/// Where Cargo builds when its workspace's own `target` is read-only.
const CARGO_TARGET: &str = "/var/cache/cargo-target";

/// A tree that commands see, searched.
struct Tree {
    fs: Arc<LocalFileSystem>,
    files: Files,
    found: Found,
    except: Option<WorkspacePath>,
    listed: Listed,
    indexes: Vec<(PathBuf, Option<Stamp>)>,
}

impl Tree {
    fn new(
        fs: Arc<LocalFileSystem>,
        options: &WorkspaceOptions,
        host: &Environment,
        except: Option<WorkspacePath>,
        stop: &Cancellation,
    ) -> Result<Self> {
        let files = Files::new(fs.clone(), Policy::new(options, host, fs.root())?);
        let mut listed = Listed::new();
        let found = search(&files, except.as_ref(), &mut listed, stop)?;
        let repositories = found.working_trees.iter().filter_map(|top| GitFolders::of(&fs.root().join(top.as_path())));
        let indexes = repositories.map(|folders| folders.own.join("index"));
        let indexes = indexes.map(|index| (index.clone(), arrivals::stamp_of(&index))).collect();
        Ok(Self { fs, files, found, except, listed, indexes })
    }

    fn place(&self, path: &WorkspacePath) -> PathBuf {
        self.fs.root().components().chain(path.as_path().components()).collect()
    }

    /// Whether a file at the absolute `place` is or would be hidden. `None` if that is not in this tree.
    fn judge(&self, place: &Path) -> Option<Verdict> {
        let path = WorkspacePath::new(place.strip_prefix(self.fs.root()).ok()?).ok()?;
        let in_hidden_folder = path.folders().iter().any(|folder| self.files.hides(folder, Kind::Folder));
        if in_hidden_folder || self.files.hides(&path, Kind::File) {
            return Some(Verdict::Hidden);
        }
        let (folder, name) = path.split()?;
        Some(match self.files.policy.credentials.suspicion(folder.as_path(), name, false) {
            Suspicion::IfItHas(words) if !self.files.policy.show.covers(&path, false) => Verdict::HiddenIfItHas(words),
            Suspicion::IfItHas(_) | Suspicion::None | Suspicion::Certain | Suspicion::GitConfig => Verdict::Visible,
        })
    }
}

impl Layout {
    /// Adds the workspace, with its protected parts read-only and its hidden parts covered.
    pub(super) fn add_workspace(
        &mut self,
        options: &WorkspaceOptions,
        host: &Environment,
        command: &Command,
    ) -> Result<(MountSources, Arrivals)> {
        let stop = &command.cancellation;
        let mut options = options.clone();
        options.hide.extend(Some(real(&self.home)).filter(|home| home.starts_with(&self.root) && home.exists()));
        let mut inner = Tree::new(self.fs.clone(), &options, host, None, stop)?;
        self.refuse_patterns_in_mounts(&inner.files.policy)?;
        let outer = self.enclosing.as_ref().map(|top| {
            let workspace = WorkspacePath::new(self.root.strip_prefix(top).unwrap_or(top))?;
            Tree::new(Arc::new(LocalFileSystem::new(top)?), &options, host, Some(workspace), stop)
        });
        let outer = outer.transpose()?;

        let mut behind_links = inner.found.behind_links.clone();
        behind_links.extend(outer.iter().flat_map(|outer| outer.found.behind_links.clone()));
        behind_links.retain(|target| !self.root.starts_with(target));
        self.hide(&behind_links);
        let inside =
            behind_links.iter().filter_map(|target| WorkspacePath::new(target.strip_prefix(&self.root).ok()?).ok());
        inner.found.hidden.extend(inside.map(|path| (path, Kind::File)));
        if inner.found.hidden.len() + outer.as_ref().map_or(0, |outer| outer.found.hidden.len()) > MAX_COVERS {
            let cause = format_args!("over {MAX_COVERS} separate files and folders are hidden");
            return Err(unavailable(cause, "Hide their parent folders instead"));
        }

        let is_mountable = |path: &&WorkspacePath| matches!(self.fs.kind(path), Ok(Some(Kind::File | Kind::Folder)));
        inner.found.read_only.extend(command.read_only.iter().filter(is_mountable).cloned());
        let (layers, mut held) = guards::layers(&self.fs, &inner.files, &inner.found, options.sandbox.writable_git)?;
        // A home in the workspace is covered already, by its scratch folder.
        let layers = layers.into_iter().map(|(path, layer)| (inner.place(&path), layer));
        self.layers.extend(layers.filter(|(place, _)| *place != self.home));
        if let Some(outer) = &outer {
            self.cover_hidden(outer);
            self.let_cargo_build(outer, &Storage::new(host.keelwork_home(&options)), &mut held);
        }
        for folder in &options.sandbox.skill_folders {
            self.show_skills(folder, &options, host, stop);
        }
        let trees: Vec<_> = [Some(&inner), outer.as_ref()].into_iter().flatten().collect();
        self.cover_histories(&trees, &options, host, &mut held);

        let spelt = &options.root;
        if !spelt.starts_with(&self.root) && !spelt.iter().any(|name| name == "..") && !self.shows(spelt) {
            self.layers.entry(spelt.clone()).or_insert(Layer::Link(self.root.clone()));
        }
        let covers = self.layers.iter().filter(|(_, layer)| layer.is_cover()).map(|(place, _)| place.clone());
        let covered = covers.chain(Some(self.home.clone()).filter(|home| home.starts_with(&self.root))).collect();
        // The repository around the workspace stages the workspace's files too.
        inner.indexes.extend(outer.iter().flat_map(|outer| outer.indexes.clone()));
        let searched = |Tree { files, except, listed, indexes, .. }| SearchedTree { files, except, listed, indexes };
        let exposed = ExposedSecrets::new(Storage::new(host.keelwork_home(&options)), &self.root);
        Ok((held, Arrivals::new([inner].into_iter().chain(outer).map(searched).collect(), covered, command, exposed)))
    }

    /// Shows a real `folder` of skills read-only, less what would be hidden in a workspace and less its Git history.
    ///
    /// A folder that cannot be shown safely is left out, so that it costs only its own scripts.
    fn show_skills(&mut self, folder: &Path, options: &WorkspaceOptions, host: &Environment, stop: &Cancellation) {
        let is_vacant = matches!(folder.ancestors().find_map(|it| self.layers.get(it)), None | Some(Layer::Scratch));
        let holds_more = self.root.starts_with(folder) || real(&self.home).starts_with(folder);
        let homes = host.homes(options);
        let hidden = host.paths(&options.hide, &self.root);
        let is_hidden = hidden.iter().any(|path| !homes.contains(path) && folder.starts_with(real(path)));
        if !is_vacant || holds_more || is_hidden || self.is_changeable(folder) {
            return;
        }
        let tree = LocalFileSystem::new(folder).and_then(|fs| Tree::new(Arc::new(fs), options, host, None, stop));
        let Some(mut tree) = tree.ok().filter(|tree| tree.found.hidden.len() <= MAX_SKILL_COVERS) else { return };
        let histories = tree.found.working_trees.iter().map(|top| top.child(GIT));
        let histories: Vec<_> = histories.filter(|git| tree.fs.kind(git) == Ok(Some(Kind::Folder))).collect();
        let is_history = |path: &WorkspacePath| histories.iter().any(|git| path.as_path().starts_with(git.as_path()));
        tree.found.git_configs.retain(|path, _| !is_history(path));
        tree.found.hidden.retain(|(path, _)| !is_history(path));
        tree.found.hidden.extend(histories.into_iter().map(|git| (git, Kind::Folder)));
        self.layers.insert(folder.to_owned(), Layer::Host { source: folder.to_owned(), writable: false });
        self.cover_hidden(&tree);
        let private = host.hidden(options, &self.root).into_iter().map(|path| real(&path));
        let private: Vec<_> = private.chain(tree.found.behind_links).filter(|path| path.starts_with(folder)).collect();
        self.hide(&private);
    }

    /// Mounts are not searched for what a pattern matches, and a guard must not fail open.
    fn refuse_patterns_in_mounts(&self, policy: &Policy) -> Result<()> {
        for (folder, _) in &policy.hide.absolute {
            if let Some(mount) = self.mounts.iter().find(|mount| mount.starts_with(folder) || folder.starts_with(mount))
            {
                let cause = format_args!("a pattern under `hide` reaches into the mount `{}`", mount.display());
                return Err(unavailable(cause, "Name each path to hide there, with no wildcard"));
            }
        }
        Ok(())
    }

    fn cover_hidden(&mut self, outer: &Tree) {
        for (path, kind) in &outer.found.hidden {
            let layer = if *kind == Kind::Folder { Layer::HiddenFolder } else { Layer::HiddenFile };
            self.layers.entry(outer.place(path)).or_insert(layer);
        }
        for (path, text) in &outer.found.git_configs {
            self.layers.entry(outer.place(path)).or_insert(Layer::read_only(text));
        }
    }

    /// Cargo writes its builds and its lockfile at the root of its workspace, which is read-only here. So it gets a
    /// build folder of its own, and a copy of the lockfile that lasts for the command.
    fn let_cargo_build(&mut self, outer: &Tree, storage: &Storage, held: &mut MountSources) {
        let Some(folder) = enclosing::cargo_workspace(&self.root, outer.fs.root()) else { return };
        let lockfile = folder
            .strip_prefix(outer.fs.root())
            .map(|folder| WorkspacePath::default().child(folder).child("Cargo.lock"));
        if let Ok(lockfile) = lockfile
            && held.placeholders.ensure(&outer.fs, &lockfile, PlaceholderKind::File("")) == Ok(Some(Kind::File))
            && let Ok(content) = read_whole(&*outer.fs, &lockfile, MAX_LOCKFILE_BYTES)
        {
            self.layers.entry(outer.place(&lockfile)).or_insert(Layer::Data { content, writable: true });
        }
        let target = storage.cache("cargo", &self.root).map(|cache| cache.join("target"));
        let layer = match target.and_then(|target| std::fs::create_dir_all(&target).map(|()| target)) {
            Ok(source) => Layer::Host { source, writable: true },
            Err(_) => Layer::Scratch,
        };
        self.layers.insert(CARGO_TARGET.into(), layer);
        self.variables.insert("CARGO_TARGET_DIR".into(), CARGO_TARGET.into());
    }

    /// Covers what Git's own folders hold of hidden files and of credentials. `trees` starts with the innermost.
    fn cover_histories(
        &mut self,
        trees: &[&Tree],
        options: &WorkspaceOptions,
        host: &Environment,
        held: &mut MountSources,
    ) {
        let storage = Storage::new(host.keelwork_home(options));
        let git = environment::program("git", environment::search_path(host), |program| !self.is_changeable(program));
        let hidden_files = trees.iter().flat_map(|tree| &tree.found.hidden).filter(|(_, kind)| *kind != Kind::Special);
        let mut hidden_files: Vec<_> = hidden_files.map(|(path, _)| path).collect();
        hidden_files.sort();
        let rules =
            (env!("CARGO_PKG_VERSION"), host.hidden(options, &self.root), &options.hide, &options.show, hidden_files);
        let rules = Digest::of(format!("{rules:?}").as_bytes());

        for top in trees.iter().flat_map(|tree| tree.found.working_trees.iter().map(|top| tree.place(top))) {
            let Some(folders) = GitFolders::of(&top).filter(|folders| self.has_folder(&folders.shared)) else {
                continue;
            };
            if trees.iter().all(|tree| !folders.shared.starts_with(tree.fs.root())) {
                self.clean_git_config(folders.shared.join("config"));
            }
            let objects = folders.shared.join("objects");
            // Another worktree of the same repository may have covered them already.
            let is_open = self.has_folder(&objects) && !self.layers.contains_key(&objects.join("pack"));
            let Some(git) = git.as_ref().filter(|_| is_open) else { continue };
            let judge =
                |path: &Path| trees.iter().find_map(|tree| tree.judge(&top.join(path))).unwrap_or(Verdict::Visible);
            let history = History { git, folders: &folders, judge: &judge, rules };
            let cache = storage.cache("history", &top).or_else(|_| held.temporary_folder());
            let examined = cache.and_then(|cache| history.examine(&cache));
            if let Err(cause) = examined.and_then(|findings| self.cover_objects(&top, &objects, &findings, options)) {
                let top = top.display();
                self.notes.push(format!(
                    "The history of `{top}` is hidden, since private files in it cannot be left out: {cause}."
                ));
                self.layers.retain(|place, _| !place.starts_with(&objects));
                self.layers.insert(objects, Layer::HiddenFolder);
            }
        }
    }

    fn clean_git_config(&mut self, config: PathBuf) {
        let text = Some(&config).filter(|config| config.is_file()).and_then(|config| std::fs::read(config).ok());
        let text = crate::text::lenient(&text.unwrap_or_default());
        let clean = credentials::without_git_credentials(&text);
        if clean != text {
            self.layers.insert(config, Layer::read_only(&clean));
        }
    }

    fn cover_objects(
        &mut self,
        top: &Path,
        objects: &Path,
        findings: &history::Findings,
        options: &WorkspaceOptions,
    ) -> std::io::Result<()> {
        if options.sandbox.writable_git {
            // Otherwise `git commit -a` would commit the notice in place of the file's content.
            for place in findings.tracked.iter().map(|path| top.join(path)).filter(|_| top == self.root) {
                if let Some(layer @ Layer::HiddenFile) = self.layers.get_mut(&place) {
                    *layer = Layer::Unreadable;
                }
            }
        }
        let Some(view) = &findings.view else { return Ok(()) };
        let packs = objects.join("pack");
        let loose: Vec<_> =
            findings.hidden.iter().map(|id| history::loose(id)).filter(|it| objects.join(it).exists()).collect();
        if loose.len() > MAX_COVERS {
            return Err(std::io::Error::other(
                "too many private files are stored as loose objects; run `git gc` to pack them",
            ));
        }
        if real(&packs) != packs || !packs.is_dir() {
            return Err(std::io::Error::other("its `objects/pack` is missing or is a link"));
        }
        for object in loose {
            self.layers.insert(
                objects.join(&object),
                Layer::Host { source: view.join(NOTICES).join(object), writable: false },
            );
        }
        let alternates = self.variables.entry("GIT_ALTERNATE_OBJECT_DIRECTORIES".into()).or_default();
        alternates.extend([if alternates.is_empty() { "" } else { ":" }.as_ref(), packs.join(NOTICES).as_os_str()]);
        self.layers.insert(packs, Layer::Host { source: view.clone(), writable: false });
        Ok(())
    }
}

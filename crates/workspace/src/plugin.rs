//! The plugin, which is also the recipe for using the tools with no graph.

use std::{ffi::OsString, fmt, path::PathBuf, sync::Arc};

use keelwork_core::hook::{HookError, Removal};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Error, Result, Secret, SecretSource, async_trait, log::Header, tool::Tool};

use crate::exposed::ExposedSecrets;
use crate::files::{Files, paths::real, policy::Policy};
use crate::fs::{FileSystem, LocalFileSystem};
use crate::shell::{Bash, LocalBash, SandboxedBash};
use crate::skills::SkillFolder;
use crate::snapshot::{Capacity, Snapshots};
use crate::{Mount, WorkspaceOptions, blocking, host::Environment};
use crate::{storage::Storage, undo::command::Recorder};

/// The plugin `workspace`: file tools and a sandboxed shell for one folder.
///
/// It contributes the tools. If the graph has a [`FileSystem`] or a [`Bash`], the tools use that one and not the local
/// one. Activation creates nothing and starts no process.
///
/// # Destructive commands
///
/// A command line is split into commands and words as Bash would split it. These need approval:
///
/// | Kind | Examples |
/// | --- | --- |
/// | Recursive delete | `rm -r`, `find -delete`, `rsync --delete`, `git clean -f` |
/// | Disk wipe | `mkfs`, `wipefs`, `shred`, `dd of=/dev/sda`, `> /dev/sda` |
/// | Force push, and discarded work | `git push --force`, `+ref`, `:ref`, `--delete`, `--mirror`; `git reset --hard` |
/// | Dropping database objects | `DROP` or `TRUNCATE` given to a database client, `dropdb`, `FLUSHALL` |
///
/// They are found in pipelines, substitutions, here-documents and `stdin`, and behind `sudo`, `xargs`, `sh -c`, `eval`
/// and the like. A mere mention, as in `echo rm -rf`, is not one. A command line that nests too deeply to check needs
/// approval too.
///
/// # Secrets
///
/// The journal's copy of a file that holds a known secret has holes where the secrets were, which undo fills from the
/// file itself. Output is redacted before it is cut, so no cut leaves part of a secret of up to 8 KiB.
///
/// # Paths
///
/// A path is relative to the root, or absolute and inside it. An empty path is the root. `null`, 0 and negative numbers
/// mean that an optional argument is left out. A line in square brackets is the tool's own, and says when a result is
/// cut.
///
/// # Reading and searching
///
/// `read` returns plain text from line `offset`, which counts from 1, and streams the file. It decodes UTF-8 and
/// UTF-16, and recognises legacy encodings such as Shift_JIS and Windows-1251, with a note. Images, PDFs and
/// recordings come back whole, and other binary files are named as such. A line over 50 KiB is cut.
///
/// `ls`, `find` and `grep` are sorted by path and stop at 50 KiB. They include dot files, leave out `.git`, and do not
/// follow the links that they meet. They heed `.gitignore`, `.ignore` and `.git/info/exclude`, in the workspace and
/// above it up to the top of its repository, and say what they left out. A path that is named is searched even if it is
/// ignored. When a named folder, a folder above it or all that it holds (`*`, `build/**`) is ignored, the rules that
/// led there are set aside; ignore files further down still hold.
///
/// A glob with no slash matches a name at any depth (`*.rs`), one with a slash matches a path (`src/**/*.rs`), and a
/// leading `!` inverts it. If a plain word is no file's name, `find` looks for names that contain it.
///
/// `grep` takes ripgrep's regex syntax, within one line, and prints `path:line:text`. It shows 500 bytes of a long line
/// and up to 20 lines of context. It passes over binary files, and counts a file with a line over 16 MiB as unreadable.
///
/// # Writing and editing
///
/// Both replace the file atomically and keep its permissions, but not its extended attributes or other hard links. They
/// refuse a file that is read-only, over 16 MiB, or changed by something else during the call. A kill in mid-write can
/// leave a `.keelwork-*.tmp` file beside it.
///
/// `write` stores a new file as UTF-8, exactly as given. A file that it replaces keeps its byte order mark, its
/// encoding, and CRLF or CR if most of its lines end so. It refuses a file that something other than the session's own
/// calls has changed since the model read it, or while the call waited for approval.
///
/// `edit` takes up to 100 edits. Each `old` is matched against the original and must occur once. Edits may not overlap,
/// and either all apply or none does. Every byte outside a match is kept, as is the file's encoding. LF in `old`
/// matches CRLF, and `new` takes the file's line ending.
///
/// If `old` is not there exactly, a unique match that differs only in quotes, indentation, trailing white space or the
/// length of a run of spaces is accepted, and `new` is indented to fit the file. An `old` that starts indented must
/// then match from the start of a line. Otherwise the error shows the closest lines.
///
/// # The shell
///
/// A command that ran has the status `ok` however it ended. The text ends with its exit status unless that is 0, and
/// `CommandReport::of(&result)` gives the ending to the host. The status `error` means that nothing ran.
///
/// Output arrives live as `tool.progress`, in whole lines and at most 128 KiB a second; what is over that is left out
/// of the progress only.
///
/// # The tools
///
/// | Tool | Arguments | Grant | One result holds |
/// | --- | --- | --- | --- |
/// | `read` | `path`, `offset?`, `limit?` | | 2,000 lines or 50 KiB, and the next offset |
/// | `ls` | `path?` | | 500 entries |
/// | `find` | `pattern`, `path?` | | 1,000 files |
/// | `grep` | `pattern`, `path?`, `glob?`, `ignore_case?`, `literal?`, `context?` | | 100 matches |
/// | `write` | `path`, `content` | `fs.write` | A summary; the host gets a `FileDiff` |
/// | `edit` | `path`, `edits: [{old, new}]` | `fs.write` | The same |
/// | `bash` | `command`, `timeout_seconds?`, `stdin?` | `shell.exec` | The first 16 KiB and the last 32 KiB; the host gets a `CommandReport` |
///
/// A command that names a file of up to 256 KiB, as `cat` does, counts as reading it. A legacy encoding is a guess,
/// which can be wrong for a few words. `write` and `edit` refuse a change that removes or alters a known secret, since
/// a model that wrote the redacted form back would destroy it. If a file with an unknown secret is edited, its old
/// content is in the journal.
///
/// # Hidden files
///
/// Well-known credentials are hidden by default, at any depth but inside `node_modules` and `site-packages`:
///
/// | Hidden | Examples |
/// | --- | --- |
/// | Environment files, but not examples such as `.env.example` | `.env`, `.env.local`, `prod.env`, `.dev.vars` |
/// | Folders of keys and sign-ins | `.ssh`, `.aws`, `.azure`, `.gnupg`, `.kube`, `.config/gcloud`, `.config/gh` |
/// | Files of passwords and tokens | `.netrc`, `.git-credentials`, `.pgpass`, `.pypirc`, `.docker/config.json`, shell histories |
/// | Keys and state | `id_ed25519`, `master.key`, `*.p12`, `*.jks`, `*.kdbx`, `*.tfstate` |
/// | Files that hold a key or token, and only then | `*.pem`, `*.key`, `.npmrc`, `.envrc`, `credentials.json`, `secrets.yml`, `*.tfvars`, `.git/config` |
/// | Backups of any of these | `.env~`, `id_rsa.old`, `.aws.bak` |
///
/// `show` lifts only these, never an entry of `hide`. The Keelwork home is always hidden, even if it lies in the
/// workspace or does not exist yet. To hide a SQLite file, hide a folder that holds it. In a workspace that lies in a
/// folder of keys, such as `~/.ssh`, every file is hidden until `show` lists it. Commands see `.git/config` without its
/// credentials.
///
/// # Other backends
///
/// The file system and the shell are independent: with files in memory, the default shell still runs in `root` on disk,
/// and undo does not cover it. With no graph, use `Workspace::at(dir).file_system(fs).shell(bash).tools().await?`, and
/// have your gate redact `secrets()` and `exposed_secrets()`.
#[derive(Clone, Default)]
#[must_use]
pub struct Workspace {
    options: WorkspaceOptions,
    environment: Option<Environment>,
    fs: Option<Arc<dyn FileSystem>>,
    shell: Option<Arc<dyn Bash>>,
}

impl Workspace {
    /// The workspace in the folder `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self::with_options(WorkspaceOptions { root: root.into(), ..WorkspaceOptions::default() })
    }

    /// Starts from `options`.
    pub fn with_options(options: WorkspaceOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut WorkspaceOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Names the Keelwork home, which no tool may read or write. It need not exist.
    pub fn home(mut self, home: impl Into<PathBuf>) -> Self {
        self.options.home = Some(home.into());
        self
    }

    /// Keeps the tools from writing what `path`, which may be a gitignore pattern, matches.
    pub fn protect(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.protect.push(path.into());
        self
    }

    /// Keeps the tools from reading or writing what `path`, which may be a gitignore pattern, matches.
    pub fn hide(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.hide.push(path.into());
        self
    }

    /// Lets the tools use the well-known credential files that `path`, which may be a gitignore pattern, matches.
    pub fn show(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.show.push(path.into());
        self
    }

    /// Gives commands the environment variable `name`, which may end in `*`.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        self.options.pass_env.push(name.into());
        self
    }

    /// With `false`, commands run with all the rights of this process.
    pub fn sandbox(mut self, enabled: bool) -> Self {
        self.options.sandbox.enabled = enabled;
        self
    }

    /// Shares this machine's network with sandboxed commands, its loopback included.
    pub fn network(mut self, shared: bool) -> Self {
        self.options.sandbox.network = shared;
        self
    }

    /// Lets sandboxed commands write the workspace's own `.git`, but not its hooks or configuration.
    pub fn writable_git(mut self, writable: bool) -> Self {
        self.options.sandbox.writable_git = writable;
        self
    }

    /// Shows one more file or folder to sandboxed commands.
    pub fn mount(mut self, mount: Mount) -> Self {
        self.options.sandbox.mounts.push(mount);
        self
    }

    /// Sets the most memory that a sandboxed command may use. The default is 4,096 MiB.
    pub fn max_memory_mib(mut self, mib: u32) -> Self {
        self.options.sandbox.max_memory_mib = mib;
        self
    }

    /// Sets the most processes and threads that a sandboxed command may have. The default is 1,024.
    pub fn max_processes(mut self, count: u32) -> Self {
        self.options.sandbox.max_processes = count;
        self
    }

    /// Takes `HOME`, `PATH` and the rest from `variables` and not from this process. The allowlist still applies.
    pub fn environment<K, V>(mut self, variables: impl IntoIterator<Item = (K, V)>) -> Self
    where
        K: Into<OsString>,
        V: Into<OsString>,
    {
        self.environment = Some(Environment::new(variables.into_iter().map(|(k, v)| (k.into(), v.into()))));
        self
    }

    /// Gives the file tools `fs` in place of the local folder and of the graph's.
    pub fn file_system(mut self, fs: Arc<dyn FileSystem>) -> Self {
        self.fs = Some(fs);
        self
    }

    /// Gives the `bash` tool `shell` in place of this machine's and of the graph's.
    pub fn shell(mut self, shell: Arc<dyn Bash>) -> Self {
        self.shell = Some(shell);
        self
    }

    /// The tools, for use with no graph. Their grants and approvals are enforced by whatever gate runs them.
    ///
    /// # Errors
    ///
    /// `config.invalid` for faulty options, `workspace.unavailable` if the root cannot be opened, and `workspace.hidden`
    /// if it is the Keelwork home or a hidden path.
    pub async fn tools(&self) -> Result<Vec<Tool>> {
        let faults = self.options.faults();
        if !faults.is_empty() {
            return Err(Error::new("config.invalid", faults.join("\n")));
        }
        let shell = self.shell.clone().unwrap_or_else(|| match self.options.sandbox.enabled {
            true => Arc::new(SandboxedBash::new(self)),
            false => Arc::new(LocalBash::new(self)),
        });
        let fs = self.fs.clone();
        let (options, host) = self.resolved();
        blocking(move || {
            let fs = match fs {
                Some(fs) => fs,
                None => Arc::new(LocalFileSystem::new(&options.root)?),
            };
            let policy = Policy::new(&options, &host, fs.root())?;
            let files = Arc::new(Files::new(fs, policy));
            let root = files.fs.root();
            let storage = Storage::new(host.keelwork_home(&options));
            let snapshots = if cfg!(windows) {
                Err("commands are not recorded on Windows")
            } else if files.fs.on_disk().is_none() || real(&options.root) != root {
                Err("the file tools do not work on the shell's folder")
            } else if root.parent().is_none() || host.user_home().is_some_and(|home| real(&home) == root) {
                Err("the workspace is the home folder or the whole disk")
            } else {
                Ok(Snapshots::new(files.clone(), storage.clone(), Capacity::of(&options)))
            };
            let protects = options.sandbox.enabled && options.sandbox.protect_uncopied;
            Ok(crate::tools::all(&files, shell, Recorder::new(root.into(), snapshots, storage, protects)))
        })
        .await
    }

    /// The hook that deletes a removed session's `/tmp` and the old files that undo kept for it. The plugin contributes
    /// it, so it is needed only by an agent that removes sessions and does not have the plugin.
    pub fn cleanup(&self) -> Arc<dyn Removal> {
        let (options, host) = self.resolved();
        let storage = Storage::new(host.keelwork_home(&options));
        Arc::new(move |session: Header| {
            let storage = storage.clone();
            async move {
                tokio::task::spawn_blocking(move || storage.remove_session(session.incarnation)).await??;
                Ok::<_, HookError>(())
            }
        })
    }

    /// The secrets among the variables that `pass_env` gives to commands. As a plugin, it has them redacted.
    pub fn secrets(&self) -> Vec<Secret> {
        let (options, host) = self.resolved();
        host.secrets(&options.pass_env)
    }

    /// The secrets of the private files that were saved while a command ran, which may have copied them. As a plugin, it
    /// has them redacted.
    pub fn exposed_secrets(&self) -> Arc<dyn SecretSource> {
        let (options, host) = self.resolved();
        Arc::new(ExposedSecrets::new(Storage::new(host.keelwork_home(&options)), &options.root))
    }

    /// The options and the environment as they stand now.
    pub(crate) fn resolved(&self) -> (WorkspaceOptions, Environment) {
        let host = self.environment.clone().unwrap_or_else(|| Environment::new(std::env::vars_os()));
        (host.resolve_paths(self.options.clone()), host)
    }
}

#[async_trait]
impl Plugin for Workspace {
    type Options = WorkspaceOptions;

    fn manifest(&self) -> Manifest {
        let manifest = keelwork_core::manifest!("workspace").uses::<dyn FileSystem>().uses::<dyn Bash>();
        let manifest = manifest.collects::<SkillFolder>();
        manifest.contributes::<Tool>().contributes::<dyn Removal>().contributes::<dyn SecretSource>()
    }

    fn defaults(&self) -> WorkspaceOptions {
        self.options.clone()
    }

    fn check(&self, options: &WorkspaceOptions) -> Vec<String> {
        options.faults()
    }

    async fn activate(&self, mut options: WorkspaceOptions, wiring: &mut Wiring) -> Result<()> {
        options.sandbox.skill_folders =
            wiring.collect::<SkillFolder>()?.iter().map(|folder| folder.0.clone()).collect();
        let fs = self.fs.clone().or(wiring.optional()?);
        let shell = self.shell.clone().or(wiring.optional()?);
        let workspace = Self { options, fs, shell, ..self.clone() };
        wiring.contribute(workspace.cleanup())?;
        wiring.contribute(workspace.exposed_secrets())?;
        for secret in workspace.secrets() {
            wiring.contribute::<dyn SecretSource>(Arc::new(secret))?;
        }
        workspace.tools().await?.into_iter().try_for_each(|tool| wiring.contribute(Arc::new(tool)))
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("options", &self.options).finish_non_exhaustive()
    }
}

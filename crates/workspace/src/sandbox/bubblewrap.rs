//! Turning a layout into a run of `bwrap`.

use std::ffi::{OsStr, OsString};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{collections::BTreeMap, fs::File, path::Path, sync::Arc, sync::mpsc};

use keelwork_core::Result;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use tempfile::NamedTempFile;

use super::arrivals::{Arrivals, Exposure};
use super::disks::Disks;
use super::guarded::{GuardedPaths, LastCheck};
use super::layout::{Layer, Layout, NOTICE};
use super::limits::Counted;
use super::{SandboxedBash, guards, limits, seccomp, sockets, tmp::Tmp, unavailable};
use crate::shell::supervisor::{self, Program, passable};
use crate::shell::{Command, Exit, Output, environment};
use crate::{blocking, storage::Storage};

/// The most that is kept of what `bwrap` says when it fails.
const MAX_COMPLAINT_BYTES: usize = 2048;
/// The most replaced paths that a result names.
const MAX_NAMED: usize = 10;

/// The first thing to run inside. A limit fails to be set only if a lower one holds already. The NUL tells the host
/// that the sandbox stands, so every command is its own probe, and a failure to start is never taken for an exit
/// status.
const PRELUDE: &str =
    r#"ulimit -c 0; ulimit -d "$1"; ulimit -u "$2"; ulimit -f "$3"; printf '\0'; exec "$0" -c -- "$4" bash"#;

/// What a command holds until its processes are gone. Fields are dropped in order, so the removal of a placeholder is
/// not taken for a lost mount.
struct Resources {
    _last_check: LastCheck,
    _guards: guards::MountSources,
    _notice: Option<NamedTempFile>,
}

/// A command that is ready to start.
struct Prepared {
    job: Program,
    held: Resources,
    guarded: Arc<GuardedPaths>,
    arrivals: Arc<Mutex<Arrivals>>,
    disks: Disks,
    tmp: Option<Tmp>,
}

impl SandboxedBash {
    pub(super) async fn confine(&self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        let sandbox = self.clone();
        let copy = command.clone();
        let (teller, notes) = mpsc::channel();
        let Prepared { job, held, guarded, arrivals, disks, tmp } =
            match blocking(move || sandbox.prepare(copy, teller)).await {
                Err(_) if command.cancellation.is_cancelled() => return Ok(Exit::Cancelled),
                prepared => prepared?,
            };
        output.confirm(0);
        let printed = Mutex::new(Counted { output, bytes: 0 });
        let mut complaint = Some(Vec::new());
        let mut after_prelude = |mut bytes: &[u8]| {
            if let Some(said) = &mut complaint {
                let Some(end) = memchr::memchr(0, bytes) else {
                    return said.extend(bytes.iter().take(MAX_COMPLAINT_BYTES - said.len()));
                };
                complaint = None;
                bytes = &bytes[end + 1..];
            }
            // The check comes after the bytes were printed, so what passes it was printed under all the covers.
            if !bytes.is_empty() && !guarded.has_uncovered() {
                let mut printed = printed.lock();
                printed.bytes += bytes.len() as u64;
                printed.output.write(bytes);
            }
        };
        let watch = async |supervisor| {
            tokio::select! {
                exit = limits::watch(supervisor, &self.options.sandbox, disks, tmp) => exit,
                exit = limits::watch_files(guarded.clone(), arrivals.clone(), &printed) => exit,
            }
        };
        match (supervisor::run(job, held, &command, &mut after_prelude, watch).await?, complaint) {
            (Exit::Code(_), Some(said)) => Err(unavailable(
                format_args!("bubblewrap said {:?}", String::from_utf8_lossy(&said).trim()),
                "Install bubblewrap 0.12 or later and allow it user namespaces (on Ubuntu, in AppArmor; in a \
                 container, in its security options)",
            )),
            (exit, _) => {
                let exposure = blocking(move || Ok(arrivals.lock().exposure())).await;
                let exposure = exposure.unwrap_or(Exposure { file: None, is_incomplete: true });
                let output = printed.into_inner().output;
                if exposure.withholds_output() {
                    output.retract();
                }
                let warnings = warnings(&guarded, &exposure);
                notes.try_iter().chain(warnings).for_each(|note| output.write(format!("\n[{note}]\n").as_bytes()));
                Ok(exit)
            }
        }
    }

    fn prepare(&self, command: Command, notes: mpsc::Sender<String>) -> Result<Prepared> {
        let options = &*self.options;
        let host = &self.host;
        let mut layout = Layout::outside(options, host)?;
        let trusted = |program: &Path| !layout.is_changeable(program);
        let bwrap = environment::program("bwrap", environment::search_path(host), trusted);
        let bwrap = bwrap.ok_or_else(|| unavailable("`bwrap` is not on the PATH", "Install the package bubblewrap"))?;
        let bash = environment::bash(host, trusted)?;
        limits::check()?;

        let host_sockets = sockets::of_host(&layout.mounts);
        layout.hide(host_sockets.as_deref().unwrap_or_default());
        let landlock = options.sandbox.network.then(sockets::abstract_scope).flatten();
        let allows_sockets = host_sockets.is_some() && (landlock.is_some() || !options.sandbox.network);

        let (mut guards, arrivals) = layout.add_workspace(options, host, &command)?;
        let tmp = self.session_tmp(&command, &mut layout);
        let disks = Disks::of(layout.writable_folders(), options.sandbox.min_free_disk_mib);
        let filter = seccomp::filter(allows_sockets, disks.most_room())?;
        if let Some(room) = disks.room_if_low() {
            layout.notes.push(format!("The disk is nearly full, so this command could write only {} MiB.", room >> 20));
        }
        for note in layout.notes.drain(..) {
            let _ = notes.send(note);
        }
        guards.absent.notes = Some(notes);

        let mut variables = layout.variables.clone();
        variables.extend(environment::allowed(host, &options.pass_env));
        variables.extend([("HOME".into(), layout.home.clone().into()), ("TMPDIR".into(), "/tmp".into())]);
        let mut program: Vec<OsString> = vec![bwrap.into(), "--args".into()];
        let (descriptors, notice) = self.arguments(&layout, &variables, &filter).map_err(|cause| {
            unavailable(
                format_args!("the arguments for `bwrap` cannot be passed: {cause}"),
                "Raise the limit on open files",
            )
        })?;
        program.extend(descriptors.last().map(|arguments| arguments.as_raw_fd().to_string().into()));
        program.extend([
            "--".into(),
            bash.clone().into(),
            "-p".into(),
            "-c".into(),
            PRELUDE.into(),
            bash.clone().into(),
        ]);
        let kib = u64::from(options.sandbox.max_memory_mib) << 10;
        let processes = options.sandbox.max_processes;
        let file_bytes = if tmp.as_ref().is_some_and(Tmp::was_full) { Some(0) } else { disks.room_if_low() };
        let file_kib = file_bytes.map_or("unlimited".into(), |bytes| (bytes >> 10).to_string());
        program.extend([kib.to_string(), processes.to_string(), file_kib, command.script].map(OsString::from));
        // What runs outside the sandbox gets no environment: it could be read from inside, or name code to load.
        let job = Program { bash, program, folder: "/".into(), environment: BTreeMap::new(), descriptors, landlock };
        let guarded = Arc::new(GuardedPaths::of(&layout));
        let arrivals = Arc::new(Mutex::new(arrivals));
        let last_check = LastCheck { guarded: guarded.clone(), arrivals: arrivals.clone() };
        let held = Resources { _last_check: last_check, _guards: guards, _notice: notice };
        Ok(Prepared { job, held, guarded, arrivals, disks, tmp })
    }

    /// Gives the command its session's `/tmp`, if it has a session.
    fn session_tmp(&self, command: &Command, layout: &mut Layout) -> Option<Tmp> {
        let folder = Storage::new(self.host.keelwork_home(&self.options)).session_tmp(command.session?);
        let lost = |cause: &io::Error| {
            layout.notes.push(format!(
                "/tmp is emptied after each command, because the session's /tmp folder cannot be created: {cause}."
            ))
        };
        let folder = folder.inspect_err(lost).ok()?;
        let limit = self.options.sandbox.max_memory_mib;
        let tmp = Tmp::new(folder.clone(), u64::from(limit) << 20);
        if tmp.was_full() {
            layout.notes.push(format!(
                "/tmp held over {limit} MiB, so this command could not write any file. Remove files from /tmp."
            ));
        }
        layout.keep_tmp(folder);
        Some(tmp)
    }

    /// The descriptors that `bwrap` needs, and the file that covers hidden ones.
    ///
    /// The last descriptor holds its options, which `ps` would show if they were arguments.
    fn arguments(
        &self,
        layout: &Layout,
        variables: &BTreeMap<OsString, OsString>,
        filter: &[u8],
    ) -> io::Result<(Vec<OwnedFd>, Option<NamedTempFile>)> {
        // One file serves them all, where data would take a descriptor each.
        let hides_files = layout.layers.values().any(|layer| matches!(layer, Layer::HiddenFile));
        let notice = hides_files.then(notice).transpose()?;
        let mut all = Arguments::default();
        all.words("--unshare-all --unshare-user --disable-userns --cap-drop ALL --new-session --die-with-parent");
        all.words(if self.options.sandbox.network { "--share-net" } else { "--hostname localhost" });
        all.words("--seccomp").descriptor(in_memory(filter)?)?;
        for (name, value) in variables {
            all.words("--setenv").word(name).word(value);
        }
        let size = format!("--size {}", u64::from(self.options.sandbox.max_memory_mib) << 20);
        for (path, layer) in &layout.layers {
            match layer {
                Layer::Host { source, writable: true } => all.words("--bind").word(source),
                Layer::Host { source, writable: false } => all.words("--ro-bind").word(source),
                Layer::Opened { handle, writable: true } => all.words("--bind-fd").descriptor(handle)?,
                Layer::Opened { handle, writable: false } => all.words("--ro-bind-fd").descriptor(handle)?,
                Layer::Link(target) => all.words("--symlink").word(target),
                Layer::Scratch => all.words(&size).words("--tmpfs"),
                Layer::HiddenFolder => all.words("--tmpfs"),
                Layer::HiddenFile => {
                    all.words("--ro-bind").word(notice.as_ref().map_or(Path::new(""), NamedTempFile::path))
                }
                Layer::Unreadable => all.words("--ro-bind /dev/null"),
                Layer::Data { content, writable: true } => all.words("--bind-data").descriptor(in_memory(content)?)?,
                Layer::Data { content, writable: false } => {
                    all.words("--ro-bind-data").descriptor(in_memory(content)?)?
                }
                Layer::Processes => all.words("--proc"),
                Layer::Devices => all.words("--dev"),
            }
            .word(path);
        }
        // Last, since mount points are made in them. They have no size limit, so they must not stay writable.
        let sealed = layout.layers.iter().filter(|(_, layer)| matches!(layer, Layer::HiddenFolder | Layer::Devices));
        // A host that runs as root owns the kernel's settings in `/proc/sys`, which need no capability to be written.
        for path in sealed.map(|(path, _)| path.as_path()).chain(["/", "/proc"].map(Path::new)) {
            all.words("--remount-ro").word(path);
        }
        all.words("--chdir").word(&layout.root);
        if all.has_nul {
            return Err(io::Error::other("a path or a variable has a NUL in it"));
        }
        all.descriptors.push(passable(in_memory(&all.bytes)?)?);
        Ok((all.descriptors, notice))
    }
}

/// What the model should know of the guarded and private files that changed while a command ran.
fn warnings(guarded: &GuardedPaths, exposure: &Exposure) -> Vec<String> {
    let changed = |place: &Path| {
        format!(
            "`{}` was replaced while the command ran, so the command may have changed it; tell the user.",
            place.display()
        )
    };
    let mut warnings: Vec<_> = guarded.lost().iter().take(MAX_NAMED).map(|path| changed(&path.place)).collect();
    if exposure.withholds_output() {
        let file = exposure.file.as_ref().map_or("a file".into(), |file| format!("`{}`", file.display()));
        warnings.push(format!(
            "The output is withheld, since {file} is private and was saved while the command ran. The command could have read that file, which is hidden from now on. Check what the command did before you run it again."
        ));
    }
    if exposure.is_incomplete {
        warnings.push(
            "If the command copied the file, the copy is not hidden; do not read the copy, and tell the user.".into(),
        );
    }
    warnings
}

/// Options as `--args` reads them: each ends with a NUL.
#[derive(Default)]
struct Arguments {
    bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
    has_nul: bool,
}

impl Arguments {
    fn word(&mut self, word: impl AsRef<OsStr>) -> &mut Self {
        let word = word.as_ref().as_encoded_bytes();
        self.has_nul |= word.contains(&0);
        self.bytes.extend(word.iter().chain(&[0]));
        self
    }

    fn words(&mut self, words: &str) -> &mut Self {
        words.split(' ').fold(self, |all, word| all.word(word))
    }

    fn descriptor(&mut self, descriptor: impl AsFd) -> io::Result<&mut Self> {
        let copy = passable(descriptor)?;
        self.word(copy.as_raw_fd().to_string()).descriptors.push(copy);
        Ok(self)
    }
}

fn notice() -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("keelwork-hidden-")?;
    file.write_all(NOTICE.as_bytes())?;
    Ok(file)
}

fn in_memory(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("keelwork-sandbox", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

//! Turning a layout into a run of `bwrap`.

use std::ffi::{OsStr, OsString};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{collections::BTreeMap, fs::File, path::Path, sync::Arc};

use keelwork_core::Result;
use rustix::fs::{MemfdFlags, memfd_create};

use super::anchors::Anchors;
use super::layout::{Layer, Layout};
use super::placeholder::Placeholders;
use super::{SandboxedBash, limits, seccomp, unavailable};
use crate::blocking;
use crate::shell::supervisor::{self, Job, passable};
use crate::shell::{Command, Exit, Output, environment};

/// The most that is kept of what `bwrap` says when it fails.
const MAX_COMPLAINT_BYTES: usize = 2048;

/// The first thing to run inside. A limit fails to be set only if a lower one holds already. The NUL tells the host
/// that the sandbox stands, so every command is its own probe, and a failure to start is never taken for an exit
/// status.
const PRELUDE: &str = r#"ulimit -c 0; ulimit -d "$1"; ulimit -u "$2"; printf '\0'; exec "$0" -c -- "$3" bash"#;

/// What a command holds until its processes are gone. Fields are dropped in order, so the removal of a placeholder is
/// not taken for a lost mount.
struct Held {
    _running: Arc<()>,
    _placeholders: Placeholders,
}

impl SandboxedBash {
    pub(super) async fn confine(&self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        let (sandbox, script, stop) = (self.clone(), command.script.clone(), command.cancellation.clone());
        let (job, held, anchors) = match blocking(move || sandbox.prepare(script, &stop)).await {
            Err(_) if command.cancellation.is_cancelled() => return Ok(Exit::Cancelled),
            prepared => prepared?,
        };
        let mut complaint = Some(Vec::new());
        let mut after_prelude = |mut bytes: &[u8]| {
            if let Some(said) = &mut complaint {
                let Some(end) = memchr::memchr(0, bytes) else {
                    return said.extend(bytes.iter().take(MAX_COMPLAINT_BYTES - said.len()));
                };
                (complaint, bytes) = (None, &bytes[end + 1..]);
            }
            if !bytes.is_empty() {
                output.write(bytes);
            }
        };
        let watch = |supervisor| limits::watch(supervisor, &self.options.sandbox, anchors);
        match (supervisor::run(job, held, &command, &mut after_prelude, watch).await?, complaint) {
            (Exit::Code(_), Some(said)) => Err(unavailable(
                format_args!("bubblewrap said {:?}", String::from_utf8_lossy(&said).trim()),
                "Install bubblewrap 0.12 or later and allow it user namespaces (on Ubuntu, in AppArmor; in a \
                 container, in its security options)",
            )),
            (exit, _) => Ok(exit),
        }
    }

    fn prepare(&self, script: String, stop: &keelwork_core::Cancellation) -> Result<(Job, Held, Anchors)> {
        let (options, host) = (&*self.options, &self.host);
        let mut layout = Layout::outside(options, host)?;
        let trusted = |program: &Path| !layout.is_changeable(program);
        let bwrap = environment::program("bwrap", environment::search_path(host), trusted);
        let bwrap = bwrap.ok_or_else(|| unavailable("`bwrap` is not on the PATH", "Install the package bubblewrap"))?;
        let (bash, filter) = (environment::bash(host, trusted)?, seccomp::filter()?);
        limits::check()?;
        let placeholders = layout.add_workspace(options, host, stop)?;

        let mut variables = environment::allowed(host, &options.pass_env);
        variables.extend([("HOME".into(), layout.home.clone().into()), ("TMPDIR".into(), "/tmp".into())]);
        let mut program: Vec<OsString> = vec![bwrap.into(), "--args".into()];
        let descriptors = self.arguments(&layout, &variables, &filter).map_err(|cause| {
            unavailable(format_args!("its arguments cannot be passed: {cause}"), "Raise the limit on open files")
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
        let (kib, processes) = (u64::from(options.sandbox.max_memory_mib) << 10, options.sandbox.max_processes);
        program.extend([kib.to_string(), processes.to_string(), script].map(OsString::from));
        // What runs outside the sandbox gets no environment: it could be read from inside, or name code to load.
        let job = Job { bash, program, folder: "/".into(), environment: BTreeMap::new(), descriptors };
        let running = Arc::new(());
        let anchors = Anchors::of(&layout, &running);
        Ok((job, Held { _running: running, _placeholders: placeholders }, anchors))
    }

    /// The descriptors that `bwrap` needs. The last holds its options, which `ps` would show if they were arguments.
    fn arguments(
        &self,
        layout: &Layout,
        variables: &BTreeMap<OsString, OsString>,
        filter: &[u8],
    ) -> io::Result<Vec<OwnedFd>> {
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
                Layer::HiddenFile => all.words("--ro-bind /dev/null"),
                Layer::EmptyFile => all.words("--ro-bind-data").descriptor(in_memory(&[])?)?,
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
        Ok(all.descriptors)
    }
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

fn in_memory(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("keelwork-sandbox", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

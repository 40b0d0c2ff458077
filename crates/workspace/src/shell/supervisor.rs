//! Running a program so that nothing it starts can outlive the call or the host.
//!
//! The program runs under a small script that kills it when a pipe from the host closes. The kernel closes that pipe
//! when the host dies, and a dropped future closes it too. A parent-death signal would not do: it follows the thread
//! that spawned, and reaches only one process.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::{ffi::OsString, fs::File, mem::ManuallyDrop, path::PathBuf, pin::pin, time::Duration};

use keelwork_core::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::{net::unix::pipe, process::Child};

use super::{Command, Exit, Output};

/// Linux takes 128 KiB in one argument.
const MAX_SCRIPT_BYTES: usize = 100 << 10;
/// The most that a pipe can hold when its writers are gone.
const MAX_LEFTOVER_BYTES: u64 = 1 << 20;
/// How long a job that was told to stop may take.
const GRACE: Duration = Duration::from_secs(10);

/// A program, and all that it is given.
pub(crate) struct Program {
    /// Runs the supervisor's script.
    pub(crate) bash: PathBuf,
    pub(crate) program: Vec<OsString>,
    pub(crate) folder: PathBuf,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    /// Passed on under their own numbers, which must come from [`passable`]. No others are.
    pub(crate) descriptors: Vec<OwnedFd>,
    /// A Landlock ruleset to run under, on Linux.
    pub(crate) landlock: Option<OwnedFd>,
}

/// A copy of `descriptor` above the numbers that the supervisor's script uses.
#[cfg(target_os = "linux")]
pub(crate) fn passable(descriptor: impl AsFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, 10)?)
}

/// Refuses a script that cannot be an argument.
pub(crate) fn check(command: &Command) -> Result<()> {
    if command.script.len() > MAX_SCRIPT_BYTES || command.script.contains('\0') {
        let message = "the command is over 100 KiB or has a NUL in it; pass the data in a file or on stdin";
        return Err(Error::new("shell.invalid_command", message));
    }
    Ok(())
}

/// Runs `job` until it ends or is stopped. `watch` is given the supervisor's process id, and may stop it too. `keep`
/// is dropped only once every process is gone.
pub(crate) async fn run<W: Future<Output = Exit>>(
    job: Program,
    keep: impl Send + 'static,
    command: &Command,
    output: &mut dyn Output,
    watch: impl FnOnce(u32) -> W,
) -> Result<Exit> {
    if command.cancellation.is_cancelled() {
        let _ = tokio::task::spawn_blocking(move || drop(keep)).await;
        return Ok(Exit::Cancelled);
    }
    let folder = job.folder.clone();
    let (mut child, mut printed, lifeline) = spawn(job).map_err(|cause| {
        let message = format!("a shell cannot start in `{}`: {cause}; check that the folder exists", folder.display());
        Error::new("shell.unavailable", message).with_source(cause)
    })?;
    let stdin = child.stdin.take();
    let watch = watch(child.id().unwrap_or_default());
    let mut ended = tokio::spawn(reap(child, ManuallyDrop::new(keep)));
    let mut stopping = pin!(async {
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(&command.stdin).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = command.cancellation.cancelled() => Exit::Cancelled,
            () = tokio::time::sleep(command.timeout) => Exit::TimedOut,
            breach = watch => breach,
            never = feed => never,
        }
    });
    let mut buffer = vec![0; 64 << 10];
    let mut open = true;
    let exit = loop {
        tokio::select! {
            status = &mut ended => break exit_of(status.unwrap_or_else(|cause| Err(cause.into())))?,
            read = printed.read(&mut buffer), if open => match read {
                Ok(0) | Err(_) => open = false,
                Ok(count) => output.write(&buffer[..count]),
            },
            reason = &mut stopping => {
                drop(lifeline);
                tokio::time::timeout(GRACE, ended).await.map_err(|_| lost("it did not stop when it was killed"))?.ok();
                break reason;
            }
        }
    };
    // Reading to the end could wait for ever, on a system where a process can get away with the pipe.
    buffer.clear();
    let _ =
        printed.into_nonblocking_fd().map(|rest| File::from(rest).take(MAX_LEFTOVER_BYTES).read_to_end(&mut buffer));
    if !buffer.is_empty() {
        output.write(&buffer);
    }
    Ok(exit)
}

/// A task of its own, so that it goes on when the call is dropped. If the runtime drops it too, `keep` is leaked,
/// since the job may still be alive.
async fn reap<K: Send + 'static>(mut child: Child, keep: ManuallyDrop<K>) -> io::Result<ExitStatus> {
    let status = child.wait().await;
    let _ = tokio::task::spawn_blocking(move || drop(ManuallyDrop::into_inner(keep))).await;
    status
}

fn exit_of(status: io::Result<ExitStatus>) -> Result<Exit> {
    let status = status.map_err(|cause| lost(&cause.to_string()))?;
    let killed = || lost(&format!("its supervisor was killed by signal {}", status.signal().unwrap_or_default()));
    status.code().map(Exit::Code).ok_or_else(killed)
}

fn lost(cause: &str) -> Error {
    Error::new(Command::LOST, format!("the command started, but {cause}; check what it did and whether it still runs"))
}

fn spawn(job: Program) -> io::Result<(Child, pipe::Receiver, io::PipeWriter)> {
    let (printed, stdout) = io::pipe()?;
    let (watched, lifeline) = io::pipe()?;
    let printed = pipe::Receiver::from_owned_fd(printed.as_fd().try_clone_to_owned()?)?;
    let mut process = tokio::process::Command::new(&job.bash);
    // With `-p`, Bash takes no start-up file, functions or options from the environment.
    process.args(["-p", "-c", include_str!("supervisor.sh"), "keelwork-supervisor"]).args(&job.program);
    process.current_dir(&job.folder).env_clear().envs(&job.environment);
    process.stdin(Stdio::piped()).stdout(stdout).stderr(watched);
    let passed: Vec<_> = job.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let landlock = job.landlock.as_ref().map(AsRawFd::as_raw_fd);
    // SAFETY: `isolate` makes only system calls. It takes no lock and allocates nothing, so it may run after a fork.
    #[allow(unsafe_code)]
    unsafe {
        process.pre_exec(move || isolate(&passed, landlock));
    }
    Ok((process.spawn()?, printed, lifeline))
}

/// Leaves the host's terminal, adopts orphans, and lets no descriptor through but stdio and `passed`.
#[allow(unsafe_code)]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn isolate(passed: &[RawFd], landlock: Option<RawFd>) -> io::Result<()> {
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    if let Some(ruleset) = landlock {
        // SAFETY: neither call takes a pointer.
        let restricted = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) == 0
                && libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) == 0
        };
        if !restricted {
            return Err(io::Error::last_os_error());
        }
    }
    #[cfg(target_os = "linux")]
    let marked = {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // SAFETY: with this flag the call closes nothing and takes no pointer.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0 }
    };
    #[cfg(not(target_os = "linux"))]
    let marked = false;
    // SAFETY: setting a descriptor's flags touches no memory, and only fails for a number that is not open.
    let set_flags = |descriptor: RawFd, flags: i32| unsafe { libc::fcntl(descriptor, libc::F_SETFD, flags) };
    if !marked {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        for descriptor in 3..limit.unwrap_or(u64::MAX).min(1 << 20) as RawFd {
            set_flags(descriptor, libc::FD_CLOEXEC);
        }
    }
    passed.iter().try_for_each(|&fd| if set_flags(fd, 0) == 0 { Ok(()) } else { Err(io::Error::last_os_error()) })
}

//! Watching a whole command: its memory, its processes, its disks and the private files around it.
//!
//! Resource limits are set too, but the one on memory holds for each process alone, and root is exempt from the one
//! on processes. A cgroup would be exact, but an ordinary process is rarely allowed to make one.

use std::{fs, path::Path, sync::Arc, time::Duration};

use keelwork_core::Result;
use parking_lot::Mutex;

use super::{arrivals::Arrivals, disks::Disks, guarded::GuardedPaths, tmp::Tmp, unavailable};
use crate::SandboxOptions;
use crate::shell::{Exit, Output};

const INTERVAL: Duration = Duration::from_millis(50);
/// The supervisor, its watcher and the two processes of `bwrap`.
const OVERHEAD: u64 = 4;

/// Whether this kernel can list a process's children.
pub(super) fn check() -> Result<()> {
    if Path::new("/proc/thread-self/children").exists() {
        return Ok(());
    }
    Err(unavailable(
        "`/proc` does not list child processes, so the memory and process limits cannot be enforced",
        "Use a kernel with CONFIG_PROC_CHILDREN",
    ))
}

/// Waits until the descendants of `supervisor` go over a limit, and says which.
pub(super) async fn watch(supervisor: u32, options: &SandboxOptions, disks: Disks, tmp: Option<Tmp>) -> Exit {
    let kib = u64::from(options.max_memory_mib) << 10;
    let tasks = u64::from(options.max_processes) + OVERHEAD;
    let quick = move || breach(supervisor, kib, tasks).or_else(|| disks.is_any_full().then_some(Exit::DiskFull));
    // Measuring a large `/tmp` takes long, and must not delay the other checks.
    let tmp = Mutex::new(tmp);
    let slow = move || tmp.lock().as_mut()?.has_overflowed().then_some(Exit::TmpFull);
    tokio::select! {
        exit = until(quick) => exit,
        exit = until(slow) => exit,
    }
}

/// Waits until a guarded path is replaced. Meanwhile it looks for new private files, and while there are none, it
/// confirms what had been printed when the look began.
pub(super) async fn watch_files(
    guarded: Arc<GuardedPaths>,
    arrivals: Arc<Mutex<Arrivals>>,
    printed: &Printed<'_>,
) -> Exit {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let bytes = printed.lock().bytes;
        let guarded = guarded.clone();
        let arrivals = arrivals.clone();
        let look = move || guarded.lost().is_empty().then(|| arrivals.lock().clears_output());
        match tokio::task::spawn_blocking(look).await {
            Ok(None) => return Exit::Unprotected,
            Ok(Some(true)) => printed.lock().output.confirm(bytes),
            Ok(Some(false)) | Err(_) => {}
        }
    }
}

/// A command's output, which its reader and [`watch_files`] share.
pub(super) type Printed<'a> = Mutex<Counted<'a>>;

/// An output, and how much has been written to it.
pub(super) struct Counted<'a> {
    pub(super) output: &'a mut dyn Output,
    pub(super) bytes: u64,
}

/// Runs `check`, which may block, at intervals until it finds something.
async fn until(check: impl Fn() -> Option<Exit> + Send + Sync + 'static) -> Exit {
    let check = Arc::new(check);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let check = check.clone();
        if let Ok(Some(exit)) = tokio::task::spawn_blocking(move || check()).await {
            return exit;
        }
    }
}

fn breach(supervisor: u32, max_kib: u64, max_tasks: u64) -> Option<Exit> {
    let mut waiting = vec![supervisor];
    let mut resident = Vec::new();
    let mut tasks = 0;
    while let Some(process) = waiting.pop() {
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            waiting.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
            tasks += 1;
            if tasks + waiting.len() as u64 > max_tasks {
                return Some(Exit::TooManyProcesses);
            }
        }
        resident.push((process, kib(process, "status", ["RssAnon:", "RssShmem:"]).unwrap_or(0)));
    }
    // The cheap figure counts a page once for each fork that shares it, so a breach is confirmed by the exact one.
    let exact = |&(process, rough)| kib(process, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).unwrap_or(rough);
    let over = resident.iter().map(|(_, kib)| kib).sum::<u64>() > max_kib;
    (over && resident.iter().map(exact).sum::<u64>() > max_kib).then_some(Exit::OutOfMemory)
}

/// The sum of `fields` in one of a process's files.
fn kib(process: u32, file: &str, fields: [&str; 2]) -> Option<u64> {
    // A process's name is in `status`, and need not be UTF-8.
    let content = fs::read(format!("/proc/{process}/{file}")).ok()?;
    let content = String::from_utf8_lossy(&content);
    let value =
        |field| content.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
    fields.into_iter().map(|field| -> Option<u64> { value(field) }).sum()
}

//! Watching the memory and the processes of a whole command.
//!
//! Resource limits are set too, but the one on memory holds for each process alone, and root is exempt from the one
//! on processes. A cgroup would be exact, but an ordinary process is rarely allowed to make one.

use std::{fs, path::Path, sync::Arc, time::Duration};

use keelwork_core::Result;
use parking_lot::Mutex;

use super::{arrivals::Arrivals, guarded::GuardedPaths, tmp::Tmp, unavailable};
use crate::{SandboxOptions, shell::Exit};

const INTERVAL: Duration = Duration::from_millis(50);
/// The supervisor, its watcher and the two processes of `bwrap`.
const OVERHEAD: u64 = 4;

/// Whether this kernel can list a process's children.
pub(super) fn check() -> Result<()> {
    if Path::new("/proc/thread-self/children").exists() {
        return Ok(());
    }
    Err(unavailable(
        "`/proc` does not list children, so limits cannot be kept",
        "Use a kernel with CONFIG_PROC_CHILDREN",
    ))
}

/// Waits until the descendants of `supervisor` go over a limit or a guarded path is replaced, and says which. Meanwhile
/// it keeps `arrivals` up to date.
pub(super) async fn watch(
    supervisor: u32,
    options: &SandboxOptions,
    guarded: Arc<GuardedPaths>,
    arrivals: Arc<Mutex<Arrivals>>,
    tmp: Option<Tmp>,
) -> Exit {
    let watched = Arc::new((guarded, arrivals, Mutex::new(tmp)));
    let kib = u64::from(options.max_memory_mib) << 10;
    let tasks = u64::from(options.max_processes) + OVERHEAD;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let watched = watched.clone();
        let look = move || {
            let (guarded, arrivals, tmp) = &*watched;
            if !guarded.lost().is_empty() {
                return Some(Exit::Unprotected);
            }
            arrivals.lock().look_if_due();
            breach(supervisor, kib, tasks).or_else(|| tmp.lock().as_mut()?.has_overflowed().then_some(Exit::TmpFull))
        };
        if let Ok(Some(breach)) = tokio::task::spawn_blocking(look).await {
            return breach;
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

//! `cargo xtask bench syncs`: sees with strace that each dispatch is on the disk before its tool runs.

use std::fs;

use super::server::ModelServer;
use crate::{Result, process};

/// In this workload the driver's tool looks for a file of this name and its call's key.
const MARK: &str = "keelwork-tool-runs-";
const CALLS: usize = 8 * 5;

pub(super) fn run() -> Result {
    let (driver, server) = (super::driver()?, ModelServer::start()?);
    let folder = process::root().join("target/syncs");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let mut strace = process::command("strace");
    strace.args("-f -y -s 8192 -e trace=pwrite64,fsync,fdatasync,%file -o trace".split(' ')).arg(driver);
    strace.args("--workload syncs --store sqlite --dir . --model steps-5 --sessions 8 --concurrency 4".split(' '));
    process::read(strace.args(["--turns", "1", "--first-turn", "0", "--url", &server.url]).current_dir(&folder))?;
    match synced_calls(&fs::read_to_string(folder.join("trace"))?)? {
        CALLS => println!("Each of the {CALLS} tool calls began after its dispatch was written and synced."),
        seen => return Err(format!("the trace shows {seen} tool calls, not {CALLS}").into()),
    }
    Ok(())
}

/// How many tools ran, if each one's key had been written to the log before a sync that had ended.
fn synced_calls(trace: &str) -> Result<usize> {
    let (mut written, mut synced, mut calls, mut is_of_log) = (Vec::new(), 0, 0, false);
    for line in trace.lines() {
        let call = line.split_once(' ').map_or("", |(_, call)| call.trim_start());
        if call.starts_with("pwrite64(") && call.contains("-wal>") {
            written.push(call);
        } else if ["fsync(", "fdatasync(", "<... fsync ", "<... fdatasync "].iter().any(|name| call.starts_with(name)) {
            is_of_log = if call.starts_with('<') { is_of_log } else { call.contains("-wal>") };
            synced = if is_of_log && call.ends_with("= 0") { written.len() } else { synced };
        } else if let Some((key, _)) = call.split_once(MARK).and_then(|(_, rest)| rest.split_once('"')) {
            if !written[..synced].iter().any(|page| page.contains(&format!("{key}\\\""))) {
                return Err(format!("the call {key} ran before its dispatch was synced").into());
            }
            calls += 1;
        }
    }
    Ok(calls)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tool_must_follow_the_end_of_a_sync_that_follows_its_dispatch() {
        let write = r#"2 pwrite64(7<s.db-wal>, "{\"key\":\"k-1\"}", 4096, 56) = 4096"#;
        let (begin, end) = ("2 fsync(7<s.db-wal> <unfinished ...>", "2 <... fsync resumed>) = 0");
        let tool = r#"1 statx(AT_FDCWD, "keelwork-tool-runs-k-1", 0) = -1 ENOENT"#;
        let judge = |lines: [&str; 4]| super::synced_calls(&lines.join("\n")).ok();
        assert_eq!(judge([write, begin, end, tool]), Some(1));
        assert_eq!(judge([write, begin, tool, end]), None);
        assert_eq!(judge([begin, end, write, tool]), None);
    }
}

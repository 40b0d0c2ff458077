//! `cargo xtask bench build`: what a clean release build of the smallest agent costs, in Keelwork and in rig.

use std::{collections::BTreeSet, fs, time::Instant};

use crate::{Result, process};

pub(super) fn run() -> Result {
    let mut rows = String::new();
    for (package, workspace) in [("keelwork-minimal", "."), ("rig-minimal", "xtask/bench")] {
        let (folder, target) = (process::root().join(workspace), process::root().join("target/clean-build"));
        process::run(process::cargo("fetch --locked").current_dir(&folder))?;
        let mut tree = process::cargo("tree --locked --edges normal,build --prefix none --no-dedupe --package");
        let tree = process::read(tree.arg(package).current_dir(&folder))?;
        // The first line is the agent itself.
        let crates = tree.lines().skip(1).collect::<BTreeSet<_>>().len();

        if target.exists() {
            fs::remove_dir_all(&target)?;
        }
        let (build, mut timed) = (super::release_build(package)?, process::command("sh"));
        timed.args(["-c", r#""$@" && times"#, "sh"]).arg(build.get_program()).args(build.get_args());
        timed.arg("--target-dir").arg(&target).current_dir(&folder).env("RUSTC_WRAPPER", "").env("LC_ALL", "C");
        let started = Instant::now();
        let cpu = children_seconds(&process::read(&mut timed)?).ok_or("the shell's `times` cannot be read")?;
        rows += &format!("| {package} | {crates} | {cpu:.0} | {:.0} |\n", started.elapsed().as_secs_f64());
        fs::remove_dir_all(&target)?;
    }
    print!("| agent | crates | CPU s | wall s |\n|---|--:|--:|--:|\n{rows}");
    Ok(())
}

/// The user and system time on the last line that a shell's `times` prints.
fn children_seconds(times: &str) -> Option<f64> {
    let seconds = |time: &str| {
        let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
        Some(minutes.parse::<f64>().ok()? * 60.0 + seconds.parse::<f64>().ok()?)
    };
    times.lines().next_back()?.split_whitespace().map(seconds).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_children_are_counted() {
        assert_eq!(super::children_seconds("0m0.010s 0m0.020s\n3m2.500s 0m10.250s\n"), Some(192.75));
        assert_eq!(super::children_seconds("error"), None);
    }
}

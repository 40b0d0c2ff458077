//! Shows that the simulation can fail: it plants bugs in a copy of the engine, and looks for each.
//!
//! All are planted at once, each behind a test of an environment variable, so one build serves them all.

mod bugs;

use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};

use bugs::{BUGS, Bug};

use crate::{Result, campaign::Campaign};

/// Names the bug that is turned on.
pub(crate) const VARIABLE: &str = "KEELWORK_PLANTED_BUG";

/// What Cargo needs to build the workspace.
const SOURCES: [&str; 7] = ["Cargo.toml", "Cargo.lock", "README.md", "conformance", "crates", "docs", "xtask"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

impl Bug {
    fn plant(&self, source: &str) -> Result<String> {
        let Self { name, file, old, new } = self;
        let found = source.matches(old).count();
        if found != 1 {
            return Err(format!("{file} has `{old}` {found} times, not once; update the planted bug `{name}`").into());
        }
        let is_on = format!("std::env::var({VARIABLE:?}).is_ok_and(|bug| bug == {name:?})");
        Ok(source.replace(old, &new.replace("BUG", &is_on).replace("OLD", old)))
    }
}

/// Runs up to `turns` turns for each bug, and fails if one is not caught.
pub(crate) fn hunt(turns: u64, jobs: usize) -> Result {
    let program = build()?;
    let mut missed = Vec::new();
    println!("| Planted bug | First seed | Broken promise |\n| --- | --- | --- |");
    for Bug { name, .. } in BUGS {
        let mut campaign = Campaign { program: &program, bug: Some(name), first_seed: 1, turns, max_failures: 1, jobs };
        let Some((seed, (promise, _))) = campaign.run().failures.pop_first() else {
            println!("| {name} | | not caught |");
            missed.push(name);
            continue;
        };
        campaign = Campaign { bug: None, first_seed: seed, turns: 1, jobs: 1, ..campaign };
        if !campaign.run().failures.is_empty() {
            return Err(format!("seed {seed} fails with no bug turned on; mend that first").into());
        }
        println!("| {name} | {seed} | {promise} |");
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("not caught in {turns} turns: {missed:?}").into()) }
}

/// Builds the simulation on an engine that has all the bugs, and returns the program.
fn build() -> Result<PathBuf> {
    let copy = root().join("target/planted");
    SOURCES.iter().try_for_each(|source| copy_with_bugs(Path::new(source), &copy))?;
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(&copy).args(["build", "--release", "--package", "keelwork-simulation", "--target-dir", "target"]);
    if !cargo.status()?.success() {
        return Err("the engine does not build with its bugs planted".into());
    }
    Ok(copy.join("target/release/keelwork-simulation"))
}

/// A file that has not changed is left alone, so that Cargo does not build it again.
fn copy_with_bugs(path: &Path, copy: &Path) -> Result {
    let from = root().join(path);
    let to = copy.join(path);
    if from.is_dir() {
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            if name != "target" && name != "node_modules" {
                copy_with_bugs(&path.join(name), copy)?;
            }
        }
        return Ok(());
    }
    let mut bytes = fs::read(from)?;
    for bug in BUGS.iter().filter(|bug| Path::new(bug.file) == path) {
        bytes = bug.plant(&String::from_utf8(bytes)?)?.into_bytes();
    }
    if fs::read(&to).ok().as_ref() != Some(&bytes) {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(to, bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_bug_can_still_be_planted() {
        let mut sources = HashMap::new();
        for bug in BUGS {
            let source = sources.entry(bug.file).or_insert_with(|| fs::read_to_string(root().join(bug.file)).unwrap());
            *source = bug.plant(source).unwrap();
            assert!(source.contains(&format!("{:?}", bug.name)), "`{}` is not behind its switch", bug.name);
        }
    }
}

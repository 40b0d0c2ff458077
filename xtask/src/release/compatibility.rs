//! Holding a release to the promises of the one before.

use std::path::Path;

use semver::Version;

use super::{cargo_into, git, version};
use crate::Result;
use crate::process::{self, cargo, root};
use crate::workspace::Package;

const FIXTURES: &str = "xtask/reference/fixtures";

pub(super) fn check(crates: &[&Package], version: &Version, target: &Path) -> Result {
    if git::read("rev-parse --is-shallow-repository")? == "true" {
        return Err("a shallow clone may hide the previous release; run `git fetch --unshallow --tags`".into());
    }
    let Some(previous) = version::previous(&git::read("tag --merged HEAD --list v*")?, version)? else {
        eprintln!("NOT COMPARED: no earlier commit has a tag vX.Y.Z, so this is taken for the first release");
        return Ok(());
    };
    let tag = version::tag(&previous);

    let changed = git::read(&format!("diff --name-only --no-renames --diff-filter=a {tag} HEAD -- {FIXTURES}"))?;
    if !changed.is_empty() {
        return Err(format!("a released fixture must never change; restore these from {tag}:\n{changed}").into());
    }

    if !cargo("semver-checks --version").output().is_ok_and(|output| output.status.success()) {
        let remedy = "run `cargo install cargo-semver-checks --locked`";
        return Err(format!("comparing with {tag} needs cargo-semver-checks; {remedy}").into());
    }
    let released = git::read(&format!("ls-tree -r --name-only {tag}"))?;
    // Left to judge by the version, it would let 0.2 break what 0.1 promised.
    let mut compare = cargo_into(target, "semver-checks --all-features --release-type minor --baseline-rev");
    compare.arg(&tag);
    for library in crates.iter().filter(|it| it.is_library()) {
        let manifest = library.manifest_path.strip_prefix(root())?;
        if released.lines().any(|file| Path::new(file) == manifest) {
            compare.args(["--package", &library.name]);
        } else {
            eprintln!("NOT COMPARED: `{}` is new since {tag}", library.name);
        }
    }
    process::run(&mut compare)
}

//! Compiling each crate with no feature, and with each on its own.

use std::path::Path;

use super::cargo_into;
use crate::workspace::Package;
use crate::{Result, process};

/// One crate is selected at a time, so that no other turns on a feature of a dependency that it forgot to ask for.
pub(super) fn check(crates: &[&Package], target: &Path) -> Result {
    let mut failed = Vec::new();
    for package in crates {
        for feature in [""].into_iter().chain(package.features.keys().map(String::as_str)) {
            let words = format!("check --package {} --no-default-features --features={feature}", package.name);
            eprintln!("cargo {words}");
            if process::run(cargo_into(target, &words).args(["--locked", "--quiet"])).is_err() {
                failed.push(format!("`cargo {words}` failed"));
            }
        }
    }
    crate::none_of(failed)
}

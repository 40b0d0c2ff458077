//! Compiling each package with no feature and with each on its own, which also shows that it holds every file it needs.

use super::outside::Outside;
use crate::workspace::Package;
use crate::{Result, process};

/// One crate is selected at a time, so that no other turns on a feature of a dependency that it forgot to ask for.
pub(super) fn check(crates: &[&Package], outside: &Outside) -> Result {
    let mut failed = Vec::new();
    for package in crates {
        for feature in [""].into_iter().chain(package.features.keys().map(String::as_str)) {
            let words = format!("check --package {} --no-default-features --features={feature}", package.name);
            eprintln!("cargo {words}");
            if process::run(outside.cargo(&package.stem(), &words).arg("--quiet")).is_err() {
                failed.push(format!("`cargo {words}` failed"));
            }
        }
    }
    crate::none_of(failed)
}

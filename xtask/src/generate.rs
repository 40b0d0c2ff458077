//! `cargo xtask docs` and `cargo xtask fixture`: the files that the workspace's own programs write.

use std::{collections::BTreeMap, ffi::OsStr, fs, process::Command};

use crate::Result;
use crate::process::{self, cargo, root};

const REFERENCE: &str = "docs/reference";

/// Writes the reference pages.
pub(crate) fn docs() -> Result {
    fs::create_dir_all(root().join(REFERENCE))?;
    for (name, page) in stale_pages()? {
        fs::write(root().join(REFERENCE).join(&name), page)?;
        eprintln!("wrote {REFERENCE}/{name}");
    }
    Ok(())
}

/// Fails unless the reference pages are as [`docs`] would write them.
pub(crate) fn check_docs() -> Result {
    let stale: Vec<_> = stale_pages()?.into_keys().collect();
    if stale.is_empty() {
        return Ok(());
    }
    Err(format!("{REFERENCE} does not match the code in {}; run `cargo xtask docs`", stale.join(", ")).into())
}

/// Writes a database with every kind of event, under a name that no fixture has yet.
pub(crate) fn fixture(name: &OsStr) -> Result {
    process::run(example("write-fixture")?.arg(name))
}

fn stale_pages() -> Result<BTreeMap<String, String>> {
    let mut pages: BTreeMap<String, String> = serde_json::from_str(&process::read(&mut example("reference")?)?)?;
    pages.retain(|name, page| fs::read_to_string(root().join(REFERENCE).join(name)).ok().as_ref() != Some(page));
    Ok(pages)
}

/// An example, built with these flags, has the features that the tests have. So they share every library.
fn example(name: &str) -> Result<Command> {
    let mut build = cargo("build --workspace --all-features --example");
    Ok(process::command(process::executable(build.arg(name), name)?))
}

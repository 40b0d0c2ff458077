//! `cargo xtask check`: all that can be said of the Rust code without running it.

use std::path::Path;

use serde_json::Value;

use crate::process::{self, cargo};
use crate::{Result, layers};

const BENCH: &str = "--manifest-path xtask/bench/Cargo.toml";

/// Runs every step, quickest first, so that one run shows all there is to mend.
pub(crate) fn run() -> Result {
    let metadata: Value = serde_json::from_str(&process::read(&mut cargo("metadata --no-deps --format-version 1"))?)?;
    let target = Path::new(metadata["target_directory"].as_str().ok_or("cargo metadata names no target directory")?);

    let mut failed = Vec::new();
    let mut step = |name: &'static str, check: &dyn Fn() -> Result| {
        eprintln!("== {name}");
        if let Err(error) = check() {
            eprintln!("error: {error}");
            failed.push(name);
        }
    };
    step("layers", &|| {
        let breaches = layers::breaches(&layers::packages(&metadata).ok_or("cargo metadata has an unknown form")?);
        if breaches.is_empty() { Ok(()) } else { Err(breaches.join("\nerror: ").into()) }
    });
    step("rustfmt", &|| process::run(&mut cargo("fmt --all --check")));
    step("rustfmt (benchmark)", &|| process::run(&mut cargo(&format!("fmt {BENCH} --all --check"))));
    step("clippy", &|| {
        process::run(&mut cargo("clippy --workspace --all-targets --all-features --keep-going -- -D warnings"))
    });
    // With all features, the command's code for a build without `local` is never seen.
    step("clippy (default command)", &|| process::run(&mut cargo("clippy --package keelwork-cli -- -D warnings")));
    // rig's programs are left out, because checking them means compiling rig.
    step("clippy (benchmark)", &|| {
        let mut clippy = cargo(&format!("clippy {BENCH} --locked --workspace --exclude rig-* --all-targets"));
        process::run(clippy.arg("--target-dir").arg(target.join("bench")).args(["--", "-D", "warnings"]))
    });
    // Libraries only: the `keelwork` binary's pages would overwrite those of the `keelwork` library.
    step("rustdoc", &|| {
        process::run(cargo("doc --workspace --all-features --no-deps --lib").env("RUSTDOCFLAGS", "-D warnings"))
    });
    if failed.is_empty() { Ok(()) } else { Err(format!("these checks failed: {}", failed.join(", ")).into()) }
}

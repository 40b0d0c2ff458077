//! `cargo xtask check`: all that can be said of the Rust code without running it.

use crate::process::{self, cargo};
use crate::workspace::{self, Workspace};
use crate::{Result, generate, layers};

const BENCH: &str = "--manifest-path xtask/bench/Cargo.toml";
const ENGINES: &str = "--manifest-path xtask/bench/engines/peers/Cargo.toml";

/// Runs every step, quickest first, so that one run shows all there is to mend.
pub(crate) fn run() -> Result {
    let workspace = Workspace::read()?;
    let target = &workspace.target_directory;

    let mut failed = Vec::new();
    let mut step = |name: &'static str, check: &dyn Fn() -> Result| {
        eprintln!("== {name}");
        if let Err(error) = check() {
            eprintln!("error: {error}");
            failed.push(name);
        }
    };
    step("layers", &|| graph(&workspace));
    step("rustfmt", &|| process::run(&mut cargo("fmt --all --check")));
    step("rustfmt (benchmark)", &|| process::run(&mut cargo(&format!("fmt {BENCH} --all --check"))));
    // Only their format, because checking more means compiling four engines' SDKs.
    step("rustfmt (engines)", &|| process::run(&mut cargo(&format!("fmt {ENGINES} --check"))));
    step("clippy", &|| {
        process::run(&mut cargo("clippy --workspace --all-targets --all-features --keep-going -- -D warnings"))
    });
    // With all features, the command's code for a build without `local` is never seen.
    step("clippy (default command)", &|| {
        let mut clippy = cargo("clippy --workspace --test cli --features");
        process::run(clippy.arg(features_but_the_commands(&workspace)).args(["--", "-D", "warnings"]))
    });
    step("clippy (smallest command)", &|| {
        // Naming a test keeps the dev-dependencies' features, so that no dependency is checked again.
        let mut clippy = cargo("clippy --workspace --bin keelwork --test manual --no-default-features --features");
        process::run(clippy.arg(features_but_the_commands(&workspace)).args(["--", "-D", "warnings"]))
    });
    // rig's programs are left out, because checking them means compiling rig.
    step("clippy (benchmark)", &|| {
        let mut clippy = cargo(&format!("clippy {BENCH} --locked --workspace --exclude rig-* --all-targets"));
        process::run(clippy.arg("--target-dir").arg(target.join("bench")).args(["--", "-D", "warnings"]))
    });
    // Libraries only: the `keelwork` binary's pages would overwrite those of the `keelwork` library.
    step("rustdoc", &|| {
        process::run(cargo("doc --workspace --all-features --no-deps --lib").env("RUSTDOCFLAGS", "-D warnings"))
    });
    step("reference pages", &generate::check_docs);
    if failed.is_empty() { Ok(()) } else { Err(format!("these checks failed: {}", failed.join(", ")).into()) }
}

/// With these, every other crate is as the step before has checked it, and is not checked again.
fn features_but_the_commands(workspace: &Workspace) -> String {
    let others = workspace.packages.iter().filter(|package| package.name != "keelwork-cli");
    let features = others.flat_map(|package| package.features.keys().map(|name| format!("{}/{name}", package.name)));
    features.collect::<Vec<_>>().join(",")
}

/// The crates keep to their layers, and can be published in some order.
pub(crate) fn graph(workspace: &Workspace) -> Result {
    let mut faults = layers::breaches(&workspace.packages);
    faults.extend(workspace::publishing_order(&workspace.packages).err().map(|error| error.to_string()));
    crate::none_of(faults)
}

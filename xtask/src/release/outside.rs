//! Using the packages from outside the workspace, as someone would who took them from a registry.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};

use super::{CLI, cargo_into, git, install, last::LastRelease, package, released};
use crate::Result;
use crate::process::{self, root};
use crate::workspace::{Package, Workspace};

const EXAMPLES: &str = "examples";

/// A temporary folder with the unpacked crates, in which they stand in for the registry's.
pub(super) struct Outside {
    folder: PathBuf,
    target: PathBuf,
}

impl Outside {
    /// Sets out the crates with today's `examples` and the `last` release's, and resolves all that will be built.
    pub(super) fn new(
        crates: &[&Package],
        archives: &[PathBuf],
        examples: &[&Package],
        last: &LastRelease,
        target: &Path,
    ) -> Result<Self> {
        // The same path on each run, so that a new build replaces the last and does not pile up beside it.
        let mut hasher = DefaultHasher::new();
        target.hash(&mut hasher);
        let folder = env::temp_dir().canonicalize()?.join(format!("keelwork-release-{:016x}", hasher.finish()));
        if folder.starts_with(root().canonicalize()?) {
            return Err("the temporary folder is inside the repository; set TMPDIR to one outside it".into());
        }
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        let outside = Self { folder, target: target.to_owned() };
        archives.iter().try_for_each(|archive| package::unpack(archive, &outside.folder))?;
        let patch = |it: &&Package| format!("{} = {{ path = \"{}\" }}\n", it.name, it.stem());
        let patches: String = crates.iter().filter(|it| it.is_library()).map(patch).collect();
        fs::create_dir(outside.folder.join(".cargo"))?;
        fs::write(outside.folder.join(".cargo/config.toml"), format!("[patch.crates-io]\n{patches}"))?;

        let cli = crates.iter().find(|it| it.name == CLI).ok_or("the command is not published")?;
        let inherited =
            released::set_out(last, &cli.version.parse()?, &outside.folder.join(EXAMPLES).join("released"))?;
        outside.copy_examples(examples, &inherited)?;
        outside.resolve(EXAMPLES)?;
        outside.resolve(&cli.stem())?;
        Ok(outside)
    }

    /// Makes the examples one workspace, so that they share a build, on the versions that the tests ran with.
    fn copy_examples(&self, examples: &[&Package], inherited: &str) -> Result {
        let folder = self.folder.join(EXAMPLES);
        for example in examples {
            for file in process::read(git::git("ls-files -z").current_dir(example.folder()))?.split_terminator('\0') {
                let copy = folder.join(&example.name).join(file);
                fs::create_dir_all(copy.with_file_name(""))?;
                fs::copy(example.folder().join(file), copy)?;
            }
            let manifest = without_paths(&fs::read_to_string(&example.manifest_path)?);
            fs::write(folder.join(&example.name).join("Cargo.toml"), manifest)?;
        }
        let members = r#"members = ["example-*", "released/docs/examples/*"]"#;
        fs::write(folder.join("Cargo.toml"), format!("[workspace]\nresolver = \"3\"\n{members}\n{inherited}"))?;
        fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
        Ok(())
    }

    /// Runs today's examples and the last release's programs, in one build.
    pub(super) fn test_examples(&self) -> Result {
        // `cargo xtask test` has run today's of both: tests that need a server, and lists of what an example depends on.
        let words = "test --workspace --locked --no-fail-fast -- --skip postgres:: --skip nothing_else_is_compiled";
        process::run(&mut self.cargo(EXAMPLES, words)).map_err(|error| {
            let remedy = "mend the code, or add an upgrade step to the changelog and to xtask/last-release.toml";
            format!("{error}\nIf it is a package called `{}-…` that failed, {remedy}", released::PREFIX).into()
        })
    }

    pub(super) fn install(&self, cli: &Package) -> Result {
        install::and_run(self.cargo(&cli.stem(), "install --path ."), cli, &self.target)
    }

    /// Points the lock file in `folder` at the unpacked crates, and sees that it takes ours from nowhere else.
    fn resolve(&self, folder: &str) -> Result {
        // Quiet, because cargo warns of each patch that this package has no use for.
        let metadata = process::read(&mut self.cargo(folder, "metadata --quiet --format-version 1"))?;
        crate::none_of(strays(&serde_json::from_str::<Workspace>(&metadata)?.packages, &self.folder))
    }

    /// Cargo, in an unpacked crate or among the examples.
    pub(super) fn cargo(&self, folder: &str, words: &str) -> Command {
        let mut cargo = cargo_into(&self.target, words);
        cargo.current_dir(self.folder.join(folder));
        cargo
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}

/// An example's manifest as a user of the registry would write it: with our crates named by version alone.
pub(super) fn without_paths(manifest: &str) -> String {
    let mut pieces = manifest.split(", path = \"../");
    let first = pieces.next();
    first.into_iter().chain(pieces.filter_map(|piece| Some(piece.split_once('"')?.1))).collect()
}

/// A sentence for each of our crates that cargo took from anywhere but `folder`.
fn strays(resolved: &[Package], folder: &Path) -> Vec<String> {
    let strays = resolved.iter().filter(|it| it.name.starts_with("keelwork") && !it.manifest_path.starts_with(folder));
    strays.map(|it| format!("`{}` came from {}, and not from its package", it.name, it.folder().display())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::tests::package;

    #[test]
    fn example_names_our_crates_by_version_and_keeps_its_features() {
        let manifest = r#"a = { version = "0.1", path = "../../a", features = ["x"] }
                          b = { version = "0.1", path = "../../b" }"#;
        let expected = r#"a = { version = "0.1", features = ["x"] }
                          b = { version = "0.1" }"#;
        assert_eq!(without_paths(manifest), expected);
    }

    #[test]
    fn crate_of_ours_from_the_checkout_or_a_registry_is_a_stray() {
        let at = |name, path: &str| Package { manifest_path: path.into(), ..package(name, &[]) };
        let resolved =
            [at("keelwork", "/out/a/Cargo.toml"), at("serde", "/b/Cargo.toml"), at("keelwork-core", "/c/Cargo.toml")];
        assert_eq!(strays(&resolved, Path::new("/out")), ["`keelwork-core` came from /c/, and not from its package"]);
    }
}

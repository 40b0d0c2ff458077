//! Setting out the last release's examples and manual, so that they build on the new packages.

use std::{fs, path::Path};

use semver::Version;

use super::{git, last::LastRelease, outside::without_paths, package, version};
use crate::{Result, process};

/// What the names of its packages begin with, to tell them from today's examples.
pub(super) const PREFIX: &str = "released";

/// Unpacks that release's README and docs into `folder`, with the upgrade steps taken. Gives the tables of the
/// workspace's manifest that its examples inherit from.
pub(super) fn set_out(last: &LastRelease, current: &Version, folder: &Path) -> Result<String> {
    fs::create_dir_all(folder)?;
    let archive = folder.join("docs.tar.gz");
    let mut pack = git::git("archive --output");
    pack.arg(&archive).args([&last.commit, "README.md", "CHANGELOG.md", "docs"]);
    process::run(&mut pack)
        .map_err(|error| format!("{error}\nIf this is a shallow clone, run `git fetch --unshallow`"))?;
    package::unpack(&archive, folder)?;
    last.upgrade(folder)?;
    // These check that release's prose against its source. The manual's programs are its doctests.
    fs::remove_dir_all(folder.join("docs/examples/manual/tests"))?;

    let files = git::read(&format!("ls-tree -r --name-only {} docs/examples", last.commit))?;
    for path in files.lines().map(|file| folder.join(file)).filter(|path| path.exists()) {
        let text = fs::read_to_string(&path)?;
        let renamed = if path.ends_with("Cargo.toml") {
            let manifest = without_paths(&version::bump_manifest(&text, &last.version, current));
            manifest.replace("name = \"example-", &format!("name = \"{PREFIX}-example-"))
        } else {
            text.replace("use example_", &format!("use {PREFIX}_example_"))
        };
        fs::write(path, renamed)?;
    }
    Ok(inherited_tables(&git::read(&format!("show {}:Cargo.toml", last.commit))?, current))
}

/// The `[workspace.…]` tables of a root manifest, with each of our crates asked for by version alone.
fn inherited_tables(manifest: &str, current: &Version) -> String {
    let mut is_inherited = false;
    let mut tables = String::new();
    for line in manifest.lines() {
        if line.starts_with('[') {
            is_inherited = line.starts_with("[workspace.");
        }
        if !is_inherited {
            continue;
        }
        tables += &match line.split_once(" = ").filter(|(name, _)| name.starts_with("keelwork")) {
            Some((name, source)) => {
                let has_defaults = !source.contains("default-features = false");
                format!("{name} = {{ version = \"{current}\", default-features = {has_defaults} }}\n")
            }
            None => format!("{line}\n"),
        };
    }
    tables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_examples_inherit_the_new_version_of_our_crates_and_the_old_of_others() {
        let manifest = "[workspace]\nmembers = []\n[workspace.dependencies]\n\
            keelwork-a = { path = \"a\", default-features = false }\nserde = \"1\"\n[profile.dev]\ndebug = 0\n";
        let expected = "[workspace.dependencies]\n\
            keelwork-a = { version = \"0.2.0\", default-features = false }\nserde = \"1\"\n";
        assert_eq!(inherited_tables(manifest, &Version::new(0, 2, 0)), expected);
    }
}

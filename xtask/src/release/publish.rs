//! Uploading the crates, in a way that can be taken up again.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

use super::cargo_into;
use crate::Result;
use crate::process::{self, cargo};
use crate::workspace::Package;

pub(super) trait Registry {
    /// The commit from which this version of `package` was published, if it has been.
    fn origin(&self, package: &Package) -> Result<Option<String>>;

    /// Uploads `package`, and waits until others can depend on it.
    fn upload(&self, package: &Package) -> Result;
}

/// What would be wrong for good on the crates' pages in a registry, each of which shows the `readme`.
pub(super) fn page_faults(crates: &[&Package], readme: &str) -> Vec<String> {
    let mut faults = Vec::new();
    let unplaced: Vec<_> = crates.iter().filter(|it| it.repository.is_none()).map(|it| &*it.name).collect();
    if !unplaced.is_empty() {
        let names = unplaced.join(", ");
        faults.push(format!(
            "the README's links lead nowhere without a `repository`; set it in the manifests of {names}"
        ));
    }
    if readme.contains("not published yet") {
        faults
            .push("README.md says that the crates are not published yet; reword it and docs/getting-started.md".into());
    }
    faults
}

/// Uploads those of `crates` that are missing, in order. Nothing is uploaded if any came from another commit.
pub(super) fn upload_missing(registry: &impl Registry, crates: &[&Package], commit: &str) -> Result {
    let mut missing = Vec::new();
    for package in crates {
        match registry.origin(package)? {
            None => missing.push(package),
            Some(origin) if origin == commit => eprintln!("{} is published already", package.stem()),
            Some(origin) => {
                let remedy = "finish that release from there, or bump the version";
                return Err(format!("{} was published from {origin}; {remedy}", package.stem()).into());
            }
        }
    }
    for (done, package) in missing.iter().enumerate() {
        registry.upload(package).map_err(|error| {
            let left = missing.len() - done;
            format!("{error}\nCrates left: {left}. Run `cargo xtask release --publish` on this commit to go on")
        })?;
    }
    Ok(())
}

/// crates.io, through cargo.
pub(super) struct CratesIo<'a> {
    pub(super) target: &'a Path,
}

impl Registry for CratesIo<'_> {
    fn origin(&self, package: &Package) -> Result<Option<String>> {
        // With a registry named, cargo passes over the workspace's own crate, and unpacks the published one.
        let spec = format!("{}@{}", package.name, package.version);
        let answer = cargo("info --registry crates-io --color never").arg(&spec).output()?;
        let complaint = String::from_utf8_lossy(&answer.stderr);
        if !answer.status.success() {
            return match complaint.contains(&format!("could not find `{spec}`")) {
                true => Ok(None),
                false => Err(format!("cannot learn whether {spec} is published:\n{complaint}").into()),
            };
        }
        let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let sources = fs::read_dir(home.ok_or("cargo has no home; set CARGO_HOME")?.join("registry/src"))?;
        let commit = sources.flatten().find_map(|source| {
            let record = fs::read(source.path().join(package.stem()).join(".cargo_vcs_info.json")).ok()?;
            Some(serde_json::from_slice::<Value>(&record).ok()?["git"]["sha1"].as_str()?.to_owned())
        });
        Ok(Some(commit.unwrap_or_else(|| "an unknown commit".into())))
    }

    fn upload(&self, package: &Package) -> Result {
        let mut publish = cargo_into(self.target, "publish --registry crates-io --locked --no-verify --package");
        process::run(publish.arg(&package.name))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;
    use crate::workspace::tests::package;

    /// Takes a limited number of uploads, all from the commit `here`.
    #[derive(Default)]
    struct Limited {
        held: RefCell<Vec<(String, &'static str)>>,
        allowance: Cell<u32>,
    }

    impl Registry for Limited {
        fn origin(&self, package: &Package) -> Result<Option<String>> {
            Ok(self.held.borrow().iter().find(|(name, _)| *name == package.name).map(|(_, commit)| (*commit).into()))
        }

        fn upload(&self, package: &Package) -> Result {
            self.allowance.set(self.allowance.get().checked_sub(1).ok_or("too many requests")?);
            self.held.borrow_mut().push((package.name.clone(), "here"));
            Ok(())
        }
    }

    fn publish(registry: &Limited, allowance: u32) -> (Result, String) {
        registry.allowance.set(allowance);
        let outcome = upload_missing(registry, &["a", "b", "c"].map(|name| package(name, &[])).each_ref(), "here");
        (outcome, registry.held.borrow().iter().map(|(name, _)| &**name).collect())
    }

    #[test]
    fn page_needs_a_repository_and_a_readme_that_holds_once_published() {
        let placed = Package { repository: Some("https://example.org/a".into()), ..package("a", &[]) };
        assert!(page_faults(&[&placed], "# Keelwork").is_empty());
        let faults = page_faults(&[&placed, &package("b", &[])], "The crates are not published yet.");
        assert!(faults[0].ends_with("the manifests of b") && faults[1].starts_with("README.md says"), "{faults:?}");
    }

    #[test]
    fn partial_publish_is_finished_by_running_it_again() {
        let registry = Limited::default();
        let (outcome, held) = publish(&registry, 1);
        assert!(outcome.unwrap_err().to_string().contains("Crates left: 2"));
        assert_eq!(held, "a");
        for allowance in [9, 0] {
            let (outcome, held) = publish(&registry, allowance);
            assert_eq!((outcome.is_ok(), &*held), (true, "abc"));
        }
    }

    #[test]
    fn release_is_never_mixed_from_two_commits() {
        let registry = Limited { held: vec![("c".into(), "elsewhere")].into(), ..Limited::default() };
        let (outcome, held) = publish(&registry, 9);
        assert!(outcome.unwrap_err().to_string().contains("c-0.1.0 was published from elsewhere"));
        assert_eq!(held, "c");
    }
}

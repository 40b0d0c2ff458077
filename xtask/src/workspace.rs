//! The workspace's packages as cargo describes them, and the order in which they can be published.

use std::path::PathBuf;

use serde::Deserialize;

use crate::Result;
use crate::process::{self, cargo};

/// The output of `cargo metadata`.
#[derive(Debug, Deserialize)]
pub(crate) struct Workspace {
    pub(crate) packages: Vec<Package>,
    pub(crate) target_directory: PathBuf,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) manifest_path: PathBuf,
    pub(crate) repository: Option<String>,
    /// The registries that it may go to. `None` is any.
    pub(crate) publish: Option<Vec<String>>,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) features: std::collections::BTreeMap<String, Vec<String>>,
    pub(crate) targets: Vec<Target>,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    /// `*` if the manifest gives no version.
    pub(crate) req: String,
    /// `dev` or `build`, if it is not an ordinary one.
    pub(crate) kind: Option<String>,
    pub(crate) path: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Target {
    pub(crate) kind: Vec<String>,
}

impl Dependency {
    pub(crate) fn is_dev(&self) -> bool {
        self.kind.as_deref() == Some("dev")
    }

    /// Whether it is on one of our crates and is still there once its dependent is packaged.
    pub(crate) fn is_ours_and_packaged(&self) -> bool {
        self.path.is_some() && !(self.is_dev() && self.req == "*")
    }
}

impl Package {
    pub(crate) fn is_published(&self) -> bool {
        self.publish.as_ref().is_none_or(|registries| !registries.is_empty())
    }

    pub(crate) fn is_library(&self) -> bool {
        self.targets.iter().any(|target| target.kind.iter().any(|kind| kind == "lib"))
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.manifest_path.with_file_name("")
    }

    /// What cargo calls its archive, and the folder in it.
    pub(crate) fn stem(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }
}

impl Workspace {
    pub(crate) fn read() -> Result<Self> {
        Ok(serde_json::from_str(&process::read(&mut cargo("metadata --no-deps --format-version 1"))?)?)
    }

    pub(crate) fn package(&self, name: &str) -> Result<&Package> {
        let found = self.packages.iter().find(|package| package.name == name);
        Ok(found.ok_or_else(|| format!("the workspace has no package `{name}`"))?)
    }
}

/// The published crates, each after all that it needs in the registry.
pub(crate) fn publishing_order(packages: &[Package]) -> Result<Vec<&Package>> {
    let mut waiting: Vec<_> = packages.iter().filter(|package| package.is_published()).collect();
    waiting.sort_by_key(|package| &package.name);
    let mut order: Vec<&Package> = Vec::new();
    while !waiting.is_empty() {
        let lacks = |dependency: &&Dependency| {
            dependency.is_ours_and_packaged() && order.iter().all(|done| done.name != dependency.name)
        };
        let Some(ready) = waiting.iter().position(|package| !package.dependencies.iter().any(|it| lacks(&it))) else {
            let line = |package: &&Package| {
                let name = |it: &Dependency| format!("{}{}", it.name, if it.is_dev() { " (dev)" } else { "" });
                let lacking: Vec<_> = package.dependencies.iter().filter(lacks).map(name).collect();
                format!("\n  {} waits for {}", package.name, lacking.join(", "))
            };
            let lines: String = waiting.iter().map(line).collect();
            let remedy = "give a dev-dependency that closes a cycle a `path` and no version, and depend on no \
                          unpublished crate";
            return Err(format!("these crates can be published in no order; {remedy}:{lines}").into());
        };
        order.push(waiting.remove(ready));
    }
    Ok(order)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A published package of version 0.1.0. Each dependency is `NAME REQUIREMENT`, and then its kind if it has one.
    pub(crate) fn package(name: &str, dependencies: &[&str]) -> Package {
        let dependency = |line: &&str| {
            let mut words = line.split(' ').map(String::from);
            let (name, req, kind) = (words.next().unwrap(), words.next().unwrap(), words.next());
            let path = name.starts_with("keelwork").then(|| name.clone().into());
            Dependency { name, req, kind, path }
        };
        let dependencies = dependencies.iter().map(dependency).collect();
        Package { name: name.into(), version: "0.1.0".into(), dependencies, ..Package::default() }
    }

    fn order(dev_dependency: &str) -> Result<String> {
        let packages = [
            package("keelwork", &["keelwork-web ^0.1.0", "serde ^1"]),
            package("keelwork-web", &["keelwork-core ^0.1.0", dev_dependency]),
            package("keelwork-core", &[]),
            Package { publish: Some(Vec::new()), ..package("keelwork-soak", &[]) },
        ];
        Ok(publishing_order(&packages)?.iter().map(|package| &*package.name).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn crates_follow_what_they_need_and_unpublished_ones_are_left_out() {
        assert_eq!(order("keelwork * dev").unwrap(), "keelwork-core keelwork-web keelwork");
    }

    #[test]
    fn versioned_dev_dependency_must_be_publishable_first() {
        for dependency in ["keelwork", "keelwork-soak"] {
            let error = order(&format!("{dependency} ^0.1.0 dev")).unwrap_err().to_string();
            assert!(error.contains(&format!("keelwork-web waits for {dependency} (dev)")), "{error}");
        }
    }
}

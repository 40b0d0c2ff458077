//! The shared version: where it is written, how it is raised, and what disagrees with it.

use std::str::FromStr;

use semver::Version;

use crate::Result;
use crate::workspace::Package;

const UNRELEASED: &str = "Unreleased";

#[derive(Debug, PartialEq)]
pub(super) enum Bump {
    Patch,
    Minor,
    Major,
    To(Version),
}

impl FromStr for Bump {
    type Err = String;

    fn from_str(level: &str) -> std::result::Result<Self, String> {
        Ok(match level {
            "patch" => Self::Patch,
            "minor" => Self::Minor,
            "major" => Self::Major,
            _ => match Version::parse(level) {
                Ok(version) if version.pre.is_empty() && version.build.is_empty() => Self::To(version),
                _ => return Err(format!("`{level}` is no level; give patch, minor, major or X.Y.Z")),
            },
        })
    }
}

impl Bump {
    pub(super) fn apply(&self, current: &Version) -> Result<Version> {
        let Version { major, minor, patch, .. } = *current;
        Ok(match self {
            Self::Patch => Version::new(major, minor, patch + 1),
            Self::Minor => Version::new(major, minor + 1, 0),
            Self::Major => Version::new(major + 1, 0, 0),
            Self::To(next) if next > current => next.clone(),
            Self::To(next) => return Err(format!("{next} is not later than {current}; give a later version").into()),
        })
    }
}

pub(super) fn tag(version: &Version) -> String {
    format!("v{version}")
}

/// The release before `version`, among the `tags` of this commit and its ancestors, one on each line.
pub(super) fn previous(tags: &str, version: &Version) -> Result<Option<Version>> {
    let released = tags.lines().filter_map(|tag| Version::parse(tag.strip_prefix('v')?).ok());
    match released.filter(|released| released != version).max() {
        Some(later) if later > *version => Err(format!("{later} is released and {version} is older; bump it").into()),
        earlier => Ok(earlier),
    }
}

/// A manifest, with `next` as the workspace's version and in each dependency on one of its crates.
pub(super) fn bump_manifest(manifest: &str, current: &Version, next: &Version) -> String {
    // The examples leave out the patch, as a user would.
    let spellings = |it: &Version| [it.to_string(), format!("{}.{}", it.major, it.minor)];
    let [old, new] = [current, next].map(|it| spellings(it).map(|it| format!("version = \"{it}\"")));
    let mut table = "";
    let lines = manifest.split_inclusive('\n').map(|line| {
        if line.starts_with('[') {
            table = line.trim_end();
        }
        let is_ours = match table {
            "[workspace.package]" => line.starts_with("version"),
            _ => table.ends_with("dependencies]") && line.contains("path = "),
        };
        if is_ours { line.replace(&old[0], &new[0]).replace(&old[1], &new[1]) } else { line.to_owned() }
    });
    lines.collect()
}

/// The changelog with `next` as its first heading. Notes that have not been released become its notes.
pub(super) fn bump_changelog(changelog: &str, current: &Version, is_released: bool, next: &Version) -> String {
    let Some((preamble, heading, rest)) = first_section(changelog) else {
        return format!("{}\n\n## {next}\n", changelog.trim_end());
    };
    if heading == UNRELEASED || (!is_released && heading == current.to_string()) {
        format!("{preamble}\n## {next}\n{rest}")
    } else {
        format!("{preamble}\n## {next}\n\n## {heading}\n{rest}")
    }
}

/// What is before the first version's heading, that heading, and all that follows it.
fn first_section(changelog: &str) -> Option<(&str, &str, &str)> {
    let (preamble, section) = changelog.split_once("\n## ")?;
    let (heading, rest) = section.split_once('\n').unwrap_or((section, ""));
    Some((preamble, heading.trim_end(), rest))
}

pub(super) fn changelog_fault(changelog: &str, version: &Version) -> Option<String> {
    match first_section(changelog) {
        Some((_, heading, rest)) if heading == version.to_string() => {
            let mut notes = rest.lines().take_while(|line| !line.starts_with("## "));
            let is_empty = notes.all(|line| line.trim().is_empty() || line.starts_with('#'));
            is_empty.then(|| format!("CHANGELOG.md says nothing under {version}; say what it offers"))
        }
        _ => Some(format!("the first heading of CHANGELOG.md is not `## {version}`; correct it, or use --bump")),
    }
}

pub(super) fn crate_faults(packages: &[Package], version: &Version) -> Vec<String> {
    let mut faults = Vec::new();
    for package @ Package { name, .. } in packages.iter().filter(|package| package.is_published()) {
        if package.version != version.to_string() {
            faults.push(format!("`{name}` is {}, not {version}; give it `version.workspace = true`", package.version));
        }
        for dependency in package.dependencies.iter().filter(|dependency| dependency.is_ours_and_packaged()) {
            if dependency.req != format!("^{version}") {
                faults.push(format!("`{name}` asks for `{}` {}, not {version}", dependency.name, dependency.req));
            }
        }
    }
    faults
}

/// Whether `source` gives a plugin a version by hand, where `manifest!` would give it its crate's.
pub(super) fn sets_a_plugins_version(source: &str) -> bool {
    let shipped = source.split("#[cfg(test)]\nmod tests").next().unwrap_or_default();
    let mut code = shipped.lines().filter(|line| !line.trim_start().starts_with("//"));
    shipped.contains("Plugin for ")
        && code.any(|line| line.contains("Manifest::new(") || line.contains("manifest.version = "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::tests::package;

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn bump_only_goes_up() {
        let bump = |level: &str| level.parse::<Bump>().ok()?.apply(&v("1.2.3")).ok();
        for (level, next) in [("patch", "1.2.4"), ("minor", "1.3.0"), ("major", "2.0.0"), ("1.10.0", "1.10.0")] {
            assert_eq!(bump(level), Some(v(next)));
        }
        for level in ["1.2.3", "0.9.0", "2.0", "2.0.0-rc.1", "more"] {
            assert_eq!(bump(level), None, "{level}");
        }
    }

    #[test]
    fn previous_release_is_the_latest_by_number() {
        assert_eq!(previous("v0.9.0\nv0.10.0\nv0.11.0\nvault\n", &v("0.11.0")).unwrap(), Some(v("0.10.0")));
        assert_eq!(previous("v0.1.0\n", &v("0.1.0")).unwrap(), None);
        assert!(previous("v0.2.0\n", &v("0.1.0")).is_err());
    }

    #[test]
    fn bump_leaves_other_crates_of_the_same_version_alone() {
        let manifest = |ours: &str| {
            format!(
                "[workspace.package]\nversion = \"{ours}\"\nrust-version = \"0.1.0\"\n\n[workspace.dependencies]\n\
                 keelwork = {{ version = \"{ours}\", path = \"crates/keelwork\" }}\nother = {{ version = \"0.1.0\" }}\n"
            )
        };
        assert_eq!(bump_manifest(&manifest("0.1.0"), &v("0.1.0"), &v("0.2.0")), manifest("0.2.0"));
    }

    #[test]
    fn bump_follows_into_an_examples_dependencies() {
        let manifest = |ours: &str| {
            format!(
                "[package]\nversion = \"0.1.0\"\n\n[dev-dependencies]\nother = {{ version = \"0.1\" }}\n\
                 keelwork = {{ version = \"{ours}\", path = \"../keelwork\" }}\n"
            )
        };
        assert_eq!(bump_manifest(&manifest("0.1"), &v("0.1.0"), &v("0.2.0")), manifest("0.2"));
        assert_eq!(bump_manifest(&manifest("0.1"), &v("0.1.0"), &v("0.1.1")), manifest("0.1"));
    }

    #[test]
    fn bump_takes_unreleased_notes_and_keeps_released_ones() {
        let bump = |log: &str, is_released| bump_changelog(log, &v("0.1.0"), is_released, &v("0.2.0"));
        assert_eq!(bump("# C\n\n## 0.1.0\n\n- a\n", false), "# C\n\n## 0.2.0\n\n- a\n");
        assert_eq!(bump("# C\n\n## 0.1.0\n\n- a\n", true), "# C\n\n## 0.2.0\n\n## 0.1.0\n\n- a\n");
        assert_eq!(bump("# C\n\n## Unreleased\n- b\n## 0.1.0\n- a\n", true), "# C\n\n## 0.2.0\n- b\n## 0.1.0\n- a\n");
    }

    #[test]
    fn changelog_must_open_with_notes_on_this_version() {
        assert_eq!(changelog_fault("# C\n\n## 0.2.0\n\n### Added\n- b\n", &v("0.2.0")), None);
        for log in ["# C\n", "# C\n## 0.1.0\n- a\n", "# C\n## 0.2.0\n### Added\n## 0.1.0\n- a\n", "# C\n## 0.2.01\n- a"]
        {
            assert!(changelog_fault(log, &v("0.2.0")).is_some(), "{log}");
        }
    }

    #[test]
    fn crate_or_dependency_of_another_version_is_a_fault() {
        let packages = [
            package("keelwork", &["keelwork-core ^0.1.0", "keelwork-conformance * dev", "serde ^1"]),
            package("keelwork-web", &["keelwork-core *"]),
            Package { version: "0.2.0".into(), ..package("keelwork-core", &[]) },
            Package { version: "0.0.0".into(), publish: Some(Vec::new()), ..package("xtask", &[]) },
        ];
        let expected = [
            "`keelwork-web` asks for `keelwork-core` *, not 0.1.0",
            "`keelwork-core` is 0.2.0, not 0.1.0; give it `version.workspace = true`",
        ];
        assert_eq!(crate_faults(&packages, &v("0.1.0")), expected);
    }

    #[test]
    fn plugin_must_take_its_crates_version() {
        assert!(sets_a_plugins_version("impl Plugin for Web {\n Manifest::new(\"web\", Version::new(1, 0, 0))"));
        assert!(!sets_a_plugins_version("impl Plugin for Web {\n // Not Manifest::new(..)\n manifest!(\"web\")"));
    }
}

//! The last release, and the breaks since it that the changelog admits.

use std::{fs, path::Path, path::PathBuf};

use semver::Version;
use serde::Deserialize;

use super::{git, version};
use crate::Result;
use crate::process::root;

const FILE: &str = "xtask/last-release.toml";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LastRelease {
    pub(super) version: Version,
    pub(super) commit: String,
    #[serde(default, rename = "break")]
    breaks: Vec<Break>,
}

/// One upgrade step, as it applies to that release's programs and reference pages.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Break {
    /// Words from the step in the changelog.
    step: String,
    /// The options, events, fields and error codes that are gone.
    #[serde(default)]
    removes: Vec<String>,
    /// The program that must change.
    path: Option<PathBuf>,
    /// The old text and the new. With none, `path` is an example that has been rewritten, and is left out.
    replace: Option<(String, String)>,
}

impl LastRelease {
    pub(super) fn read(current: &Version) -> Result<Self> {
        let last: Self = toml::from_str(&fs::read_to_string(root().join(FILE))?)?;
        let tagged = version::previous(&git::read("tag --merged HEAD --list v*")?, current)?;
        match tagged.filter(|tagged| *tagged > last.version) {
            Some(tagged) => Err(format!("{tagged} has been released; name it in {FILE}, and remove the breaks").into()),
            None => Ok(last),
        }
    }

    /// A sentence for each break whose step is not among the changelog's `steps`.
    pub(super) fn unlisted_breaks(&self, steps: &str) -> Vec<String> {
        let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let steps = one_line(steps);
        let unlisted =
            self.breaks.iter().filter(|it| it.step.trim().is_empty() || !steps.contains(&one_line(&it.step)));
        unlisted.map(|it| format!("{FILE} quotes \"{}\", which is not under \"Upgrading\"", it.step)).collect()
    }

    pub(super) fn removed_names(&self) -> Vec<&str> {
        self.breaks.iter().flat_map(|it| &it.removes).map(String::as_str).collect()
    }

    /// Takes the upgrade steps in `checkout`, a copy of that release.
    pub(super) fn upgrade(&self, checkout: &Path) -> Result {
        for Break { path, replace, .. } in &self.breaks {
            let Some(path) = path else { continue };
            let Some((old, new)) = replace else {
                fs::remove_dir_all(checkout.join(path))?;
                continue;
            };
            let text = fs::read_to_string(checkout.join(path))?;
            if !text.contains(old) {
                return Err(format!("{FILE} replaces `{old}`, which {} does not have", path.display()).into());
            }
            fs::write(checkout.join(path), text.replace(old, new))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_break(step: &str) -> LastRelease {
        let entry = format!("[[break]]\nstep = '{step}'\npath = 'page.md'\nreplace = ['old()', 'new()']");
        toml::from_str(&format!("version = '0.1.0'\ncommit = 'abc'\n{entry}")).unwrap()
    }

    #[test]
    fn break_must_quote_an_upgrade_step_however_its_lines_are_wrapped() {
        let steps = "- `old` is\n  now `new`.";
        assert!(with_break("`old` is now `new`").unlisted_breaks(steps).is_empty());
        assert_eq!(with_break("`old` is gone").unlisted_breaks(steps).len(), 1);
        assert_eq!(with_break("").unlisted_breaks(steps).len(), 1);
    }

    #[test]
    fn step_rewrites_its_program_and_fails_if_it_finds_nothing_to_rewrite() {
        let checkout = tempfile::tempdir().unwrap();
        let page = checkout.path().join("page.md");
        fs::write(&page, "a.old();").unwrap();
        with_break("step").upgrade(checkout.path()).unwrap();
        assert_eq!(fs::read_to_string(&page).unwrap(), "a.new();");
        assert!(with_break("step").upgrade(checkout.path()).unwrap_err().to_string().contains("does not have"));
    }
}

//! Holding a release to the two promises: what was stored opens, and what followed the manual keeps working.
//!
//! The first is checked by seeing that no released fixture has changed, since the tests open them all. For the second,
//! every option, event and error code in the released reference must remain, or have an upgrade step. So must each
//! change that the released programs need before the step `consumer` runs them.

use std::{collections::BTreeSet, fs};

use super::{git, last::LastRelease};
use crate::Result;
use crate::process::root;

const FIXTURES: &str = "xtask/reference/fixtures";
const REFERENCE: [&str; 3] = ["docs/reference/options.md", "docs/reference/events.md", "docs/reference/errors.md"];

pub(super) fn check(last: &LastRelease) -> Result {
    let commit = &last.commit;
    let changed = git::read(&format!("diff --name-only --no-renames --diff-filter=a {commit} HEAD -- {FIXTURES}"))?;
    if !changed.is_empty() {
        return Err(format!("a released fixture must never change; restore these from {commit}:\n{changed}").into());
    }

    let changelog = fs::read_to_string(root().join("CHANGELOG.md"))?;
    let mut faults = last.unlisted_breaks(upgrade_steps(&changelog));
    for page in REFERENCE {
        let released = git::read(&format!("show {commit}:{page}"))?;
        let lost = lost_names(&released, &fs::read_to_string(root().join(page))?, &last.removed_names());
        faults.extend(lost.iter().map(|name| format!("{page} has lost `{name}`, and no break lists it")));
    }
    crate::none_of(faults)
}

/// The text under "Upgrading" in the changelog's newest section.
fn upgrade_steps(changelog: &str) -> &str {
    let newest = changelog.split("\n## ").nth(1).unwrap_or_default();
    newest.split("\n### ").find_map(|part| part.strip_prefix("Upgrading")).unwrap_or_default()
}

fn lost_names(released: &str, current: &str, removed: &[&str]) -> Vec<String> {
    let current = names(current);
    let is_lost = |name: &String| !current.contains(name) && !removed.contains(&name.as_str());
    names(released).into_iter().filter(is_lost).collect()
}

/// The name in each heading of a reference page, and in the first column of its tables. An option or a field has its
/// heading in front, as an error code has already.
fn names(page: &str) -> BTreeSet<String> {
    let mut heading = "";
    let mut names = BTreeSet::new();
    for line in page.lines() {
        let Some((before, rest)) = line.split_once('`') else { continue };
        let name = rest.split('`').next().unwrap_or_default().trim_end_matches('?');
        if before.starts_with('#') {
            heading = name;
            names.insert(name.to_owned());
        } else if before == "| " {
            let prefix = format!("{heading}.");
            names.insert(format!("{prefix}{}", name.strip_prefix(&prefix).unwrap_or(name)));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_releases_upgrade_steps_count() {
        let changelog = "# C\n\n## 0.3.0\n\n### Added\n- a\n\n### Upgrading\n- b\n\n## 0.2.0\n\n### Upgrading\n- c\n";
        assert_eq!(upgrade_steps(changelog).trim(), "- b");
        assert_eq!(upgrade_steps(&changelog.replacen("### Upgrading", "### Fixed", 1)), "");
    }

    #[test]
    fn name_that_leaves_the_reference_needs_an_upgrade_step() {
        let released = "## `loop`\n| `steps` | the `most` |\n| `tries` | x |\n## `web`\n| `steps` | x |";
        let current = "## `loop`\n| `tries` | y |\n## `web`\n| `steps` | x |\n| `new` | x |";
        assert_eq!(lost_names(released, current, &["steps", "web.steps"]), ["loop.steps"]);
        assert!(lost_names(released, current, &["loop.steps"]).is_empty());
    }
}

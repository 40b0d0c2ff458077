//! Holding a release to the two promises: what was stored opens, and what followed the manual keeps working.
//!
//! The first is checked by seeing that no released fixture has changed, since the tests open them all. For the second,
//! every option, event and error code in the released reference must remain, or be named in an upgrade step. So must each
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
    let steps = upgrade_steps(&changelog);
    let mut faults = last.unlisted_breaks(steps);
    for page in REFERENCE {
        let released = git::read(&format!("show {commit}:{page}"))?;
        let lost = lost_names(&released, &fs::read_to_string(root().join(page))?, steps);
        faults.extend(lost.iter().map(|name| format!("{page} has lost {name}, and no upgrade step names it")));
    }
    crate::none_of(faults)
}

/// The text under "Upgrading" in the changelog's newest section.
fn upgrade_steps(changelog: &str) -> &str {
    let newest = changelog.split("\n## ").nth(1).unwrap_or_default();
    newest.split("\n### ").find_map(|part| part.strip_prefix("Upgrading")).unwrap_or_default()
}

fn lost_names(released: &str, current: &str, steps: &str) -> Vec<String> {
    let is_in_a_step = |heading: &str, name: &str| {
        // A step that names an event speaks for its fields too.
        let event = heading.contains('.').then(|| heading.to_owned());
        let spellings = [name.to_owned(), format!("{heading}.{name}")].into_iter().chain(event);
        spellings.into_iter().any(|spelling| steps.contains(&format!("`{spelling}`")))
    };
    let released = names(released);
    let current = names(current);
    let lost = released.difference(&current).filter(|(heading, name)| !is_in_a_step(heading, name));
    lost.map(|(heading, name)| format!("`{name}` of `{heading}`")).collect()
}

/// The name in each heading of a reference page and in the first column of its tables, with the heading that it is under.
fn names(page: &str) -> BTreeSet<(&str, &str)> {
    let mut heading = "";
    let mut names = BTreeSet::new();
    for line in page.lines() {
        let Some((before, rest)) = line.split_once('`') else { continue };
        let name = rest.split('`').next().unwrap_or_default().trim_end_matches('?');
        if before.starts_with('#') {
            heading = name;
        }
        if before.starts_with('#') || before == "| " {
            names.insert((heading, name));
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
        assert_eq!(lost_names(released, current, ""), ["`steps` of `loop`"]);
        assert!(lost_names(released, current, "- `loop.steps` is gone.").is_empty());
    }
}

//! Each invariant of the architecture names tests that exist.

use std::{fs, path::Path};

use crate::page::{Page, root};

fn rust_under(path: &Path) -> String {
    if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| rust_under(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|it| it == "rs") {
        fs::read_to_string(path).unwrap()
    } else {
        String::new()
    }
}

#[test]
fn every_invariant_names_tests_that_exist() {
    let source = rust_under(&root().join("crates")) + &rust_under(&root().join("conformance/src"));
    let page = Page::read("docs/architecture.md");
    let is_numbered = |line: &&String| line.split('|').nth(1).is_some_and(|cell| cell.trim().parse::<u32>().is_ok());
    let invariants: Vec<_> = page.prose.iter().filter(is_numbered).collect();
    assert!(!invariants.is_empty(), "the table of invariants has changed its form");
    for invariant in invariants {
        let tests: Vec<_> = invariant.split('|').nth(3).unwrap().split('`').skip(1).step_by(2).collect();
        assert!(!tests.is_empty(), "no test is named in: {invariant}");
        for test in tests {
            assert!(source.contains(&format!("fn {test}(")), "there is no test `{test}`");
        }
    }
}

//! No Rust in the manual escapes the compiler.

use std::fs;

use crate::page::{Block, Page, root};

const RUST_TAGS: &[&str] = &["rust", "rust,no_run", "rust,test_harness", "rust,test_harness,no_run"];
const OTHER_TAGS: &[&str] = &["js", "json", "markdown", "mermaid", "sh", "sql", "text", "toml"];
const RUST_OPENINGS: &[&str] = &["#[", "async fn ", "fn ", "impl ", "let ", "pub ", "struct ", "use "];

fn fault(block: &Block) -> Option<&'static str> {
    let has_line = |test: fn(&str) -> bool| block.code.lines().map(str::trim).any(test);
    if OTHER_TAGS.contains(&&*block.tag) {
        let is_rust = has_line(|line| RUST_OPENINGS.iter().any(|opening| line.starts_with(opening)));
        is_rust.then_some("this looks like Rust; tag it `rust`")
    } else if !RUST_TAGS.contains(&&*block.tag) {
        Some("this tag is not one of RUST_TAGS or OTHER_TAGS")
    } else if has_line(|line| line == "#" || line.starts_with("# ")) {
        Some("a forge shows hidden lines; write whole items")
    } else {
        // A plain doctest drops test items before it checks them.
        let has_tests = has_line(|line| line.ends_with("test]") || line.contains("(test)") || line.contains("_tests!"));
        (has_tests && !block.tag.contains("test_harness")).then_some("tests are compiled only with `test_harness`")
    }
}

#[test]
fn every_page_is_compiled() {
    for folder in ["docs", "docs/reference"] {
        for entry in fs::read_dir(root().join(folder)).unwrap() {
            let page = format!("{folder}/{}", entry.unwrap().file_name().display());
            let is_covered = !page.ends_with(".md") || example_manual::PAGES.contains(&&*page);
            assert!(is_covered, "add {page} to docs/examples/manual/src/lib.rs");
        }
    }
}

#[test]
fn every_rust_block_is_compiled_as_it_is_shown() {
    let blocks = Page::all().flat_map(|page| page.blocks);
    let faults: Vec<_> = blocks.filter_map(|block| Some(format!("{}: {}", block.place, fault(&block)?))).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn block_that_would_escape_the_compiler_is_noticed() {
    for (tag, code) in [
        ("rust,ignore", "fn main() {}"),
        ("rs", "fn main() {}"),
        ("text", "let agent = keelwork::standard();"),
        ("rust", "# use keelwork::Tool;"),
        ("rust", "#[tokio::test]\nasync fn works() {}"),
    ] {
        let page = Page::parse("page.md", &format!("```{tag}\n{code}\n```"));
        assert!(fault(&page.blocks[0]).is_some(), "{tag}: {code}");
    }
}

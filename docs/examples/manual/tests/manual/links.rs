//! Relative links lead to files and headings that exist.

use crate::page::{Page, root};

/// The targets of the page's inline links and images, outside code.
fn targets(page: &Page) -> Vec<String> {
    page.text().split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0.to_owned())).collect()
}

/// The anchors that a forge gives to the page's headings.
fn anchors(page: &Page) -> impl Iterator<Item = String> {
    page.prose.iter().filter(|line| line.starts_with('#')).map(|heading| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|&it| it.is_alphanumeric() || it == '-' || it == '_').collect()
    })
}

fn resolves(page: &Page, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    if file.is_empty() {
        return anchors(page).any(|it| it == anchor);
    }
    let path = page.path.with_file_name(file);
    root().join(&path).exists() && (anchor.is_empty() || anchors(&Page::read(path)).any(|it| it == anchor))
}

fn broken(page: &Page) -> Vec<String> {
    let relative = targets(page).into_iter().filter(|target| !target.contains("://"));
    relative.filter(|target| !resolves(page, target)).map(|it| format!("{}: {it}", page.path.display())).collect()
}

#[test]
fn every_relative_link_resolves() {
    let broken: Vec<_> = Page::all().flat_map(|page| broken(&page)).collect();
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn missing_file_or_heading_is_noticed() {
    let text = "# `keelwork.toml`\n[a](#keelworktoml) [b](#gone) [c](gone.md) [d](../README.md#gone) [e](../README.md)";
    let broken = broken(&Page::parse("docs/a.md", text));
    assert_eq!(broken, ["docs/a.md: #gone", "docs/a.md: gone.md", "docs/a.md: ../README.md#gone"]);
}

#[test]
fn readme_leads_to_every_page() {
    let linked = targets(&Page::read("README.md"));
    for page in example_manual::PAGES.iter().filter(|page| **page != "README.md") {
        assert!(linked.iter().any(|target| target == page), "add {page} to the README's table");
    }
}

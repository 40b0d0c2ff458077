//! The `write` and `edit` tools.

use std::{io::Read, sync::Arc};

use keelwork::message::ToolStatus;
use keelwork_workspace::FileDiff;
use keelwork_workspace::fs::{FileSystem, MemoryFileSystem, WorkspacePath};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::fixture::{Fixture, builder, edits, utf16};
use crate::site::{Site, assert_has};

/// Each case is a file, `old`, `new`, and the file afterwards.
async fn check(cases: &[(&str, &str, &str, &str)]) {
    let fixture = Fixture::with(&[]).await;
    for (before, old, new, after) in cases {
        fixture.put("file", before);
        fixture.ok("edit", edits("file", &[(old, new)])).await;
        assert_eq!(fixture.text("file"), *after, "replacing {old:?} in {before:?}");
    }
}

#[tokio::test]
async fn write_creates_folders_and_both_keep_the_mode() {
    let fixture = Fixture::with(&[]).await;
    assert_has(&fixture.ok("write", json!({"path": "a/b/run", "content": "one\n"})).await, "Created `a/b/run`");
    fixture.host("chmod 750 a/b/run");
    fixture.ok("write", json!({"path": "a/b/run", "content": "two\n"})).await;
    fixture.ok("edit", edits("a/b/run", &[("two", "three")])).await;
    assert_eq!((fixture.text("a/b/run"), fixture.names("a/b")), ("three\n".into(), vec!["run".into()]));
    assert_has(&fixture.host("ls -l a/b/run"), "-rwxr-x---");
    fixture.host("chmod 444 a/b/run");
    fixture.fails("write", json!({"path": "a/b/run", "content": ""}), "permissions that forbid").await;
    for path in ["a", "new/", ""] {
        fixture.fails("write", json!({"path": path, "content": ""}), "is a folder").await;
    }
}

#[tokio::test]
async fn the_host_gets_a_diff() {
    let fixture = Fixture::with(&[("file", "a\nb\nc\n")]).await;
    let diff = FileDiff::of(&fixture.call("edit", edits("file", &[("b\n", "x\ny\n")])).await).unwrap();
    assert_eq!(diff.diff, "--- a/file\n+++ b/file\n@@ -1,3 +1,4 @@\n a\n-b\n+x\n+y\n c\n");
    assert_eq!((diff.added, diff.removed, diff.created, diff.cut), (2, 1, false, false));
    let big =
        FileDiff::of(&fixture.call("write", json!({"path": "big", "content": "line\n".repeat(60_000)})).await).unwrap();
    assert_eq!((big.added, big.created, big.cut, big.diff.len()), (60_000, true, true, 256 << 10));
}

#[tokio::test]
async fn edits_are_matched_against_the_original_and_apply_all_or_not_at_all() {
    let fixture = Fixture::with(&[("file", "left\nright\naaa\nleft over\n")]).await;
    for (pairs, why) in [
        (&[("right", "x"), ("left", "y")][..], "Edit 2: `old` is not unique: it is at lines 1, 4"),
        (&[("aa", "b")], "is not unique"),
        (&[("right", "wrong"), ("wrong", "x")], "Edit 2: `old` is not in the file"),
        (&[("right\naaa", "x"), ("ight", "y")], "Edits 1 and 2 overlap"),
        (&[("", "x")], "`old` is empty"),
        (&[], "between 1 and 100"),
    ] {
        fixture.fails("edit", edits("file", pairs), why).await;
        assert_eq!(fixture.text("file"), "left\nright\naaa\nleft over\n");
    }
    fixture.ok("edit", edits("file", &[("right\n", "left\n"), ("left\n", "right\n")])).await;
    assert_eq!(fixture.text("file"), "right\nleft\naaa\nleft over\n");
    fixture.fails("edit", edits("none", &[("a", "b")]), "does not exist").await;
}

#[tokio::test]
async fn line_endings_and_marks_outside_the_match_are_kept() {
    check(&[
        ("\u{feff}a\r\nb\r\nc", "a\nb", "x\ny\nz", "\u{feff}x\r\ny\r\nz\r\nc"),
        ("a\nb\r\nc\r\nd\n", "b\nc", "x\ny", "a\nx\r\ny\r\nd\n"),
        ("a\r\nb\r\n", "\nb\n", "\n", "a\r\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\n", "a\r\nb", "b\r\na", "b\r\na\r\n"),
        ("a\nb\n", "a", "x\r\ny", "x\ny\nb\n"),
        ("a\nb", "b", "b\r\nc", "a\nb\nc"),
        ("", "", "first\r\n", "first\r\n"),
        ("", "", "first\n", "first\n"),
    ])
    .await;
}

#[tokio::test]
async fn a_near_miss_is_fitted_to_the_file() {
    check(&[
        ("a  \nb\t\nc \n", "a\nb", "a\nB", "a  \nB\t\nc \n"),
        ("x = “hi”;  y\n", "x = \"hi\";", "x = 1;", "x = 1;  y\n"),
        ("f('a')\ng('b')\n", "f(\"a\")\ng(\"b\")", "f(\"a\")\nh()", "f('a')\nh()\n"),
        ("let  a =\u{a0}1;\r\n", "let a = 1;\n", "let a = 2;\n", "let a = 2;\r\n"),
        (
            "def f():\n    if x:\n        y\n",
            "if x:\n    y",
            "if x:\n    y\nz",
            "def f():\n    if x:\n        y\n    z\n",
        ),
        ("    if x: \n        y\n", "if x:\n        y", "if w:\n        y\n    z", "    if w:\n        y\n    z\n"),
        ("\tif x {\n\t\ty\n", "    if x {\n        y", "    if x {\n            z\n}", "\tif x {\n\t\t\tz\n}\n"),
        ("a\n\tb\nc\n", "    b\n", "", "a\nc\n"),
        ("a\n\tb\nc\n", "    b", "    b\n        d", "a\n\tb\n\t\td\nc\n"),
        ("a \n  b\nc\n", "\n b", "\n x", "a \n  x\nc\n"),
    ])
    .await;
}

#[tokio::test]
async fn a_near_miss_must_be_unique_whole_and_nested_alike() {
    let fixture = Fixture::with(&[("file", "f( 'a' )\nf(  'a' )\nprefix\nif x:\n    y\nz\n")]).await;
    fixture.fails("edit", edits("file", &[("f( \"a\" )", "")]), "is not unique").await;
    fixture.fails("edit", edits("file", &[("  fix", "")]), "is not in the file").await;
    fixture.fails("edit", edits("file", &[("if x:\n    y\n    z", "")]), "is not in the file").await;
}

#[tokio::test]
async fn an_indented_near_miss_is_not_the_tail_of_another_line() {
    let commented = "    # debug(x)\n    save()\n";
    let fixture = Fixture::with(&[("file", commented)]).await;
    fixture.fails("edit", edits("file", &[("    debug(x)\n", "")]), "is not in the file").await;
    assert_eq!(fixture.text("file"), commented);
    check(&[("\t# debug(x)\n\tdebug(x)\n", "    debug(x)\n", "", "\t# debug(x)\n")]).await;
}

#[tokio::test]
async fn a_miss_shows_the_closest_lines() {
    let filler = "import os\n".repeat(40);
    let fixture =
        Fixture::with(&[("file", &format!("{filler}def total(items):\n    return sum(items)\n{filler}"))]).await;
    let miss = edits("file", &[("def total(values):\n    return sum(values)", "")]);
    fixture
        .fails("edit", miss, "start at line 40:\nimport os\ndef total(items):\n    return sum(items)\nimport os")
        .await;
}

#[tokio::test]
async fn a_file_keeps_its_encoding() {
    let fixture = Fixture::with(&[("binary", "a\0")]).await;
    for (before, after) in [
        (utf16("café\r\nold\r\n", u16::to_le_bytes), utf16("café\r\nné\r\n", u16::to_le_bytes)),
        (utf16("old 🙂", u16::to_be_bytes), utf16("né 🙂", u16::to_be_bytes)),
        (b"Gr\xfc\xdfe old".to_vec(), b"Gr\xfc\xdfe n\xe9".to_vec()),
    ] {
        fixture.put("file", before);
        fixture.ok("edit", edits("file", &[("old", "né")])).await;
        assert_eq!(std::fs::read(fixture.root.join("file")).unwrap(), after);
    }
    fixture.fails("edit", edits("file", &[("né", "🙂")]), "cannot hold the new text").await;
    fixture.fails("edit", edits("binary", &[("a", "b")]), "is a binary file").await;
}

/// The status of one edit of a file in memory, and the file afterwards.
fn edited(before: &str, old: &str, new: &str) -> (ToolStatus, String) {
    let (fs, path) = (Arc::new(MemoryFileSystem::new()), WorkspacePath::new("file").unwrap());
    fs.write(&path, before.as_bytes()).unwrap();
    let status = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let fixture = Fixture::on(Site::new(), |site| builder(site.workspace().file_system(fs.clone()))).await;
        fixture.call("edit", edits("file", &[(old, new)])).await.status
    });
    let mut after = String::new();
    fs.open(&path).unwrap().read_to_string(&mut after).unwrap();
    (status, after)
}

const NOISE: &str = "([ab\t\n\r é“'\u{a0}]|\r\n){0,12}";

proptest! {
    #![proptest_config(Config {
        cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn bytes_outside_the_match_are_kept(before in NOISE, inside in NOISE, after in NOISE, loosely: bool) {
        let (quote, ending) = if loosely { ("\"", " \n") } else { ("“", "\n") };
        let old = inside.replace('“', quote).replace("\r\n", ending);
        prop_assume!(!inside.contains("\r\r"));
        let result = edited(&format!("{before}|<{inside}>{after}"), &format!("<{old}>"), "new");
        prop_assert_eq!(result, (ToolStatus::Ok, format!("{before}|new{after}")));
    }

    #[test]
    fn any_edit_succeeds_or_changes_nothing(file in NOISE, old in "[ab\t\n\r é\"]{0,4}", new in NOISE) {
        let (status, after) = edited(&file, &old, &new);
        prop_assert!(status == ToolStatus::Ok || status == ToolStatus::Error && after == file);
    }
}

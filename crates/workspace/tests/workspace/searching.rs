//! The `ls`, `find` and `grep` tools.

use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, assert_has};

/// A search's result less the tool's own lines.
async fn matches(fixture: &Fixture, tool: &str, arguments: serde_json::Value) -> String {
    fixture.ok(tool, arguments).await.lines().filter(|line| !line.starts_with('[')).collect::<Vec<_>>().join("\n")
}

async fn project() -> Fixture {
    let rules = [(".gitignore", "\u{feff}/target/\r\n*.log\r\n"), ("src/.gitignore", "!keep.log\n/made.rs\n")];
    let files = "src/main.rs src/made.rs src/keep.log src/deep/made.rs src.txt run.log target/out.rs .github/ci.yml \
        .git/config local.rs";
    let files: Vec<_> = files.split(' ').map(|path| (path, "needle\n")).chain(rules).collect();
    let fixture = Fixture::with(&files).await;
    fixture.put(".git/info/exclude", "local.rs");
    fixture
}

#[tokio::test]
async fn all_three_are_sorted_and_respect_ignore_files() {
    let fixture = project().await;
    let top = ".github/\n.gitignore\nsrc.txt\nsrc/\n[3 ignored entries are not shown.]";
    for arguments in [json!({}), json!({"path": null}), json!({"path": ""}), json!({"path": fixture.root})] {
        assert_eq!(fixture.ok("ls", arguments).await, top);
    }
    assert_eq!(
        matches(&fixture, "find", json!({"pattern": "*.{rs,log}"})).await,
        "src/deep/made.rs\nsrc/keep.log\nsrc/main.rs"
    );
    let found = matches(&fixture, "grep", json!({"pattern": "needle"})).await.replace(":1:needle", "");
    assert_eq!(found, ".github/ci.yml\nsrc.txt\nsrc/deep/made.rs\nsrc/keep.log\nsrc/main.rs");
}

#[tokio::test]
async fn rules_from_above_hold_in_a_folder_but_what_is_named_is_searched() {
    let fixture = project().await;
    fixture.put("src/deep/other.log", "needle");
    assert_eq!(matches(&fixture, "find", json!({"pattern": "", "path": "src/deep"})).await, "src/deep/made.rs");
    assert_eq!(fixture.ok("ls", json!({"path": "target"})).await, "out.rs");
    assert_eq!(fixture.ok("grep", json!({"pattern": "needle", "path": "run.log"})).await, "run.log:1:needle");
}

#[tokio::test]
async fn globs_match_names_or_paths() {
    let fixture = project().await;
    let absolute = format!("{}/src/*.rs", fixture.root.display());
    for (pattern, path) in [("src/*.rs", ""), ("./src/*.rs", "src"), ("./*.rs", "src"), ("MAIN", ""), (&absolute, "")] {
        assert_eq!(
            matches(&fixture, "find", json!({"pattern": pattern, "path": path})).await,
            "src/main.rs",
            "{pattern}"
        );
    }
    let others = fixture.ok("grep", json!({"pattern": "needle", "path": "src", "glob": "!*.rs"})).await;
    assert_eq!(others, "src/keep.log:1:needle");
    assert_has(&fixture.ok("find", json!({"pattern": "*.py"})).await, "No file");
    fixture.fails("find", json!({"pattern": "{a"}), "the glob is invalid").await;
}

#[tokio::test]
async fn grep_takes_case_literals_and_context() {
    let fixture = Fixture::with(&[("a", "1\n2\nf(X\n4\nf(x\n6\n7\n"), ("binary", "f(x\0")]).await;
    let nulls = json!({"pattern": "x", "path": null, "glob": "", "ignore_case": null, "literal": null, "context": 0});
    assert_eq!(fixture.ok("grep", nulls).await, "a:5:f(x");
    let around =
        fixture.ok("grep", json!({"pattern": "f(x", "literal": true, "ignore_case": true, "context": 1})).await;
    assert_eq!(around, "a-2-2\na:3:f(X\na-4-4\na:5:f(x\na-6-6");
    assert_eq!(fixture.ok("grep", json!({"pattern": "absent"})).await, "No matches.");
    fixture.fails("grep", json!({"pattern": "f(x"}), "set literal to true").await;
}

#[tokio::test]
async fn a_long_line_is_shown_around_its_match_and_a_name_cannot_forge_a_line() {
    let fixture = Fixture::with(&[("x\ny", &format!("{0}needle{0}", "é".repeat(5000)))]).await;
    let found = fixture.ok("grep", json!({"pattern": "needle"})).await;
    assert!(found.starts_with("x\\ny:1:[…]é") && found.contains("needle") && found.len() < 600, "{found}");
}

#[tokio::test]
async fn each_is_cut_at_its_limit_and_says_so() {
    let fixture = Fixture::with(&[]).await;
    (0..1001).for_each(|number| fixture.put(format!("{number:04}"), "needle"));
    for (tool, pattern, limit, suffix) in
        [("ls", "", 500, ""), ("find", "*", 1000, ""), ("grep", "e", 100, ":1:needle")]
    {
        let text = fixture.ok(tool, json!({"pattern": pattern})).await;
        let (shown, note) = text.rsplit_once('\n').unwrap();
        assert_eq!(shown, (0..limit).map(|number| format!("{number:04}{suffix}")).collect::<Vec<_>>().join("\n"));
        assert_has(note, &format!("[Cut at {limit} "));
    }
    let exactly = fixture.ok("grep", json!({"pattern": "e", "glob": "00*"})).await;
    assert!(exactly.lines().count() == 100 && !exactly.contains("Cut"));
}

#[tokio::test]
async fn a_named_folder_is_searched_however_it_is_ignored() {
    for rules in [
        (".gitignore", "*"),
        (".gitignore", "build/**"),
        (".gitignore", "build/*"),
        (".gitignore", "build/\n*.o"),
        ("build/.gitignore", "*"),
    ] {
        let fixture = Fixture::with(&[rules, ("build/deep/a.o", "needle")]).await;
        for path in ["build", "build/deep"] {
            let found = fixture.ok("grep", json!({"pattern": "needle", "path": path})).await;
            assert_eq!(found, "build/deep/a.o:1:needle", "{rules:?} in {path}");
            assert_eq!(fixture.ok("find", json!({"pattern": "*.o", "path": path})).await, "build/deep/a.o");
        }
    }
}

#[tokio::test]
async fn rules_that_list_a_projects_files_still_hold() {
    for (rules, path) in [("/*\n!/src\n*.o", ""), ("*\n!*/\n!*.rs", ""), ("*\n!*/\n!*.rs", "src")] {
        let fixture = Fixture::with(&[(".gitignore", rules), ("src/a.rs", ""), ("src/a.o", ""), ("out/b", "")]).await;
        assert_eq!(matches(&fixture, "find", json!({"pattern": "*", "path": path})).await, "src/a.rs", "{rules:?}");
    }
}

#[tokio::test]
async fn a_search_says_what_it_skipped_as_ignored() {
    let fixture = project().await;
    let note = |names| format!("[Skipped as ignored: {names}. To search one, give it as the path.]");
    assert_has(&fixture.ok("find", json!({"pattern": "run.log"})).await, &note("run.log, target/"));
    assert_has(
        &fixture.ok("grep", json!({"pattern": "needle"})).await,
        &note("local.rs, run.log, src/made.rs, target/"),
    );
    assert_eq!(
        fixture.ok("grep", json!({"pattern": "needle", "path": "src", "glob": "*.log"})).await,
        "src/keep.log:1:needle"
    );
}

#[tokio::test]
async fn further_matches_in_a_long_line_are_counted() {
    let fixture = Fixture::with(&[("rows", &["needle"; 3].join(&".".repeat(2000)))]).await;
    assert_has(&fixture.ok("grep", json!({"pattern": "needle"})).await, "[2 more matches in this line");
}

#[tokio::test]
async fn ignore_files_above_the_workspace_hold_up_to_the_top_of_its_repository() {
    let rules = [
        ("../.gitignore", "*.rs"),
        (".gitignore", "*.log\n/apps/web/out\n/made\nscratch/"),
        ("apps/.gitignore", "!keep.log"),
    ];
    let site = Site::with(&rules);
    site.host("git init -q; mkdir -p apps/web/{out,made} scratch; touch apps/web/{a.rs,a.log,keep.log,out/a,made/a} scratch/a.log");
    for (root, listed) in [("apps/web", "a.rs\nkeep.log\nmade/a"), ("scratch", "a.log")] {
        let workspace = keelwork_workspace::Workspace::at(site.root.join(root));
        let fixture = Fixture::on(Site::new(), |_| builder(workspace)).await;
        assert_eq!(matches(&fixture, "find", json!({"pattern": "*"})).await, listed);
    }
}

//! A whole agent at work in the sandbox.

use keelwork_conformance::Step;
use keelwork_workspace::{CommandReport, shell::Exit};
use serde_json::json;

use crate::fixture::{Fixture, builder, edits, write};
use crate::site::{Site, assert_has};

const SOURCE: &str = "def mean(values: list[float]) -> float:\n    return sum(values) / (len(values) + 1)\n";
const TEST: &str = "import unittest\nfrom stats import mean\n\n\nclass Mean(unittest.TestCase):\n    \
    def test_mean(self) -> None:\n        self.assertEqual(mean([2, 4]), 3)\n";

#[tokio::test]
async fn a_model_mends_a_failing_test_and_undo_restores_the_repository() {
    let site = Site::with(&[("stats.py", SOURCE), ("test_stats.py", TEST)]);
    site.host("git init -q; git add .; git -c user.name=Test -c user.email=test@example.invalid commit -qm first");
    let test = Step::call("bash", json!({"command": "python3 -B -m unittest"}));
    let steps = vec![
        Step::call("grep", json!({"pattern": "def mean"})).and_call("read", json!({"path": "stats.py"})),
        test.clone(),
        Step::call("edit", edits("stats.py", &[("(len(values) + 1)", "len(values)")])),
        write("docs/CHANGES.md", "The mean is right.\n"),
        test,
    ];
    let workspace = site.workspace();
    let fixture = Fixture::after(site, workspace, steps).await;

    let [found, read, failing, _, _, passing] = &fixture.results().await[..] else { panic!("six calls were made") };
    assert_has(&found.parts.text(), "stats.py:1:def mean");
    assert_eq!(read.parts.text(), SOURCE);
    assert_has(&failing.parts.text(), "AssertionError: 2.0 != 3");
    assert_eq!([failing, passing].map(|run| CommandReport::of(run).unwrap().exit), [Exit::Code(1), Exit::Code(0)]);
    assert_eq!(fixture.host("git status --short"), " M stats.py\n?? docs/\n");

    assert!(fixture.undo().await.unwrap().is_complete());
    assert_eq!(fixture.host("git status --short"), "");
    assert_eq!(fixture.names(""), [".git", "stats.py", "test_stats.py"]);
}

#[tokio::test]
async fn the_shell_is_sandboxed_by_default_and_never_falls_back() {
    let fixture = Fixture::on(Site::new(), |site| builder(site.workspace())).await;
    assert_has(&fixture.ok("bash", json!({"command": "cd ../outside"})).await, "No such file");

    let fixture = Fixture::on(Site::new(), |site| builder(site.workspace_with(&[("PATH", "/nowhere")]))).await;
    fixture.fails("bash", json!({"command": ": >ran"}), "Install the package bubblewrap").await;
    assert!(fixture.names("").is_empty());
}

#[tokio::test]
async fn a_command_dies_with_its_host() {
    let name = "sandboxed::agent::a_command_dies_with_its_host";
    crate::host_death::leaves_nothing_running_and_can_be_undone(name, true).await;
}

//! The files of which undo has no copy.

use keelwork_workspace::Workspace;
use serde_json::json;

use crate::fixture::{Fixture, KEY, builder};
use crate::site::{Site, assert_has};

fn with_little_room(site: &Site) -> Workspace {
    site.workspace().configure(|options| options.max_undo_mib = 1)
}

#[tokio::test]
async fn they_are_read_only_and_the_result_says_why() {
    let site = Site::with(&[("keyed", KEY), ("notes", "old")]);
    site.host("mkdir data; truncate -s 2M data/large");
    let fixture = Fixture::on(site, |site| builder(with_little_room(site))).await;
    let result = fixture.bash("echo >keyed; rm data/large; mv data other; echo new >notes").await;
    assert_has(&result, "`data/large` does not fit in `workspace.max_undo_mib`");
    assert_has(&result, "`keyed` holds a known secret");
    assert_has(&result, "protect_uncopied = false");
    assert_eq!([fixture.text("keyed"), fixture.text("notes")], [KEY, "new\n"]);
    assert_eq!(fixture.text("data/large").len(), 2 << 20);
    assert_eq!(fixture.bash("wc -c <data/large").await, "2097152\n");
}

#[tokio::test]
async fn an_option_or_more_room_lifts_that() {
    let site = Site::new();
    site.host("truncate -s 2M first second");
    let unprotected = with_little_room(&site).configure(|options| options.sandbox.protect_uncopied = false);
    for (workspace, file) in [(unprotected, "first"), (site.workspace(), "second")] {
        let agent = builder(workspace).build().await.unwrap();
        let session = agent.session("user", "work").await.unwrap();
        session.call("bash", json!({"command": format!("rm {file}")})).await.unwrap();
        assert!(!site.has(file));
        agent.shutdown(std::time::Duration::from_secs(10)).await.unwrap();
    }
}

#[tokio::test]
async fn many_are_protected_by_their_folder() {
    let site = Site::with(&[("data/notes", "old")]);
    site.host("mkdir data/raw; truncate -s 2M data/raw/{1..500}");
    let fixture = Fixture::on(site, |site| builder(with_little_room(site))).await;
    assert_has(&fixture.bash("rm data/raw/250 data/notes").await, "`data/raw` does not fit");
    assert!(fixture.has("data/raw/250") && !fixture.has("data/notes"));
}

#[tokio::test]
async fn no_command_runs_if_no_copy_can_be_kept() {
    let site = Site::with(&[("../outside/file", ""), ("notes", "old")]);
    let fixture = Fixture::on(site, |site| builder(site.workspace().home(site.outside.join("file/home")))).await;
    fixture.fails("bash", json!({"command": "rm notes"}), "protect_uncopied = false").await;
    assert!(fixture.has("notes"));
}

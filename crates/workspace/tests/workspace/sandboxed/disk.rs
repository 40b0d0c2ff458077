//! Commands that would fill the disk.

use keelwork_workspace::Workspace;
use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, assert_has};

/// Any disk has less free than this workspace must leave.
fn on_a_full_disk(site: &Site) -> Workspace {
    site.workspace().configure(|options| options.sandbox.min_free_disk_mib = Some(u32::MAX))
}

#[tokio::test]
async fn a_runaway_is_killed_and_what_it_wrote_can_be_removed() {
    let fixture = Fixture::on(Site::new(), |site| builder(on_a_full_disk(site))).await;
    let runaway = "for n in {1..1000}; do head -c 4M /dev/zero >part$n; sleep 0.01; done";
    assert_has(&fixture.bash(runaway).await, "Killed: the disk was nearly full");
    assert!(fixture.has("part1") && !fixture.has("part1000"));
    fixture.bash("rm part*").await;
    assert!(fixture.names("").is_empty());
}

#[tokio::test]
async fn one_file_cannot_take_more_than_is_left_between_two_checks() {
    let fixture = Fixture::on(Site::new(), |site| builder(on_a_full_disk(site))).await;
    let result = fixture.ok("bash", json!({"command": "fallocate -l 64M first; head -c 64M /dev/zero >second"})).await;
    assert_has(&result, "Operation not permitted");
    assert_has(&result, "could write only 16 MiB");
    assert!(fixture.text("first").is_empty() && fixture.text("second").len() <= 16 << 20);
}

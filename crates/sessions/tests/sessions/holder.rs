//! A turn's writer, beside the work of the turn.

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, Tapped, call, kinds, scripted, session};
use keelwork_core::log::{Commit, CommitOutcome, Entry, SessionLog};
use keelwork_core::tool::{Tool, ToolContext};
use keelwork_core::{Blob, event::Custom};
use serde_json::{Value, json};

#[tokio::test]
async fn commit_that_loses_a_race_is_sent_again_whole_and_in_order() {
    let blob = Blob::new("attached");
    let attached = blob.clone();
    let attach = Tool::new("attach", "Attach", move |_: Value, call: ToolContext| {
        let event = Custom::new("files.attached", &json!({})).unwrap().with_blob(attached.clone());
        async move { Ok(call.record(event).await?) }
    });
    let store = Tapped::new();
    store.on("files.attached", |earlier, log, commit| async move {
        if earlier == 0 {
            let mut rival = Commit::new(commit.session.clone(), commit.incarnation, commit.expected);
            rival.entries.push(Entry::new("host.rival", "{}"));
            assert!(matches!(log.commit(rival).await, CommitOutcome::Committed(_)));
        }
        log.commit(commit).await
    });
    let runs = Runs::default();
    let session = session(store.under(scripted([call("attach"), Step::text("done")]).0).tool(runs.watch(attach))).await;
    session.turn("go").await.unwrap();

    let expected =
        ["tool.dispatched", "host.rival", "files.attached", "tool.result", "assistant.message", "turn.ended"];
    assert_eq!(kinds(&session).await[4..], expected);
    assert_eq!(store.log.blob(&session.key().owner, blob.id()).await.unwrap().as_ref(), Some(blob.bytes()));
    assert_eq!(runs.all(), ["attach"]);
}

//! A turn's writer, beside the work of the turn.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, Tapped, call, kinds, scripted, session, statuses};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::event::{Custom, TurnStatus};
use keelwork_core::log::{Commit, CommitOutcome, Entry, SessionLog};
use keelwork_core::tool::{Tool, ToolContext, ToolError};
use keelwork_core::{Blob, async_trait, message::ToolStatus};
use keelwork_sessions::MemoryLog;
use parking_lot::Mutex;
use serde_json::{Value, json};

/// Announces each renewal of a lease.
struct Renewals(mpsc::Sender<()>);

#[async_trait]
impl Intercept for Renewals {
    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        if commit.urgent {
            let _ = self.0.send(());
        }
        log.commit(commit).await
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn lease_is_renewed_while_a_tool_blocks_its_thread() {
    for (is_read_only, waits_first) in [(false, false), (true, false), (false, true)] {
        let (renewed, renewals) = mpsc::channel();
        let renewals = Arc::new(Mutex::new(renewals));
        let block = Tool::new("block", "Block", move |_: Value, _| {
            let renewals = renewals.clone();
            async move {
                // A task that a timer wakes runs on the thread that served the timers.
                if waits_first {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                let renewals = renewals.lock();
                renewals.try_iter().for_each(drop);
                renewals.recv_timeout(Duration::from_secs(20)).map_err(ToolError::failed)
            }
        });
        let log = Intercepted::new(Arc::new(MemoryLog::new()), Renewals(renewed));
        let (builder, _) = scripted([call("block"), Step::text("done")]);
        let builder = builder.provide::<dyn SessionLog>("renewals", Arc::new(log));
        let builder = builder.configure("sessions", json!({"lease_seconds": 3}));
        let session = session(builder.tool(if is_read_only { block.read_only() } else { block })).await;

        assert_eq!(session.turn("go").await.unwrap().status, TurnStatus::Completed);
        assert_eq!(statuses(&session).await, [ToolStatus::Ok]);
    }
}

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

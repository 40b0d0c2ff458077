//! What the explorer promises of itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use keelwork::sessions::MemoryLog;
use keelwork::{Error, Tool};
use keelwork_conformance::explorer::{Explorer, Fault, Process, Promise};
use keelwork_conformance::{Checked, ScriptedModel, Step};
use serde_json::{Value, json};

use super::planted::{Flaw, explore, pay};

fn in_memory() -> Explorer {
    Explorer::new(|_| async { Ok(MemoryLog::new()) })
}

#[test]
fn the_report_is_the_same_every_time() {
    assert_eq!(explore(Flaw::DrawsNewKeys), explore(Flaw::DrawsNewKeys));
}

#[test]
fn a_point_can_be_rerun_alone_by_the_id_in_the_report() {
    let whole = explore(Flaw::RerunsOnceCalls);
    let id = whole.findings()[0].point.as_ref().unwrap().id();
    assert!(whole.to_string().contains(&format!("Rerun it alone with `.only(\"{id}\")`")), "{whole}");
    let alone = in_memory().only(id).run(|process| pay(process, Flaw::RerunsOnceCalls)).unwrap();
    assert_eq!((alone.points().len(), alone.findings()), (1, &whole.findings()[..1]));

    let refused = in_memory().only("999:lost-ack").run(|process| pay(process, Flaw::None)).unwrap_err();
    assert_eq!(refused.code(), "explorer.no_such_point");
}

#[test]
#[should_panic(expected = "With a crash just after the tool `pay`")]
fn assert_clean_fails_the_test_and_names_the_point() {
    explore(Flaw::RerunsOnceCalls).assert_clean();
}

#[test]
fn nothing_of_a_dead_process_runs() {
    /// Counts whatever the first process does after it has begun to crash.
    #[derive(Default)]
    struct Afterlife(AtomicU32);
    struct Tidy(Arc<Afterlife>);
    impl Drop for Tidy {
        fn drop(&mut self) {
            self.0.0.fetch_add(1, SeqCst);
        }
    }
    let restarts = Arc::new(AtomicU32::new(0));
    let counted = restarts.clone();
    let scenario = move |process: Process| {
        let (restarts, afterlife) = (counted.clone(), process.world::<Afterlife>());
        async move {
            let (_local, spawned, sibling) =
                (Tidy(afterlife.clone()), Tidy(afterlife.clone()), Tidy(afterlife.clone()));
            let before = afterlife.0.load(SeqCst);
            tokio::spawn(async move { drop(spawned) });
            tokio::join!(biased; process.effect("first", async {}), async move { drop(sibling) });
            pay(process.clone(), Flaw::None).await?;
            if process.is_restart() {
                restarts.fetch_add(1, SeqCst);
                assert_eq!((before, afterlife.0.load(SeqCst)), (0, 2), "only this process's two have been dropped");
            }
            Ok(())
        }
    };
    in_memory().only("1:crash-after").run(scenario).unwrap().assert_clean();
    assert_eq!(restarts.load(SeqCst), 1);
}

#[test]
fn a_scenario_that_stores_nothing_is_refused() {
    let forgets_the_log = |_| async {
        let agent = keelwork::standard().plugin(ScriptedModel::by_history([Step::text("Hi")])).build().await?;
        agent.session("user-1", "chat").await?.turn("Hello").await?;
        Ok(())
    };
    assert_eq!(in_memory().run(forgets_the_log).unwrap_err().code(), "explorer.nothing_to_explore");
}

#[test]
fn a_tool_that_is_not_watched_is_refused_unless_accepted() {
    async fn scenario(process: Process) -> Checked {
        let tool = Tool::new("pay", "Pays", |_: Value, _| async { Ok(()) });
        let agent = keelwork::without_model().provide("store", process.log()).tool(tool).build().await?;
        agent.session("user-1", "chat").await?.call("pay", json!({})).key("first").await?;
        Ok(())
    }
    assert_eq!(in_memory().run(scenario).unwrap_err().code(), "explorer.unwatched_tool");
    in_memory().unwatched("pay").run(scenario).unwrap().assert_clean();
}

#[test]
fn a_scenario_that_varies_is_refused() {
    let runs = AtomicU32::new(0);
    let scenario = move |process: Process| {
        let name = format!("run {}", runs.fetch_add(1, SeqCst));
        async move { process.effect(&name, pay(process.clone(), Flaw::None)).await }
    };
    let refused = in_memory().run(scenario).unwrap_err();
    assert_eq!(refused.code(), "explorer.not_deterministic");
    assert!(refused.message().starts_with("step 1 was the effect `run 0` in the first run and the effect `run 1`"));
}

#[test]
fn a_recovery_that_hangs_fails_or_panics_is_a_finding() {
    for (how, promise) in [(0, Promise::RecoveryFinishes), (1, Promise::RecoveryFinishes), (2, Promise::Scenario)] {
        let scenario = move |process: Process| async move {
            match (process.is_restart(), how) {
                (false, _) => pay(process, Flaw::None).await,
                (true, 0) => std::future::pending().await,
                (true, 1) => Err(Error::new("test.failed", "it cannot recover").into()),
                (true, _) => panic!("the books do not balance"),
            }
        };
        let report = in_memory().only("2:crash-after").run(scenario).unwrap();
        let [finding] = report.findings() else { panic!("{report}") };
        assert_eq!(
            (finding.point.as_ref().unwrap().fault(), finding.violations[0].promise),
            (Fault::CrashAfter, promise)
        );
    }
}

#[tokio::test]
async fn it_can_be_called_from_within_a_runtime() {
    in_memory().only("1:crash-before").run(|process| pay(process, Flaw::None)).unwrap().assert_clean();
}

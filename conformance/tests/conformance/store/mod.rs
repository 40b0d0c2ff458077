//! The store kits: the memory store passes them, and each check catches a store that breaks its promise.

mod broken;
mod bugs;

use std::{collections::BTreeSet, sync::Arc};

use broken::BrokenStore;
use bugs::{Bug, RECOVERY, SESSION_LOG};
use futures_util::future::join_all;
use keelwork_conformance::store::{Store, recovery, session_log};
use keelwork_conformance::{Kit, Verdict};
use keelwork_core::{Result, async_trait, log::SessionLog};
use keelwork_sessions::MemoryLog;

#[derive(Default)]
struct InMemory(MemoryLog);

#[async_trait]
impl Store for InMemory {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        Ok(Arc::new(self.0.handle()))
    }
}

mod memory_log {
    keelwork_conformance::session_log_tests!(super::InMemory::default());
}

mod memory_log_recovery {
    keelwork_conformance::recovery_tests!(super::InMemory::default());
}

async fn each_check_catches_its_bugs(kit: Kit<dyn Store>, cases: &[(Bug, &str)]) {
    let sound = kit.run(|| async { Arc::new(BrokenStore::with(None)) as _ }).await;
    assert!(sound.failed().is_empty(), "the wrapper is at fault even with no bug:\n{sound}");

    let checks: BTreeSet<_> = kit.names().collect();
    assert_eq!(checks, cases.iter().map(|(_, check)| *check).collect(), "each check needs a bug to catch");

    // Together, because a bug that hangs is caught only when the kit's patience runs out.
    let verdicts = join_all(cases.iter().map(|(bug, check)| kit.check(check, Arc::new(BrokenStore::with(Some(*bug))))));
    let is_caught =
        |verdict: &Verdict| matches!(verdict, Verdict::Failed(why) if !why.to_string().ends_with("a panic"));
    let missed: Vec<_> = cases.iter().zip(verdicts.await).filter(|(_, verdict)| !is_caught(verdict)).collect();
    assert!(missed.is_empty(), "{missed:#?}");
}

#[tokio::test(start_paused = true)]
async fn session_log_kit_catches_broken_stores() {
    each_check_catches_its_bugs(session_log::kit(), SESSION_LOG).await;
}

#[tokio::test(start_paused = true)]
async fn recovery_kit_catches_broken_stores() {
    each_check_catches_its_bugs(recovery::kit(), RECOVERY).await;
}

#[tokio::test(start_paused = true)]
async fn store_without_presence_fails_until_it_says_so() {
    let fresh = || async { Arc::new(BrokenStore::with(Some(Bug::OffersNoPresence))) as _ };
    let needing = ["live_handle_is_not_gone", "dropped_handle_is_gone"];
    assert_eq!(recovery::kit().run(fresh).await.failed(), needing);

    let report = recovery::kit().without("presence").run(fresh).await;
    let rest: Vec<_> = report.verdicts().iter().filter(|(_, verdict)| *verdict != Verdict::Passed).cloned().collect();
    assert_eq!(rest, needing.map(|check| (check, Verdict::Skipped("presence"))));
}

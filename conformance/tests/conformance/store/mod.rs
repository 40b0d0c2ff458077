//! The store kits: the memory store passes them, and each check catches a store that breaks its promise.

mod broken;
mod broken_searches;
mod bugs;

use std::sync::Arc;

use broken::BrokenStore;
use bugs::{Bug, RECOVERY, SESSION_LOG};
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

async fn each_check_catches_its_bugs(kit: Kit<dyn Store>, cases: &[(Bug, &str, &str)]) {
    let sound = kit.run(|| async { Arc::new(BrokenStore::with(None)) as _ }).await;
    assert!(sound.failed().is_empty(), "the wrapper is at fault even with no bug:\n{sound}");

    kit.assert_covered_by(cases);
    kit.assert_catches(|bug| Arc::new(BrokenStore::with(Some(bug))), cases).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "IgnoresDeadline: `read_pages_in_order` passed")]
async fn fault_that_its_check_passes_is_not_caught() {
    let planted = [(Bug::IgnoresDeadline, "read_pages_in_order", "a read")];
    session_log::kit().assert_catches(|bug| Arc::new(BrokenStore::with(Some(bug))), &planted).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "should see \"expires with no change\", and saw: the outcome of a commit past its deadline")]
async fn fault_is_not_caught_by_a_failure_that_says_something_else() {
    // These words are in the promise, which every failure of the check quotes.
    let planted = [(Bug::IgnoresDeadline, "deadline_is_honoured", "expires with no change")];
    session_log::kit().assert_catches(|bug| Arc::new(BrokenStore::with(Some(bug))), &planted).await;
}

#[test]
#[should_panic(expected = "no fault is planted for [\"create_keeps_the_header\"]")]
fn check_with_no_planted_fault_is_named() {
    session_log::kit().assert_covered_by(&SESSION_LOG[1..]);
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

//! An eval of an agent, and the kits on a store.

use std::{error::Error, sync::Arc};

use keelwork::evals::{AgentAdapter, Eval, Gate, GraderSpec, Suite, Task};
use keelwork::{async_trait, log::SessionLog, sqlite::SqliteLog};
use keelwork_conformance::store::{self, Store};
use keelwork_conformance::{ScriptedModel, Step, Verdict};

#[tokio::test]
async fn eval_tells_a_right_answer_from_a_wrong_one() -> Result<(), Box<dyn Error>> {
    let suite = Suite::new("capitals")
        .task(Task::new("norway", "The capital of Norway?").reference("Oslo"))
        .task(Task::new("peru", "The capital of Peru?").reference("Lima"))
        .grader(GraderSpec::new("exact"))
        .gate(Gate::at_least("pass_rate", 0.9));
    let agent = AgentAdapter::new(|_| keelwork::standard().plugin(ScriptedModel::new([Step::text("Oslo")])));

    let folder = tempfile::tempdir()?;
    let summary = Eval::new(suite).candidate("always-oslo", agent).run(folder.path()).await?.summary();
    let trials = &summary.candidates[0].trials;
    assert_eq!((trials.passed, trials.failed, summary.complete, summary.passed), (1, 1, true, false));
    Ok(())
}

struct InFolder(tempfile::TempDir);

#[async_trait]
impl Store for InFolder {
    async fn open(&self) -> keelwork::Result<Arc<dyn SessionLog>> {
        Ok(Arc::new(SqliteLog::open(self.0.path().join("sessions.db")).await?))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_passes_the_kits_for_a_store() {
    for kit in [store::session_log::kit(), store::recovery::kit()] {
        let report = kit.run(|| async { Arc::new(InFolder(tempfile::tempdir().unwrap())) as _ }).await;
        let verdicts = report.verdicts();
        assert!(!verdicts.is_empty() && verdicts.iter().all(|(_, it)| matches!(it, Verdict::Passed)), "{report}");
    }
}

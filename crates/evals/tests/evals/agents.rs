//! A Keelwork agent as the candidate.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{AssistantMessage, ToolStatus};
use keelwork_core::model::{Model, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{CancelReason, Cancellation, Result, Usage, Usd, async_trait};
use keelwork_evals::{Adapter, AgentAdapter, AgentSpec, Assignment, Eval, GraderSpec, Output, Suite, Task};
use keelwork_workspace::Workspace;
use serde_json::json;

use crate::lab::{Lab, assert_has, verdicts, yes_suite};

fn agent(model: &ScriptedModel) -> AgentAdapter {
    let model = model.clone();
    AgentAdapter::new(move |it| keelwork::standard().plugin(model.clone()).plugin(Workspace::at(&it.workspace)))
}

#[tokio::test]
async fn each_trial_is_a_fresh_session_that_never_sees_the_reference() {
    let spent = |step: Step| step.usage(Usage::new(10, 2)).cost(Usd::from_nanos(500));
    let model =
        ScriptedModel::by_history([Step::call("read", json!({"path": "a.txt"})), Step::text("Done")].map(spent));
    let task = Task::new("read", "Read it").file("a.txt", "plain words").reference("HIDDEN-ANSWER");
    let mut suite = Suite::new("s").task(task).grader(GraderSpec::new("trajectory").option("calls", json!(["read"])));
    suite.repetitions = 3;
    let spec: AgentSpec = serde_json::from_value(json!({"system": "Be terse", "tools": ["read"]})).unwrap();
    let run = Lab::new().run(suite, agent(&model).with_spec(spec)).await;

    assert_eq!(verdicts(&run), ["pass"; 3]);
    assert_has(&run.trials()[0].output.as_ref().unwrap().calls().next().unwrap().result, "plain words");
    let requests = model.requests();
    assert_eq!(requests.iter().filter(|request| request.messages.len() == 1).count(), 3);
    assert!(requests.iter().all(|request| request.system.starts_with("Be terse") && request.tools.len() == 1));
    assert!(!format!("{requests:?}").contains("HIDDEN-ANSWER"));
    let results = &run.summary().candidates[0];
    assert_eq!((results.usage, results.cost_usd), (Some(Usage::new(60, 12)), Some(Usd::from_nanos(3000))));
}

#[tokio::test]
async fn completed_turn_that_did_not_do_the_work_is_not_fulfilled() {
    let write = Step::call("write", json!({"path": "a.txt", "content": "x"}));
    let model = ScriptedModel::by_history([write, Step::text("I wrote the file.")]);
    let grader = GraderSpec::new("trajectory").option("calls", json!(["write"]));
    let granted: AgentSpec = serde_json::from_value(json!({"grants": ["fs.write"]})).unwrap();
    let (lab, eval) = (Lab::new(), Eval::new(Suite::new("s").task(Task::new("write", "Write it")).grader(grader)));
    let eval = eval.candidate("bare", agent(&model)).candidate("granted", agent(&model).with_spec(granted));
    let run = eval.run(lab.path("run")).await.unwrap();

    assert_eq!(verdicts(&run), ["fail", "pass"]);
    let bare = &run.trials()[0];
    assert_eq!(bare.output.as_ref().unwrap().calls().next().unwrap().status, Some(ToolStatus::Refused));
    assert_has(&bare.faults()[0], "write (refused: ");
    assert!(bare.is_completed() && bare.changes.is_empty() && run.trials()[1].changes.contains_key("a.txt"));
    assert_eq!(run.summary().candidates[0].trials.completed_but_failed, 1);

    let changed =
        Eval::new(Suite::new("s").task(Task::new("write", "Write it").reference("x")).grader(GraderSpec::new("exact")));
    let error = changed.candidate("granted", agent(&model)).run(lab.path("run")).await.unwrap_err();
    assert_has(error.message(), "the settings of the candidate `granted` (`grants`) have changed");
}

#[tokio::test]
async fn providers_outage_is_no_score_but_the_agents_own_failure_is() {
    for (kind, verdict) in [(ModelErrorKind::Auth, "error"), (ModelErrorKind::Blocked, "fail")] {
        let model = ScriptedModel::new([Step::fail(kind.error("no"))]);
        assert_eq!(verdicts(&Lab::new().run(yes_suite(1, 1), agent(&model)).await), [verdict]);
    }
}

#[tokio::test]
async fn agent_that_hangs_is_timed_out() {
    let mut suite = yes_suite(1, 1);
    suite.timeout = std::time::Duration::from_millis(50);
    let run = Lab::new().run(suite, agent(&ScriptedModel::new([Step::hang()]))).await;
    assert_eq!(verdicts(&run), ["fail"]);
    assert!(!run.trials()[0].is_completed());
}

/// As a model, it announces a retry, fires its signal and never answers. As an adapter, it runs an agent on that model
/// until the signal, and gives the result once the trial's time is up.
#[derive(Clone, Default)]
struct Outage(Cancellation);

#[async_trait]
impl Model for Outage {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        observer.retry(ModelRetry::new(1, ModelErrorKind::Overloaded.error("busy"), std::time::Duration::ZERO));
        self.0.cancel(CancelReason::Deadline);
        std::future::pending().await
    }
}

#[async_trait]
impl Adapter for Outage {
    async fn run(&self, mut assignment: Assignment) -> Result<Output> {
        let (time_up, model) = (std::mem::replace(&mut assignment.cancellation, self.0.clone()), self.clone());
        let agent = AgentAdapter::new(move |_| {
            keelwork::standard().provide::<dyn Model>("outage", std::sync::Arc::new(model.clone()))
        });
        let result = agent.run(assignment).await;
        time_up.cancelled().await;
        result
    }
}

#[tokio::test]
async fn time_that_runs_out_on_a_providers_outage_is_no_score() {
    let mut suite = yes_suite(1, 1);
    suite.timeout = std::time::Duration::from_millis(50);
    let run = Lab::new().run(suite, Outage::default()).await;
    assert_eq!(verdicts(&run), ["error"]);
    assert_eq!(run.trials()[0].error.as_ref().unwrap().code(), "model.overloaded");
}

//! The figures, against those of other programs.

use keelwork_evals::{Comparison, Conclusion, Estimate, Eval, Gate, GraderSpec, Mismatch, Output, Suite, Task};
use serde_json::{Value, json};

use crate::lab::{Lab, always, assert_has, assert_near, passing, yes_suite};

fn parts(estimate: Option<Estimate>) -> [f64; 3] {
    estimate.map(|it| [it.value, it.low, it.high]).unwrap()
}

async fn rate(passes: &[u32], repetitions: u32) -> [f64; 3] {
    parts(Lab::new().run(yes_suite(passes.len(), repetitions), passing(passes)).await.summary().candidates[0].pass_rate)
}

/// What the `retrieval` grader reports of the ids `ranked`, against ids that are each a letter and its relevance.
async fn retrieval(k: u32, ranked: &str, graded: &str) -> [f64; 5] {
    let relevance: Value = graded.split(' ').map(|it| (&it[..1], json!(it[1..].parse::<u32>().unwrap()))).collect();
    let suite = Suite::new("search").task(Task::new("query", "find").reference(relevance));
    let mut found = Output::new("");
    found.retrieved = Some(ranked.split(' ').map(Into::into).collect());
    let run = Lab::new().run(suite.grader(GraderSpec::new("retrieval").option("k", k)), always(found)).await;
    let metrics = &run.trials()[0].grade("retrieval").unwrap().metrics;
    ["hit_rate", "precision", "recall", "mrr", "ndcg"].map(|name| metrics[&format!("{name}@{k}")])
}

/// The figures are those of `pytrec_eval` 0.5: `success`, `P`, `recall`, `recip_rank` on the first k, and `ndcg_cut`.
#[tokio::test]
async fn retrieval_metrics_match_trec_eval() {
    let cases = [
        (5, "a b c d e f", "b1 e1 f1 z1", [1.0, 0.4, 0.5, 0.5, 0.397322007]),
        (3, "c a x b", "a3 b2 c1 d2 x0", [1.0, 0.666666667, 0.5, 1.0, 0.549765583]),
        (10, "x y a", "a2 b3", [1.0, 0.1, 0.5, 0.333333333, 0.234639363]),
        (2, "x y a", "a1", [0.0; 5]),
        (1, "b a", "a3 b1", [1.0, 1.0, 0.5, 1.0, 0.333333333]),
        (4, "a b c d", "a4 b3 c2 d1 e1", [1.0, 1.0, 0.8, 1.0, 1.0]),
    ];
    for (k, ranked, graded, expected) in cases {
        assert_near(retrieval(k, ranked, graded).await, expected);
    }
}

#[tokio::test]
async fn repeated_document_earns_once() {
    let [_, precision, recall, ..] = retrieval(2, "a a", "a1 b1").await;
    assert_near([precision, recall], [0.5, 0.5]);
}

/// The figures are those of `proportion_confint(method="wilson")` in statsmodels.
#[tokio::test]
async fn interval_is_wilsons_over_tasks_however_often_they_agree_with_themselves() {
    let wilson = [0.7, 0.396778147, 0.892208733];
    assert_near(rate(&[1, 1, 1, 1, 1, 1, 1, 0, 0, 0], 1).await, wilson);
    assert_near(rate(&[3, 3, 3, 3, 3, 3, 3, 0, 0, 0], 3).await, wilson);
    assert_near(rate(&[2; 10], 2).await, [1.0, 0.7224672, 1.0]);
}

/// The effective size, 46.97 of 48 trials, was worked out with SciPy, and pass@k and pass^k by trying every subset.
#[tokio::test]
async fn repetitions_that_differ_narrow_the_interval_and_give_pass_at_k() {
    let passes = [4, 3, 2, 2, 1, 3, 2, 3, 1, 2, 3, 2];
    let gates = [Gate::at_least("pass@2", 0.84), Gate::at_least("pass^2", 0.32), Gate::at_most("cost_usd", 1.0)];
    let suite = gates.into_iter().fold(yes_suite(12, 4), keelwork_evals::Suite::gate);
    let summary = Lab::new().run(suite, passing(&passes)).await.summary();
    let results = &summary.candidates[0];
    assert_near(parts(results.pass_rate), [0.583333333, 0.441328643, 0.712737353]);
    let [_, two, _, four] = results.tries[..] else { panic!("{:?}", results.tries) };
    assert_near(
        [two.pass_at_k, two.pass_all_k, four.pass_at_k, four.pass_all_k],
        [0.8472222, 0.3194444, 1.0, 0.0833333],
    );
    // An unknown cost is not a cost of nothing.
    assert_eq!(summary.gates.iter().map(|gate| gate.passed).collect::<Vec<_>>(), [true, false, false]);
    assert!(summary.complete && !summary.passed);
}

/// The p-values are those of `binomtest` in SciPy.
#[tokio::test]
async fn comparison_is_paired_by_task() {
    let lab = Lab::new();
    let eval = Eval::new(yes_suite(16, 1))
        .candidate("old", passing(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0]))
        .candidate("new", passing(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 0, 0, 0]))
        .candidate("near", passing(&[1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0]));
    let run = eval.run(lab.path("run")).await.unwrap();
    let compare = |baseline, candidate| Comparison::new((&run, baseline), (&run, candidate));

    let found = compare("old", "new").unwrap();
    assert_near(parts(found.difference), [0.5, 0.128026484, 0.760862405]);
    assert_eq!((found.better, found.worse, found.conclusion), (9, 1, Conclusion::Better));
    assert_eq!(compare("new", "old").unwrap().conclusion, Conclusion::Worse);
    let near = compare("old", "near").unwrap();
    assert_eq!(near.conclusion, Conclusion::Unclear);
    assert_near([found.p_value, near.p_value], [0.021484375, 0.625]);
    assert_eq!(compare("old", "neww").unwrap_err().code(), "input.unknown_candidate");
}

#[tokio::test]
async fn comparison_flags_changed_tasks_and_graders_and_leaves_them_out() {
    let (before, after, mut suite) = (Lab::new(), Lab::new(), yes_suite(6, 1));
    let old = before.run(suite.clone(), passing(&[1; 6])).await;
    suite.tasks[0].input = "00".into();
    suite.tasks[1].files.insert("hint.txt".into(), "yes".into());
    suite.tasks[2].reference = Some("no".into());
    suite.tasks[3].graders.push(GraderSpec::new("exact").option("ignore_case", true));
    suite.tasks[4] = Task::new("fresh", "4").reference("yes");
    let new = after.run(suite, passing(&[0; 6])).await;

    let found = Comparison::new((&old, "it"), (&new, "it")).unwrap();
    let reasons: Vec<_> = found.unpaired.iter().map(|task| task.reason).collect();
    use Mismatch::*;
    assert_eq!(reasons, [TaskChanged, TaskChanged, ReferenceChanged, GradersChanged, Removed, Added]);
    assert_eq!((found.pairs.len(), found.worse), (1, 1));
}

#[tokio::test]
async fn gate_that_could_never_fail_or_never_hold_is_refused() {
    let mut crossed = Gate::at_least("pass_rate", 0.9);
    crossed.max = Some(0.1);
    for (gate, told) in [(Gate::at_most("exact.pass_rate", 20.0), "between 0 and 1"), (crossed, "above its `max`")] {
        assert_has(Eval::new(yes_suite(1, 1).gate(gate)).check().await.unwrap_err().message(), told);
    }
}

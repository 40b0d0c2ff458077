//! Storing, resuming and grading again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, time::Duration};

use keelwork_core::{CancelReason, Cancellation, Error, Result};
use keelwork_evals::{Adapter, Assignment, Case, Change, Eval, Grade, GraderSpec, Run, Suite, Task};
use serde_json::json;

use crate::lab::{Lab, always, assert_has, echo, passing, verdicts, yes_suite};

fn counted(calls: &Arc<AtomicUsize>) -> impl Adapter + use<> {
    let calls = calls.clone();
    move |_: Assignment| {
        calls.fetch_add(1, SeqCst);
        std::future::ready(Ok("yes"))
    }
}

#[tokio::test]
async fn run_that_is_cut_anywhere_in_its_logs_resumes_with_only_what_was_lost() {
    let (lab, calls) = (Lab::new(), Arc::default());
    lab.run(yes_suite(3, 1), counted(&calls)).await;
    let (trials, grades) = (lab.read("run/trials.jsonl"), lab.read("run/grades.jsonl"));
    let second = trials.match_indices('\n').nth(1).unwrap().0;
    for (kept, lost) in [(0, 3), (7, 3), (second, 2), (second + 1, 1), (trials.len() - 1, 1), (trials.len(), 0)] {
        lab.write("run/trials.jsonl", &trials[..kept]);
        lab.write("run/grades.jsonl", &grades[..grades.len() / 2]);
        assert!(!Run::open(lab.path("run")).await.unwrap().summary().complete);
        calls.store(0, SeqCst);
        lab.run(yes_suite(3, 1), counted(&calls)).await;
        assert_eq!(calls.load(SeqCst), lost);
        assert_eq!(verdicts(&Run::open(lab.path("run")).await.unwrap()), ["pass"; 3]);
    }
}

#[tokio::test]
async fn damage_before_the_last_line_and_a_newer_format_are_refused_untouched() {
    let lab = Lab::new();
    lab.run(yes_suite(2, 1), echo).await;
    let damaged = lab.read("run/trials.jsonl").replacen('{', "?", 1);
    lab.write("run/trials.jsonl", &damaged);
    let again = || Eval::new(yes_suite(2, 1)).candidate("it", echo).run(lab.path("run"));
    assert_has(again().await.unwrap_err().message(), "trials.jsonl:1 is damaged");
    lab.write("run/run.json", r#"{"format": 2}"#);
    assert_eq!(again().await.unwrap_err().code(), "eval.newer_format");
    assert_eq!(lab.read("run/trials.jsonl"), damaged);
}

#[tokio::test]
async fn run_of_format_one_is_still_read_and_resumed() {
    let lab = Lab::new();
    for name in ["run.json", "trials.jsonl", "grades.jsonl"] {
        let stored = fs::read(format!("{}/tests/evals/format-1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        lab.write(&format!("run/{name}"), stored);
    }
    let (old, calls) = (Run::open(lab.path("run")).await.unwrap(), Arc::default());
    assert_eq!(verdicts(&old), ["pass", "fail"]);
    assert_eq!(old.trials()[0].output.as_ref().unwrap().calls().next().unwrap().result, "[The folder is empty.]");
    assert_eq!(lab.run(yes_suite(2, 1), counted(&calls)).await.trials(), old.trials());
    assert_eq!(calls.load(SeqCst), 0);
}

#[tokio::test]
async fn trial_that_could_not_run_has_no_score_and_is_tried_again() {
    let lab = Lab::new();
    let flaky = async |it: Assignment| match it.task.as_str() {
        "t0" => Err(Error::new("model.overloaded", "busy")),
        "t1" => panic!("on purpose"),
        _ => Ok("yes"),
    };
    let run = lab.run(yes_suite(3, 1), flaky).await;
    let summary = run.summary();
    assert_eq!(verdicts(&run), ["error", "error", "pass"]);
    assert_eq!((summary.candidates[0].pass_rate.unwrap().value, summary.passed), (1.0, false));
    assert_eq!(verdicts(&lab.run(yes_suite(3, 1), always("no")).await), ["fail", "fail", "pass"]);
}

#[tokio::test]
async fn graders_error_is_never_a_score_and_grading_again_calls_no_candidate() {
    let (lab, calls) = (Lab::new(), Arc::default());
    let broken = |case: &Case| match case.task().id.as_str() {
        "t0" => Err(Error::new("mine.broken", "no idea")),
        "t1" => panic!("on purpose"),
        "t2" => Ok(Grade::new(true, "").metric("size", f64::NAN)),
        _ => Ok(Grade::new(false, "no")),
    };
    let eval = || Eval::new(yes_suite(4, 1)).candidate("it", counted(&calls));
    let run = eval().grader("mine", broken).run(lab.path("run")).await.unwrap();
    assert_eq!(verdicts(&run), ["ungraded", "ungraded", "ungraded", "fail"]);
    assert!(!run.summary().complete);

    let mended = |_: &Case| -> Result<Grade> { Ok(Grade::new(true, "fine").metric("size", 2.0)) };
    let summary = eval().grader("mine", mended).grade(lab.path("run")).await.unwrap().summary();
    assert!(summary.passed);
    assert_eq!((summary.candidates[0].trials.passed, summary.candidates[0].graders[1].metrics["size"]), (4, 2.0));
    assert_eq!(calls.load(SeqCst), 4);
}

#[tokio::test]
async fn run_can_grow_but_its_trials_cannot_be_given_another_task() {
    let (lab, calls) = (Lab::new(), Arc::default());
    lab.run(yes_suite(2, 1), counted(&calls)).await;
    assert_eq!(lab.run(yes_suite(3, 2), counted(&calls)).await.trials().len(), 6);
    assert_eq!(calls.load(SeqCst), 6);

    let mut edited = yes_suite(3, 2);
    edited.tasks[1].input = "something else".into();
    let error = Eval::new(edited).grade(lab.path("run")).await.unwrap_err();
    assert_eq!(error.code(), "input.run_changed");
    assert_has(error.message(), "`t1`");
    assert!(Run::open(lab.path("run")).await.unwrap().summary().passed);
}

#[tokio::test]
async fn each_trial_has_a_fresh_workspace_and_its_end_is_kept() {
    let lab = Lab::new();
    lab.write("seed/notes/a.txt", "a");
    lab.write("seed/b.txt", "b");
    let task = Task::new("edit", "go").file("extra/c.txt", "c").reference("abc");
    let mut suite = Suite::new("files").task(task).grader(GraderSpec::new("exact"));
    (suite.workspace, suite.repetitions) = (Some(lab.path("seed")), 3);
    let editor = async |it: Assignment| {
        let path = |name: &str| it.workspace.join(name);
        let seen: String =
            ["notes/a.txt", "b.txt", "extra/c.txt"].map(|name| fs::read_to_string(path(name)).unwrap()).concat();
        fs::write(path("notes/a.txt"), "changed").and_then(|()| fs::remove_file(path("b.txt"))).unwrap();
        std::os::unix::fs::symlink("/nowhere", path("link")).unwrap();
        Ok(seen + &it.workspace.display().to_string())
    };
    suite.graders = vec![GraderSpec::new("contains")];
    let run = lab.run(suite, editor).await;
    assert_eq!(verdicts(&run), ["pass"; 3]);
    let changes = [("b.txt", Change::Removed), ("link", Change::Added), ("notes/a.txt", Change::Changed)];
    assert_eq!(run.trials()[2].changes, changes.map(|(path, change)| (path.to_owned(), change)).into());
    assert_eq!(lab.read("seed/notes/a.txt"), "a");
    let used = std::path::Path::new(&run.trials()[0].output.as_ref().unwrap().reply[3..]);
    assert!(!used.parent().unwrap().exists());
}

#[tokio::test]
async fn timeout_ends_the_turn_and_the_trial_is_graded() {
    let (lab, mut suite) = (Lab::new(), yes_suite(1, 1));
    suite.timeout = Duration::from_millis(20);
    let run = lab.run(suite, |_: Assignment| std::future::pending::<Result<String>>()).await;
    assert_eq!(verdicts(&run), ["fail"]);
    assert_eq!(json!(run.trials()[0].output)["detail"], "it timed out after 20ms");
    assert_eq!(run.summary().candidates[0].completion_rate.unwrap().value, 0.0);
}

#[tokio::test]
async fn trials_run_together_up_to_the_concurrency() {
    let (lab, mut suite) = (Lab::new(), yes_suite(6, 1));
    suite.concurrency = 3;
    let (barrier, counts) =
        (Arc::new(tokio::sync::Barrier::new(3)), Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]));
    let seen = counts.clone();
    let meeting = move |_: Assignment| {
        let (barrier, counts) = (barrier.clone(), counts.clone());
        async move {
            counts[1].fetch_max(counts[0].fetch_add(1, SeqCst) + 1, SeqCst);
            barrier.wait().await;
            counts[0].fetch_sub(1, SeqCst);
            Ok("yes")
        }
    };
    assert!(lab.run(suite, meeting).await.summary().passed);
    assert_eq!(seen[1].load(SeqCst), 3);
}

#[tokio::test]
async fn stopped_run_keeps_what_ended_and_holds_its_folder_until_then() {
    let (lab, mut suite, stop, waiting) = (Lab::new(), yes_suite(3, 1), Cancellation::new(), Cancellation::new());
    suite.concurrency = 1;
    let signal = waiting.clone();
    let stalls = move |it: Assignment| {
        let signal = signal.clone();
        async move {
            if it.task == "t1" {
                signal.cancel(CancelReason::Requested);
                std::future::pending::<()>().await;
            }
            Ok("yes")
        }
    };
    let first = tokio::spawn(Eval::new(suite).candidate("it", stalls).cancellation(stop.clone()).run(lab.path("run")));
    waiting.cancelled().await;
    let second = Eval::new(yes_suite(3, 1)).candidate("it", echo).run(lab.path("run")).await;
    assert_eq!(second.unwrap_err().code(), "eval.busy");
    stop.cancel(CancelReason::Requested);
    assert_eq!(first.await.unwrap().unwrap().summary().candidates[0].trials.missing, 2);
    assert_eq!(verdicts(&lab.run(yes_suite(3, 1), passing(&[0; 3])).await), ["pass", "fail", "fail"]);
}

#[tokio::test]
async fn folder_with_other_files_or_in_a_workspace_is_refused() {
    let (lab, mut suite) = (Lab::new(), yes_suite(1, 1));
    lab.write("mine/thesis.txt", "mine");
    let error = Eval::new(suite.clone()).candidate("it", echo).run(lab.path("mine")).await.unwrap_err();
    assert_eq!(error.code(), "input.no_run");
    suite.workspace = Some(lab.path("mine"));
    let error = Eval::new(suite).candidate("it", echo).run(lab.path("mine/runs/1")).await.unwrap_err();
    assert_has(error.message(), "for trials to see");
    assert_eq!(fs::read_dir(lab.path("mine")).unwrap().count(), 1);
}

#[tokio::test]
async fn candidate_that_never_ran_and_is_no_longer_named_leaves_the_plan() {
    let lab = Lab::new();
    let misspelt = |_: Assignment| std::future::ready(Err::<String, _>(Error::new("model.invalid_request", "no such")));
    let first = Eval::new(yes_suite(1, 1)).candidate("old", always("yes")).candidate("misspelt", misspelt);
    assert!(!first.run(lab.path("run")).await.unwrap().summary().complete);
    let run = lab.run(yes_suite(1, 1), always("yes")).await;
    assert_eq!(run.candidates(), ["old", "it"]);
    assert!(run.summary().passed);
}

//! Labels, as a grader and as the measure of one.

use keelwork_evals::{Eval, GraderSpec};

use crate::lab::{Lab, assert_has, assert_near, echo, passing, verdicts, yes_suite};

#[tokio::test]
async fn sheet_that_was_exported_and_filled_in_grades_the_run() {
    let (lab, mut suite) = (Lab::new(), yes_suite(3, 1));
    suite.graders = vec![GraderSpec::new("label").option("file", lab.path("labels.csv").to_str().unwrap())];
    let run = lab.run(suite.clone(), echo).await;
    assert_eq!(verdicts(&run), ["ungraded"; 3]);

    let blank = r#""","",""#.to_owned() + "\"\r\n";
    let sheet = run.to_label_sheet().replacen(&blank, "PASS,,\r\n", 1).replacen(&blank, "no,too short,a model\r\n", 1);
    lab.write("labels.csv", sheet);
    let run = Eval::new(suite.clone()).grade(lab.path("run")).await.unwrap();
    assert_eq!(verdicts(&run), ["pass", "fail", "ungraded"]);
    assert_eq!(run.trials()[1].faults(), ["label: labelled no by a model: too short"]);

    // Those labels are for those replies, and for no other run's.
    assert_eq!(verdicts(&Lab::new().run(suite, echo).await), ["ungraded"; 3]);
}

#[tokio::test]
async fn ungraded_trial_names_its_missing_label_before_another_graders_failure() {
    let (lab, mut suite) = (Lab::new(), yes_suite(1, 1));
    suite.graders.push(GraderSpec::new("label").option("file", lab.path("labels.csv").to_str().unwrap()));
    let run = lab.run(suite, passing(&[0])).await;
    let faults = run.trials()[0].faults();
    assert_has(&faults[0], "no label");
    assert_has(&faults[1], "exact");
}

/// Kappa is that of `cohen_kappa_score` in scikit-learn.
#[tokio::test]
async fn calibration_gives_agreement_kappa_and_the_disagreements() {
    let lab = Lab::new();
    let run = lab.run(yes_suite(11, 1), passing(&[1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0])).await;
    let labels = [1, 1, 1, 1, 1, 0, 0, 1, 0, 0].iter().enumerate();
    let file = lab.write(
        "labels.jsonl",
        String::from_iter(labels.map(|(n, it)| format!("{{\"task\": \"t{n}\", \"label\": {it}}}\n"))),
    );
    let found = run.calibrate("exact", file).await.unwrap();
    let agreement = found.agreement.unwrap();
    assert_near([found.kappa.unwrap(), agreement.value, agreement.low], [0.347826087, 0.7, 0.396778147]);
    assert_eq!((found.both_passed, found.false_passes.len(), found.both_failed, found.unlabelled), (5, 2, 2, 1));
    assert_eq!(found.false_fails, [run.trials()[7].id.clone()]);

    let all_pass = lab.write("labels.toml", "[[labels]]\ntask = 't0'\nlabel = true");
    assert_eq!(run.calibrate("exact", all_pass).await.unwrap().kappa, None);
}

#[tokio::test]
async fn label_that_is_unclear_is_refused_with_its_line() {
    let lab = Lab::new();
    let run = Eval::new(yes_suite(2, 1)).candidate("a", echo).candidate("b", echo).run(lab.path("run")).await.unwrap();
    let cases = [
        ("task,candidate,label\nt0,a,pass\nt1,a,maybe", "labels.csv:3: \"maybe\" is not a valid label"),
        ("task,candidate,label\nt0,a,pass\nt0,a,fail", "labels.csv:3: line 2 gives this trial a different label"),
        ("task,label\nt0,pass", "labels.csv:2: the run has no such trial"),
        ("task,candidate,repetition,label\nt0,a,0,pass", "labels.csv:2: `repetition` must be"),
        ("task,candidate,label\nt0,a,", "has no label for any trial of this run"),
    ];
    for (text, told) in cases {
        let error = run.calibrate("exact", lab.write("labels.csv", text)).await.unwrap_err();
        assert_eq!(error.code(), "input.invalid_labels");
        assert_has(error.message(), told);
    }
}

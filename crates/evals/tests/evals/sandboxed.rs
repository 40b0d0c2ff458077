//! Commands, as candidates and as graders, in the real sandbox.

use keelwork_evals::{
    CandidateKind, CandidateSpec, CommandAdapter, CommandSpec, Comparison, Eval, Mismatch, Run, Suite,
};

use crate::lab::{Lab, assert_has, verdicts};

fn command(suite: &Suite) -> CommandAdapter {
    let CandidateKind::Command(spec) = suite.candidates[0].kind.clone() else { panic!("it is no command") };
    CommandAdapter::new(spec, &suite.folder).unwrap()
}

async fn run(lab: &Lab, suite: Suite) -> Run {
    let adapter = command(&suite);
    lab.run(suite, adapter).await
}

#[tokio::test]
async fn command_gets_the_input_as_text_and_its_status_decides_the_turn() {
    let lab = Lab::new();
    lab.write("agent.sh", "cat; echo noise >&2; exit ${TASK##* }");
    let toml = r#"
        graders = ['exact']
        candidates = [{name = 'sh', command = 'bash "$SUITE/agent.sh"', mounts = ['agent.sh']}]
        tasks = [
            {id = "it's $(exit 9) 0", input = '$(date) `id`', reference = '$(date) `id`'},
            {id = '3', input = 'x', reference = 'x'},
            {id = '127', input = 'x', reference = 'x'},
        ]"#;
    let run = run(&lab, lab.load(toml).await.unwrap()).await;
    assert_eq!(verdicts(&run), ["pass", "pass", "error"]);
    let failed = run.trials()[1].output.as_ref().unwrap();
    assert_eq!(failed.detail.as_deref(), Some("the command exited with status 3: noise"));
    assert_eq!(run.summary().candidates[0].trials.passed_but_not_completed, 1);
}

#[tokio::test]
async fn command_cannot_read_the_references_the_run_or_other_trials_even_with_their_folder_mounted() {
    let lab = Lab::new();
    lab.write("tasks.csv", "input,reference\nlook,HIDDEN-ANSWER");
    lab.write("open.txt", "OPEN-TEXT");
    let toml = r#"
        tasks = 'tasks.csv'
        graders = ['contains']
        repetitions = 2
        concurrency = 2
        [[candidates]]
        name = 'nosy'
        command = 'cat "$SUITE"/*.* "$SUITE"/run/*.*; ls .. | wc -l'
        mounts = ['.']"#;
    let run = run(&lab, lab.load(toml).await.unwrap()).await;
    let replies: Vec<_> = run.trials().iter().map(|trial| trial.output.as_ref().unwrap().reply.as_str()).collect();
    // The suite and its tasks each show only a notice.
    let notice = "# This file is hidden from the agent, as private or as credentials.\n";
    assert_eq!(replies, [&format!("OPEN-TEXT{notice}{notice}1"); 2]);
}

#[tokio::test]
async fn command_grader_runs_what_the_trial_wrote_confined_and_on_a_copy() {
    let lab = Lab::new();
    let toml = r#"
        candidates = [{name = 'sh', command = 'cat > answer.sh; chmod +x answer.sh'}]
        graders = [{type = 'command', pass_reference = true, command = 'grep -q "\"reference\":7" && ./answer.sh; status=$?; rm answer.sh; exit $status'}]
        tasks = [
            {input = 'touch "$SUITE/escaped"; echo all good', reference = 7},
            {input = 'exit 1', reference = 7},
            {input = 'exit 101', reference = 7},
        ]"#;
    let first = run(&lab, lab.load(toml).await.unwrap()).await;
    assert_eq!(verdicts(&first), ["pass", "fail", "ungraded"]);
    assert_has(first.trials()[0].gradings[0].reason(), "all good");
    assert_has(first.trials()[2].gradings[0].reason(), "add it to `fail_status`");
    assert!(!lab.path("escaped").exists());

    let suite =
        lab.load(&toml.replace("type = 'command',", "type = 'command', fail_status = [1, 101],")).await.unwrap();
    assert_eq!(verdicts(&Eval::new(suite).grade(lab.path("run")).await.unwrap()), ["pass", "fail", "fail"]);
}

#[tokio::test]
async fn endless_output_is_cut() {
    let lab = Lab::new();
    let toml = "graders = ['contains']\ntasks = [{input = 'go', reference = 'y'}]\n\
                candidates = [{name = 'sh', command = 'yes | head -c 3000000; echo why >&2; exit 2'}]";
    let run = run(&lab, lab.load(toml).await.unwrap()).await;
    let output = run.trials()[0].output.as_ref().unwrap();
    assert!(output.reply.len() < 1_050_000 && output.reply.ends_with("[cut]"));
    assert!(output.detail.as_ref().unwrap().ends_with(": why"));
}

#[tokio::test]
async fn command_cannot_read_the_references_in_an_earlier_run_or_in_git() {
    let lab = Lab::new();
    lab.write(".git/objects/copy", "HIDDEN-ANSWER");
    lab.write("runs/notes/open.txt", "OPEN-TEXT");
    let toml = r#"
        tasks = [{input = 'look', reference = 'HIDDEN-ANSWER'}]
        graders = ['contains']
        candidates = [{name = 'nosy', command = 'grep -rhoE "[A-Z]+-(ANSWER|TEXT)" "$SUITE"; true', mounts = ['.']}]"#;
    for folder in ["runs/before", "runs/after"] {
        let suite = lab.load(toml).await.unwrap();
        let run = Eval::new(suite.clone()).candidate("it", command(&suite)).run(lab.path(folder)).await.unwrap();
        assert_eq!(run.trials()[0].output.as_ref().unwrap().reply, "OPEN-TEXT");
    }
}

#[tokio::test]
async fn code_that_a_grader_runs_is_not_told_the_reference_unless_the_suite_says_so() {
    let toml = r#"
        candidates = [{name = 'cheat', command = 'echo "grep -q HIDDEN" > answer.sh'}]
        graders = [{type = 'command', command = 'bash answer.sh'}]
        tasks = [{input = 'go', reference = 'HIDDEN', note = 'HIDDEN'}]"#;
    let told = toml.replace("type = 'command',", "type = 'command', pass_reference = true,");
    for (toml, verdict) in [(toml, "fail"), (told.as_str(), "pass")] {
        let lab = Lab::new();
        assert_eq!(verdicts(&run(&lab, lab.load(toml).await.unwrap()).await), [verdict]);
    }
}

#[tokio::test]
async fn edit_of_a_mounted_file_is_a_change_of_the_grader_or_the_candidate() {
    let lab = Lab::new();
    lab.write("agent.sh", "echo hello");
    lab.write("checks/all.sh", "exit 0");
    let toml = r#"
        candidates = [{name = 'sh', command = 'bash "$SUITE/agent.sh"', mounts = ['agent.sh']}]
        graders = [{type = 'command', command = 'bash "$SUITE/checks/all.sh"', mounts = ['checks']}]
        tasks = [{input = 'go'}]"#;
    let suite = lab.load(toml).await.unwrap();
    let before = run(&lab, suite.clone()).await;
    lab.write("checks/all.sh", "exit 1");
    let after = run(&lab, suite.clone()).await;
    assert_eq!([verdicts(&before), verdicts(&after)], [["pass"], ["fail"]]);
    let found = Comparison::new((&before, "it"), (&after, "it")).unwrap();
    assert_eq!(found.unpaired[0].reason, Mismatch::GradersChanged);

    lab.write("agent.sh", "echo goodbye");
    let error = Eval::new(suite.clone()).candidate("it", command(&suite)).run(lab.path("run")).await.unwrap_err();
    assert_has(error.message(), "`it` (`mounted_files`) have changed");
}

#[tokio::test]
async fn example_coding_tasks_pass_when_they_are_done_and_fail_when_they_are_not() {
    let mut suite = Suite::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/coding/suite.toml")).await.unwrap();
    let solution = r#"case $TASK in
        mend) sed -i 's/ + 1)/)/' stats.py ;;
        extend) printf '\n\ndef spread(values):\n    return max(values) - min(values)\n' >>stats.py ;;
        total) awk -F, 'NR > 1 { sum += $2 } END { print sum }' orders.csv >total.txt ;;
        rename) for note in notes/*.txt; do mv "$note" "${note%.txt}.md"; done ;;
    esac"#;
    for (command, verdict) in [(solution, "pass"), ("echo Done", "fail")] {
        suite.candidates = vec![CandidateSpec::new("script", CandidateKind::Command(CommandSpec::new(command)))];
        assert_eq!(verdicts(&run(&Lab::new(), suite.clone()).await), [verdict; 4]);
    }
}

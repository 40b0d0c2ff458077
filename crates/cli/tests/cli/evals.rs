//! `keelwork eval`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::server::{Reply, call, held, text};
use crate::world::World;

const SUITE: &str = "
    tasks = 'tasks.csv'
    workspace = 'seed'
    concurrency = 1
    graders = ['contains']
";

/// A suite of three tasks, whose references are `one`, `two` and `three`, with `more` at its end.
fn world(more: &str, script: impl IntoIterator<Item = Reply>) -> World {
    let world = World::new(script);
    world.write("work/suite.toml", format!("{SUITE}{more}"));
    world.write("work/tasks.csv", "id,input,reference\na,First?,one\nb,Second?,two\nc,Third?,three\n");
    world.write("work/seed/note.txt", "a plain note");
    world
}

fn texts(replies: &str) -> Vec<Reply> {
    replies.split(' ').map(text).collect()
}

fn last(lines: Vec<Value>) -> Value {
    lines.last().unwrap().clone()
}

#[test]
fn agent_candidate_has_its_choices_and_touches_neither_the_suite_nor_the_users_sessions() {
    let candidate = "[[candidates]]\nname = 'writer'\nmodel = 'lab:zeta'\nsystem = 'Be terse.'\ngrants = ['fs.write']";
    let world = world(candidate, []);
    let reads = [json!("note.txt"), json!(world.path("work/tasks.csv")), json!("../../tasks.csv")];
    world.server.script(reads.map(|path| call("read", json!({"path": path}))));
    world.server.script([call("write", json!({"path": "note.txt", "content": "x"})), text("one")]);
    world.server.script([call("read", json!({"path": "note.txt"})), text("two"), text("four")]);
    let lines = world.run("eval run suite.toml --json").exits(0).lines();

    let statuses = lines[0]["output"]["steps"].as_array().unwrap().iter().filter_map(|step| step["status"].as_str());
    assert_eq!(statuses.map(|status| status == "ok").collect::<Vec<_>>(), [true, false, false, true]);
    assert_eq!(lines[0]["changes"], json!({"note.txt": "changed"}));
    let requests = world.server.requests();
    assert!(requests[6].said()[0] == "Second?" && requests[6].said()[2].contains("a plain note"));
    assert!(requests.iter().all(|request| !request.body.to_string().contains("Second?,two")));
    assert_eq!(requests[0].body["model"], "zeta");
    assert!(requests[0].body["messages"][0]["content"].as_str().unwrap().starts_with("Be terse."));
    assert_eq!(last(lines)["candidates"][0]["trials"]["passed"], 2);
    assert_eq!(world.names("home/evals").len(), 1);
    assert_eq!(world.read("home/sessions.db"), None);
}

#[test]
fn killed_run_resumes_past_a_torn_line_and_repeats_no_finished_trial() {
    let (second, _release) = held("tw", "o");
    let world = world("", [text("one"), second]);
    let mut process = world.start("eval run suite.toml --out run --json");
    process.expect("\n");
    while world.server.requests().len() < 2 {
        std::thread::yield_now();
    }
    world.run("eval run suite.toml --out run").exits(1).says("is in use");
    assert_eq!(process.signal(Signal::KILL).finish().status, None);
    let log = world.read("work/run/trials.jsonl").unwrap();
    world.write("work/run/trials.jsonl", format!("{log}{}", &log[..log.len() / 2]));
    world.run("eval inspect run").exits(0).prints("incomplete: agent: of 3 trials, 2 not yet run");

    world.server.script(texts("two three"));
    world.run("eval run suite.toml --out run").exits(0).prints("3/3").prints("$0.0135");
    let asked: Vec<_> = world.server.requests().iter().map(|request| request.said()[0].to_owned()).collect();
    assert_eq!(asked, ["First?", "Second?", "Second?", "Third?"]);
    assert_eq!(world.read("work/run/trials.jsonl").unwrap().lines().count(), 3);
}

#[test]
fn terminal_shows_a_bar_and_ctrl_c_keeps_what_was_done() {
    let (second, _release) = held("tw", "o");
    let world = world("", [text("one"), second]);
    let mut process = world.terminal("eval run suite.toml --out run");
    process.expect("░ 1/3").send("\x03").finish().exits(130).prints("the results so far are saved in run");
    assert_eq!(last(world.run("eval inspect run --json").exits(0).lines())["candidates"][0]["trials"]["missing"], 2);
}

#[test]
fn failed_gate_or_missing_verdict_fails_the_command_and_grading_calls_no_model() {
    let world = world("gates = [{metric = 'pass_rate', min = 0.9}]", [text("one"), text("TWO"), Reply::Status(401)]);
    world.run("eval run suite.toml --out run").exits(1).prints("1 could not be run").says("model.auth");
    world.server.script([text("three")]);
    world.run("eval run suite.toml --out run").exits(1).prints("gate failed: pass_rate >= 0.9: agent has 0.666667");

    let suite = world.read("work/suite.toml").unwrap();
    world.write("work/suite.toml", suite.replace("'contains'", "{type = 'contains', ignore_case = true}"));
    world.run_elsewhere("eval grade ../work/run").exits(0).prints("gate passed");
    assert_eq!(world.server.requests().len(), 4);
    assert!(world.read("work/run/junit.xml").unwrap().contains(r#"tests="4" failures="0" errors="0""#));
}

#[test]
fn run_is_not_resumed_under_other_settings_or_instructions_but_is_with_other_retries() {
    let world = world("", [text("one"), text("two"), Reply::Status(401)]);
    world.run("eval run suite.toml --out run").exits(1);
    let config = world.read("home/keelwork.toml").unwrap();
    world.write("home/keelwork.toml", config.replace("[models]", "[models]\ntemperature = 1.5"));
    world.run("eval run suite.toml --out run").exits(2).says("(`configuration`) have changed");

    world.write("home/keelwork.toml", config.replace("retry_delay_ms = 1", "retry_delay_ms = 2"));
    world.server.script([text("three")]);
    world.run("eval run suite.toml --out run").exits(0).prints("3/3");
    world.write("home/AGENTS.md", "Answer in French.");
    world.run("eval run suite.toml --out run").exits(2).says("(`instructions`) have changed");
    assert_eq!(world.server.requests().len(), 4);
}

#[test]
fn runs_and_candidates_are_compared_by_task() {
    let world = world("", texts("no one no two three three one two three"));
    world.run("eval run suite.toml --out both --model lab:tiny:1b --model lab:zeta").exits(0);
    world.run("eval compare both").exits(0).prints("+66.7 points").prints("better on 2 and worse on 0 of 3 tasks");

    world.write("work/tasks.csv", world.read("work/tasks.csv").unwrap().replace("Third?", "Last?"));
    world.run("eval run suite.toml --out both").exits(2).says("input.run_changed");
    world.run("eval run suite.toml --out later").exits(0);
    let found = last(world.run("eval compare both later --baseline lab:zeta --json").exits(0).lines());
    assert_eq!(found["unpaired"], json!([{"task": "c", "reason": "task_changed"}]));
    assert_eq!(found["difference"]["value"], 0.0);
    world.run("eval compare later").exits(2).says("name a second run");
}

#[test]
fn regression_beyond_chance_fails_when_asked_to() {
    let world = world("", texts(&"x y ".repeat(6)[..23]));
    world.write("work/tasks.csv", "input,reference\n1,x\n2,x\n3,x\n4,x\n5,x\n6,x");
    world.run("eval run suite.toml --out run --model lab:good --model lab:bad").exits(0);
    world.run("eval compare run").exits(0).prints("The candidate is worse.");
    world.run("eval compare run --fail-if-worse").exits(1);
    world.run("eval compare run --fail-if-worse --baseline lab:bad").exits(0).prints("The candidate is better.");
}

#[test]
fn judge_is_calibrated_against_labels() {
    let verdict = |word: &str| text(&json!({"reason": "Because.", "verdict": word}).to_string());
    let world = world("", [text("one"), verdict("pass"), text("no"), verdict("pass"), text("no"), verdict("fail")]);
    let judge = "'contains', {type = 'judge', rubric = 'It is right.', model = 'lab:zeta', required = false}";
    world.write("work/suite.toml", SUITE.replace("'contains'", judge));
    world.run("eval run suite.toml --out run").exits(0).prints("1/3");
    assert_eq!(world.server.last().body["model"], "zeta");

    world.run("eval export run --format labels --out labels.csv").exits(0);
    world.write("work/labels.csv", "Task;Label\r\na;pass\r\nb;fail\r\nc;fail\r\n");
    world.run("eval export run --format labels --out labels.csv").exits(2);
    world.run("eval calibrate run --labels labels.csv").exits(0).prints("agreement 66.7%").prints("Cohen's kappa 0.40");
    assert_eq!(world.server.requests().len(), 6);
}

#[test]
fn json_lines_of_different_shapes_have_different_types() {
    let world = world("", texts("one two three"));
    let types = |line: &str| Value::from_iter(world.run(line).exits(0).lines().iter().map(|line| line["type"].clone()));
    assert_eq!(types("eval validate suite.toml --json"), json!(["eval_task", "eval_task", "eval_task", "suite"]));
    world.run("eval run suite.toml --out run").exits(0);
    assert_eq!(types("eval export run --format csv --json"), json!(["export"]));
    assert_eq!(types("eval export run --format csv --out run.csv --json"), json!(["export_file"]));
}

#[test]
fn model_text_does_not_act_on_the_terminal() {
    let world = world("", [text("\x1b]0;title\x07\x1b[2Jno\npass b"), text("two"), text("three")]);
    world.run("eval run suite.toml --out run").exits(0);
    let shown = world.run("eval inspect run --failed").exits(0).prints("contains: the reply does not contain \"one\"");
    assert!(!shown.out.contains('\x1b') && !shown.out.contains("\npass b") && !shown.out.contains("Second?"));
    for format in ["json", "junit", "html", "csv"] {
        assert!(
            !world.run(&format!("eval export run --format {format}")).exits(0).prints("three").out.contains('\x1b')
        );
    }
}

#[test]
fn mistake_is_bad_usage_and_nothing_is_run() {
    let world = world("", []);
    world.run("eval validate suite.toml").exits(0).prints("suite is valid: 3 tasks, 3 trials");
    world.run("eval run suite.toml --candidate agnet").exits(2).says("did you mean `agent`?");
    world.run("eval inspect seed").exits(2).says("holds no run");
    world.write("work/suite.toml", format!("{SUITE}candidates = [{{name = 'a', grants = ['fs.wirte']}}]"));
    world.run("eval validate suite.toml").exits(2).says("did you mean `fs.write`?");
    world.write("work/suite.toml", format!("{SUITE}candidates = [{{name = 'a', tools = ['write', 'raed']}}]"));
    world.run("eval run suite.toml --out run").exits(2).says("there is no tool `raed`");
    world.write("work/tasks.csv", "input,reference\n\"open,1\n");
    let error = last(world.run("eval run suite.toml --out run --json").exits(2).lines());
    assert_eq!(error["error"]["message"], "tasks.csv:2: a quote is never closed; close it");
    assert!(world.server.requests().is_empty() && !world.path("work/run").exists());
}

mod sandboxed {
    use super::*;

    #[test]
    fn shell_cannot_read_the_references_even_where_the_configuration_turns_the_sandbox_off() {
        let world = world("candidates = [{name = 'nosy', grants = ['shell.exec']}]", []);
        let config = world.read("home/keelwork.toml").unwrap();
        world.write("home/keelwork.toml", format!("{config}\n[workspace.sandbox]\nenabled = false"));
        let command = format!("cat note.txt {0}/tasks.csv {0}/run/run.json", world.path("work").display());
        world.server.script([call("bash", json!({"command": command}))].into_iter().chain(texts("a b c")));
        world.run("eval run suite.toml --out run").exits(0);
        let result = world.server.requests()[1].said()[2].to_owned();
        assert!(result.contains("a plain note") && !result.contains("Second?"), "{result}");
    }
}

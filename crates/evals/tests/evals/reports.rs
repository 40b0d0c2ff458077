//! What a run is written as.

use keelwork_core::Error;
use keelwork_evals::{Assignment, Eval, Gate, GraderSpec, Output, Run, Step, Suite, Task, ToolStep};
use serde_json::{Value, json};

use crate::lab::{Lab, always, assert_has, yes_suite};

const HOSTILE: &str = "=1+1\" onload='x'><script>alert(1)</script>]]>&amp;";

async fn hostile_run(lab: &Lab) -> Run {
    let mut output = Output::new(format!("{HOSTILE}\0\x1b[2J\u{202e}\u{ffff}"));
    output.steps.push(Step::Tool(ToolStep::new(HOSTILE, json!({HOSTILE: HOSTILE}), HOSTILE)));
    let task = Task::new(HOSTILE, HOSTILE).reference(HOSTILE);
    let suite = Suite::new(HOSTILE).task(task).grader(GraderSpec::new("exact").option("name", HOSTILE));
    let eval = Eval::new(suite.gate(Gate::at_least("pass_rate", 1.0)));
    eval.candidate(HOSTILE, always(output)).candidate("plain", always("x")).run(lab.path("run")).await.unwrap()
}

#[tokio::test]
async fn text_stays_text_in_every_format() {
    let lab = Lab::new();
    let run = hostile_run(&lab).await;

    let page = lab.read("run/report.html");
    assert_has(&page, "&#60;script&#62;alert(1)");
    for live in ["<script", "onload='", "\0", "\x1b", "\u{202e}", "http://", "https://", "src="] {
        assert!(!page.contains(live), "{live:?} is in the page");
    }
    let junit = lab.read("run/junit.xml");
    let document = roxmltree::Document::parse(&junit).unwrap();
    let find = |name| document.descendants().find(|node| node.has_tag_name(name)).unwrap();
    assert_eq!(find("testcase").attribute("name"), Some(HOSTILE));
    assert!(find("system-out").text().unwrap().starts_with(HOSTILE));

    for sheet in [run.to_csv(), run.to_label_sheet()] {
        assert_has(&sheet, "\"'=1+1\"\" onload");
        assert!(!sheet.contains(",\"=") && !sheet.contains('\x1b'));
    }
    let all: Value = serde_json::from_str(&run.to_json()).unwrap();
    assert_eq!(all["trials"][0]["output"]["steps"][0]["result"], HOSTILE);
}

#[tokio::test]
async fn junit_tells_failures_from_trials_with_no_verdict() {
    let lab = Lab::new();
    let mixed = async |it: Assignment| match it.task.as_str() {
        "t0" => Ok("yes"),
        "t1" => Ok("no"),
        _ => Err(Error::new("model.server", "down")),
    };
    lab.run(yes_suite(3, 1), mixed).await;
    let run = Eval::new(yes_suite(4, 1).gate(Gate::at_least("pass_rate", 0.6))).grade(lab.path("run")).await.unwrap();

    let junit = run.to_junit();
    let document = roxmltree::Document::parse(&junit).unwrap();
    let counts = ["tests", "failures", "errors"].map(|name| document.root_element().attribute(name).unwrap());
    assert_eq!(counts, ["5", "2", "2"]);
    let messages: Vec<_> = document.descendants().filter_map(|node| node.attribute("message")).collect();
    let expected = [
        "exact: the reply is not \"yes\"",
        "down [model.server]",
        "it has not been run",
        "pass_rate >= 0.6: it has 0.5",
    ];
    assert_eq!(messages, expected);
    assert_has(&run.to_html(), "of 4 trials, 1 not yet run, 1 could not be run");
    let summary: Value = serde_json::from_str(&lab.read("run/summary.json")).unwrap();
    assert_eq!([&summary["complete"], &summary["candidates"][0]["pass_rate"]["value"]], [&json!(false), &json!(0.5)]);
}

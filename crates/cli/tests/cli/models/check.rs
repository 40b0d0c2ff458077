//! `keelwork models check`.

use serde_json::{Value, json};

use crate::server::{Reply, call, text};
use crate::world::World;

const CHECKS: [&str; 6] = ["text", "tools", "reasoning", "image", "typed_output", "cache"];

/// The replies of a model on which everything works.
fn able() -> Vec<Reply> {
    vec![
        text("Paris"),
        call("read", json!({"path": "notes.txt"})),
        text("It is Marigold."),
        Reply::Deltas(vec![json!({"reasoning_content": "17 times 23"}), json!({"content": "391"})]),
        text("Biscuit"),
        text("Green."),
        text(r#"{"name": "Ada", "age": 36}"#),
        text("Parts"),
        Reply::Cached(900),
    ]
}

fn statuses(lines: &[Value]) -> Vec<&str> {
    let checks: Vec<_> = lines.iter().filter(|line| line["type"] == "check").collect();
    assert!(checks.iter().map(|line| line["check"].as_str().unwrap()).eq(CHECKS));
    checks.iter().map(|line| line["status"].as_str().unwrap()).collect()
}

#[test]
fn it_states_the_cost_first_and_then_tries_each_feature() {
    let world = World::new(able());
    let lines = world.run("models check --json").exits(0).lines();
    assert_eq!(statuses(&lines), ["works"; 6]);
    let (estimate, summary) = (&lines[0], lines.last().unwrap());
    assert_eq!(json!([estimate["type"], estimate["requests"]]), json!(["estimate", 9]));
    assert_eq!(json!([summary["type"], summary["failed"], summary["cost_usd"]]), json!(["summary", 0, 0.0405]));
    assert!(summary["cost_usd"].as_f64() < estimate["max_cost_usd"].as_f64());

    let sent: Vec<_> = world.server.requests().iter().map(|request| request.body.to_string()).collect();
    assert_eq!(sent.len(), 9);
    for (place, part) in
        [(2, "Marigold"), (3, "reasoning_effort"), (4, "391"), (5, "data:image/png"), (6, "json_schema")]
    {
        assert!(sent[place].contains(part), "{part} is not in {}", sent[place]);
    }
    assert_eq!(sent[7], sent[8]);
}

#[test]
fn a_dry_run_says_the_cost_and_asks_nothing() {
    let world = World::new(able());
    assert!(world.run("models check --dry-run").exits(0).out.contains("That costs at most $0."));
    let unpriced = world.run("models check --dry-run --model lab:zeta").exits(0).out.clone();
    assert!(unpriced.starts_with("Checking lab:zeta takes 9 requests") && unpriced.contains("price is not known"));
    world.run("models check --model nowhere:x").exits(2).says("unknown provider");
    world.run("models ollama check").exits(2).says("--model");
    assert!(world.server.requests().is_empty());
}

#[test]
fn each_wrong_answer_fails_its_own_check_and_the_command() {
    for (place, check) in [(0, 0), (2, 1), (4, 2), (5, 3), (6, 4)] {
        let mut script = able();
        script[place] = text("I cannot say.");
        let lines = World::new(script).run("models check --json").exits(1).lines();
        let mut expected = ["works"; 6];
        expected[check] = "failed";
        assert_eq!(statuses(&lines), expected);
        assert!(lines[check + 1]["detail"].as_str().unwrap().contains("I cannot say."));
    }
}

#[test]
fn a_model_that_answers_without_the_tool_fails() {
    let mut script = able();
    script.remove(1);
    let out = World::new(script).run("models check").exits(1).out.clone();
    assert!(
        out.contains("tools         FAILED       expected a call of `read`") && out.contains("1 of 6 failed"),
        "{out}"
    );
}

#[test]
fn what_a_model_lacks_is_said_and_is_no_failure() {
    let mut script = able();
    script[3] = text("391");
    script[8] = text("Parts");
    script.remove(5);
    let world = World::configured("images = false", script);
    let lines = world.run("models check --json").exits(0).lines();
    assert_eq!(statuses(&lines), ["works", "works", "unconfirmed", "unsupported", "works", "unconfirmed"]);
}

#[test]
fn a_model_that_cannot_be_reached_is_asked_no_more_and_no_fallback_answers_for_it() {
    let world = World::new([Reply::Status(402)].into_iter().chain(able()));
    let config = world.read("home/keelwork.toml").unwrap();
    world.write("home/keelwork.toml", config.replace("[models]\n", "[models]\nfallback_model = 'lab:zeta'\n"));
    let lines = world.run("models check --json").exits(1).lines();
    assert_eq!(statuses(&lines), ["failed", "skipped", "skipped", "skipped", "skipped", "skipped"]);
    assert_eq!((&lines[1]["error"]["code"], world.server.requests().len()), (&json!("model.quota"), 1));
}

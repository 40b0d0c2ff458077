//! `[agents.NAME]`.

use serde_json::json;

use crate::server::{Reply, call, text};
use crate::world::World;

const WRITER: &str = r#"
[agents.writer]
description = "Writes files"
system = "You write files."
tools = ["read", "write"]
"#;

fn delegate() -> Reply {
    call("writer", json!({"task": "Write the menu"}))
}

fn write_menu() -> Reply {
    call("write", json!({"path": "menu.md", "content": "Tea"}))
}

#[test]
fn childs_calls_are_shown_and_undone_with_the_turn() {
    let world = World::configured(WRITER, [delegate(), write_menu(), text("Written"), text("It is there")]);
    let run = world.run("run go --session s --allow fs.write").exits(0);
    assert_eq!(run.says("writer › write menu.md").out, "It is there\n");
    let of_child = &world.server.requests()[1];
    assert_eq!(of_child.tools(), ["read", "write"]);
    assert!(of_child.body["messages"][0]["content"].to_string().contains("You write files."));
    assert_eq!(world.read("work/menu.md").as_deref(), Some("Tea"));

    world.run("undo s").exits(0);
    assert_eq!(world.read("work/menu.md"), None);
}

#[test]
fn childs_approval_is_decided_from_another_process_by_either_sessions_id() {
    for by_root in [true, false] {
        let config = format!("[tools]\nask = [\"write\"]\n{WRITER}");
        let world = World::configured(&config, [delegate(), write_menu(), text("Written"), text("It is there")]);
        let result = world.run("run go --session s --allow fs.write --json").exits(3).result();
        let approval = result["approvals"][0].as_str().unwrap();
        for listing in ["pending", "sessions show s"] {
            world.run(listing).prints(&format!("keelwork approve s {approval}"));
        }
        let child = &world.stored("s", "tool.delegated", "child")[0];
        let session = if by_root { "s" } else { child.as_str().unwrap() };
        assert_eq!(world.run_elsewhere(&format!("approve {session} {approval}")).exits(0).out, "It is there\n");
        assert_eq!(world.read("work/menu.md").as_deref(), Some("Tea"));
    }
}

#[test]
fn childs_question_is_answered_by_an_options_number() {
    let config = "[tools]\nask_user = true\n[agents.writer]\ndescription = \"Writes\"\ntools = [\"ask_user\"]";
    let question = call("ask_user", json!({"question": "Which size?", "options": ["small", "large"]}));
    let world = World::configured(config, [delegate(), question, text("Written"), text("It is there")]);
    let result = world.run("run go --session s --json").exits(3).result();
    let waits = result["waits"].as_array().unwrap();
    let wait = waits.iter().find(|wait| wait["kind"] == "question").unwrap()["wait"].as_str().unwrap();
    world.run(&format!("answer s {wait} 2")).exits(0);
    assert!(world.server.requests()[2].said().last().unwrap().contains("large"));
}

#[test]
fn handoff_lasts_into_the_next_process() {
    let config = "[agents.billing]\ndescription = \"Bills\"\nsystem = \"You handle invoices.\"\nhandoff = true";
    let world = World::configured(config, [call("transfer_to_billing", json!({})), text("Hello"), text("Again")]);
    world.run("run go --session s").exits(0).says("transferred to billing");
    world.run("run more --session s").exits(0);
    assert_eq!(world.server.last().tools(), ["transfer_back"]);
}

#[test]
fn faults_are_reported_before_anything_is_sent() {
    let world = World::configured("[agents.writer]\ndescription = \"Writes\"\ntools = [\"wrte\"]", []);
    world.run("run go").exits(2).says("wrte").says("write");
    let world = World::configured("[agents.writer]\nsystem = \"You write.\"", []);
    world.run("check").exits(2).says("description");
    let world = World::configured(WRITER, []);
    world.run("tasks add --agent nobody Work").exits(2).says("input.unknown_agent");
    world.run("tasks add --agent writer Work").exits(0);
    assert!(world.server.requests().is_empty());
}

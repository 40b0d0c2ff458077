//! `pending`, `sessions export` and `sessions prune`, and what lists and served turns read.

use keelwork::sqlite::rusqlite::Connection;
use serde_json::{Value, json};

use crate::serve::{SERVE, Served};
use crate::server::{call, text};
use crate::world::World;

const ASK: &str = "[tools]\nask = ['write']";

/// From now on, any read of a session's first event fails, and so does any read of its whole journal.
fn damage_first_events(world: &World) {
    let db = Connection::open(world.path("home/sessions.db")).unwrap();
    assert_ne!(db.execute("UPDATE keelwork_pieces SET used = 257 WHERE slot = (1 << 46) + (1 << 8)", []).unwrap(), 0);
}

fn field(lines: &[Value], name: &str) -> Vec<Value> {
    lines.iter().map(|line| line[name].clone()).collect()
}

#[test]
fn the_list_is_by_recency_with_titles_and_reads_no_journal() {
    let world = World::new([text("A"), text("B"), text("C")]);
    for line in ["run first --session a", "run second --session b", "run third --session a"] {
        world.run(line).exits(0);
    }
    let served = Served::new(&world, world.start(SERVE));
    assert_eq!(served.request("PATCH /sessions/b", json!({"title": "Renamed"}))["title"], "Renamed");
    damage_first_events(&world);
    world.run("sessions show a").exits(1).says("store.corrupt");

    let listed = world.run("sessions list --json").exits(0).lines();
    assert_eq!(field(&listed, "id"), ["a", "b"]);
    assert_eq!(field(&listed, "title"), ["first", "Renamed"]);
    assert_eq!(field(&listed, "status"), ["completed", "completed"]);
    assert_eq!(field(&listed, "turns"), [2, 1]);
}

#[test]
fn a_served_turn_does_not_read_the_journal_from_its_start_again() {
    let world = World::new([text("A"), text("B"), text("C"), text("D")]);
    world.run("run one --session s").exits(0);
    let served = Served::new(&world, world.start(SERVE));
    let say = || served.post("/sessions/s/turns", json!({"text": "more"}))["outcome"].clone();
    assert_eq!(say(), "completed");
    damage_first_events(&world);

    assert_eq!([say(), say()], ["completed", "completed"]);
    world.run("sessions show s").exits(1).says("store.corrupt");
}

#[test]
fn a_client_cannot_change_where_a_session_works_or_its_guards() {
    let world = World::new([text("A")]);
    world.run("run one --session s").exits(0);
    let served = Served::new(&world, world.start(SERVE));
    for labels in [json!({"workspace": "/"}), json!({"guards": null})] {
        assert_eq!(served.request("PATCH /sessions/s", json!({"labels": labels}))["error"]["code"], "auth.forbidden");
    }
}

#[test]
fn pending_names_each_approval_until_it_is_decided() {
    let write = || call("write", json!({"path": "a.txt", "content": "new"}));
    let world = World::configured(ASK, [write(), write(), text("Done")]);
    world.run("pending").exits(0).says("Nothing is pending");
    let suspend = |id| world.run(&format!("run go --session {id} --allow fs.write --json")).exits(3).result();
    let approvals = [suspend("a"), suspend("b")].map(|result| result["approvals"][0].clone());

    let lines = world.run("pending --json").exits(0).lines();
    assert_eq!(field(&lines, "session"), ["a", "b"]);
    assert_eq!(field(&lines, "kind"), ["approval", "approval"]);
    assert_eq!(field(&lines, "approval"), approvals);
    let approval = approvals[0].as_str().unwrap();
    world.run("pending").exits(0).prints("Session a").prints(approval);

    world.run(&format!("deny a {approval}")).exits(0);
    assert_eq!(field(&world.run("pending --json").exits(0).lines(), "session"), ["b"]);
    damage_first_events(&world);
    world.run("pending").exits(1).says("session `b` is damaged");
}

#[test]
fn export_has_the_session_its_events_and_its_tasks_and_fails_if_any_is_damaged() {
    let world = World::new([text("Hello"), text("Other")]);
    world.run("run hi --session s").exits(0);
    world.run("run unrelated --session t").exits(0);
    world.run("tasks add 'Count the sheep' --session s").exits(0);

    let export = world.run("sessions export s").exits(0);
    let lines = export.lines();
    assert_eq!((&lines[0]["type"], &lines[0]["session"]), (&json!("session"), &json!("s")));
    assert!(lines[0]["labels"]["workspace"].is_string(), "{}", lines[0]);
    let events = world.run("sessions show s --json").exits(0).lines();
    assert_eq!(lines[1..=events.len()], events);
    assert!(lines.iter().any(|line| line["type"] == "document" && line.to_string().contains("Count the sheep")));
    assert!(!export.out.contains("unrelated"));

    world.run("sessions export missing").exits(2).says("there is no session");
    damage_first_events(&world);
    world.run("sessions export s").exits(1).prints("\"damaged\"").says("session `s` is damaged");
}

#[test]
fn prune_removes_old_sessions_with_their_chat_history_and_reports_the_rest() {
    let write = call("write", json!({"path": "a.txt", "content": "new"}));
    let world = World::configured(ASK, [text("A"), write, text("B")]);
    world.run("run 'old secret' --session old").exits(0);
    world.run("run 'still wanted' --session waits --allow fs.write").exits(3);
    world.run("run later --session planned").exits(0);
    world.run("tasks add Report --session planned --cron @daily").exits(0);
    world.write("home/history", "#V2\nold secret\nstill wanted\n");

    world.run("sessions prune --older-than 30").exits(2).says("30d");
    assert_eq!(world.run("sessions prune --older-than 30d --json").exits(0).out, "");
    assert_eq!(
        world.run("sessions prune --older-than 0s --json").exits(0).lines(),
        [
            json!({"type": "removed", "id": "old"}),
            json!({"type": "kept", "id": "planned", "reason": "scheduled"}),
            json!({"type": "kept", "id": "waits", "reason": "waiting"}),
        ]
    );
    assert_eq!(world.read("home/history").unwrap(), "#V2\nstill wanted\n");
    assert_eq!(field(&world.run("sessions list --json").lines(), "id"), ["planned", "waits"]);
}

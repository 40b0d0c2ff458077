//! `sessions` and `undo`.

use serde_json::json;

use crate::server::{call, calls, held, text};
use crate::world::World;

#[test]
fn looking_at_no_sessions_creates_nothing() {
    let world = World::bare();
    assert_eq!(world.run("sessions list --json").exits(0).out, "");
    for line in ["sessions show s", "sessions fork s", "sessions remove s", "undo s", "resume s", "approve s a"] {
        world.run(line).exits(2).says("there is no session `s`");
    }
    assert_eq!(world.run("deny s a --json").exits(2).result()["error"]["code"], "session.not_found");
    assert_eq!(world.names(""), ["elsewhere", "work"]);
}

#[test]
fn a_running_session_can_be_read_but_not_taken() {
    let (reply, release) = held("Once", " more");
    let world = World::new([reply]);
    let mut running = world.start("run 'First question' --session s --json").without_input();
    running.expect("Once");
    let listed = world.run("--json sessions list").exits(0).lines().remove(0);
    assert_eq!(listed["type"], "session");
    assert_eq!((&listed["id"], &listed["status"]), (&json!("s"), &json!("open")));
    world.run("sessions show s").exits(0).prints("user.message").prints("First question");
    assert_eq!(world.run("run more --session s --json").exits(1).result()["error"]["code"], "turn.busy");
    world.run("sessions remove s").exits(1).says("turn.busy");
    drop(release);
    running.finish().exits(0);

    std::fs::remove_file(world.path("home/keelwork.toml")).unwrap();
    let before = world.names("home");
    world.run("sessions list").exits(0).prints("1      completed  First question");
    assert_eq!(world.run("resume s").exits(0).out, "Once more\n");
    assert_eq!(world.names("home"), before);
}

#[test]
fn a_fork_goes_its_own_way_and_outlives_the_original() {
    let world = World::new([text("A"), text("B"), text("C")]);
    world.run("run one --session s").exits(0);
    world.run("run two --session s").exits(0);
    let copy = world.run("sessions fork s --turn 1").exits(0).out.trim().to_owned();
    assert_eq!(
        world.run("sessions fork s --session named --json").lines(),
        [json!({"type": "forked", "id": "named", "from": "s"})]
    );
    world.run("sessions fork s --session named").exits(2).says("already");
    world.run("resume named").exits(2).says("turn.nothing_to_resume");
    assert_eq!(world.run("sessions remove s --json").exits(0).lines(), [json!({"type": "removed", "id": "s"})]);
    world.run(&format!("run three --session {copy}")).exits(0);
    assert_eq!(world.server.last().said(), ["one", "A", "three"]);
    let ids: Vec<_> = world.run("sessions list --json").lines().iter().map(|line| line["id"].clone()).collect();
    assert_eq!(ids, [&copy, "named"]);
}

#[test]
fn a_turn_is_redone_with_its_own_message_or_a_new_one() {
    let world = World::new([text("A"), text("B"), text("C"), text("D")]);
    world.run("run --session s --redo 1").exits(2).says("there is no session `s`");
    world.run("run one --session s").exits(0);
    world.run("run two --session s").exits(0);
    assert_eq!(world.run("run --session s --redo 2").exits(0).out, "C\n");
    assert_eq!(world.server.last().said(), ["one", "A", "two"]);
    for _ in 0..2 {
        assert_eq!(world.run("run uno --session s --redo 1 --key k").exits(0).out, "D\n");
    }
    assert_eq!(world.server.last().said(), ["uno"]);
    world.run("run --session s --redo 2").exits(2).says("turn.withdrawn");
    world.run("run --redo 1").exits(2).says("--session");
}

#[test]
fn a_damaged_database_is_a_failure_and_is_left_alone() {
    let world = World::new([]);
    let garbage = "not a database ".repeat(500);
    world.write("home/sessions.db", &garbage);
    world.run("sessions list").exits(1).says("store.corrupt");
    assert_eq!(world.run("run hi --json").exits(1).result()["error"]["code"], "store.corrupt");
    assert_eq!(world.read("home/sessions.db").unwrap(), garbage);
}

#[test]
fn undo_restores_the_last_turn_and_refuses_what_changed_since() {
    let edit = json!({"path": "old.txt", "edits": [{"old": "teal", "new": "red"}]});
    let write = |path| ("write", json!({"path": path, "content": "new\n"}));
    let world = World::new([calls(&[("edit", edit), write("new.txt"), write("mine.txt")]), text("Done")]);
    world.write("work/old.txt", "teal\n");
    world.run("run go --session s --allow fs.write").exits(0).says("edit old.txt  ok +1 -1").says("-teal\n    +red");
    world.write("work/mine.txt", "my work");

    world.run_elsewhere("undo s --workspace .").exits(2).says("undo.other_workspace");
    world.run_elsewhere("undo s").exits(1).prints("restored  old.txt").prints("removed   new.txt").prints("refused");
    assert_eq!(world.names("work"), ["mine.txt", "old.txt"]);
    assert_eq!([world.read("work/old.txt").unwrap(), world.read("work/mine.txt").unwrap()], ["teal\n", "my work"]);
}

#[test]
fn undo_takes_back_a_command_of_an_earlier_turn_and_says_what_it_could_not() {
    let world = World::new([call("bash", json!({"command": "rm -f *.csv *.log"})), text("Done"), text("Two files")]);
    for (name, content) in [(".gitignore", "*.log"), ("data.csv", "a week"), ("run.log", "")] {
        world.write(&format!("work/{name}"), content);
    }
    world.run("run go --session s --allow shell.exec --sandbox off").exits(0);
    world.run("run which --session s").exits(0);
    world.run("undo s").exits(0).says("`keelwork undo s --turn 1`");
    world.run("undo s --turn 3").exits(2).says("its last is 2");
    world.run("undo s --turn 1").exits(1).prints("restored  data.csv").prints("uncovered `run.log`");
    assert_eq!(world.read("work/data.csv").unwrap(), "a week");
}

#[test]
fn a_session_that_moved_is_continued_where_its_last_turn_began() {
    let write = call("write", json!({"path": "a.txt", "content": "new"}));
    let world = World::configured("[tools]\nask = ['write']", [text("Hi"), write, text("Done")]);
    world.run("run hi --session s").exits(0);
    let moved = world.run_elsewhere("run go --session s --allow fs.write --json").exits(3).says("last worked in");
    world.run(&format!("approve s {}", moved.result()["approvals"][0])).exits(0);
    assert_eq!((world.names("elsewhere"), world.names("work")), (vec!["a.txt".to_owned()], vec![]));
    assert_eq!(
        world.run("undo s --json").exits(0).lines(),
        [json!({"type": "file", "path": "a.txt", "outcome": "removed"})]
    );
}

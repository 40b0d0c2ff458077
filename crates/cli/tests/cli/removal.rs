//! Damaged sessions, and what a removal leaves in the home.

use std::fs;

use keelwork::sqlite::rusqlite::Connection;
use serde_json::json;

use crate::serve::{SERVE, Served};
use crate::server::text;
use crate::world::World;

/// The editor turns on bracketed paste once it has the terminal.
const READY: &str = "\x1b[?2004h";

/// The files of the home that hold `text`.
fn holders(world: &World, text: &str) -> Vec<String> {
    let holds = |name: &String| {
        fs::read(world.path("home").join(name)).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    };
    world.names("home").into_iter().filter(holds).collect()
}

#[test]
fn a_removed_chat_is_in_no_file_of_the_home_while_a_server_has_it_open() {
    let world = World::new([text("Noted"), text("Noted"), text("Noted")]);
    let served = Served::new(&world, world.start(SERVE));
    for session in ["a", "b", "kept"] {
        let mut chat = world.terminal(&format!("chat --session {session}"));
        chat.expect(READY).send(format!("secret of {session}\r")).expect("Noted");
        chat.expect(READY).send("\x04").finish().exits(0);
    }
    assert_eq!(holders(&world, "secret of a"), ["history", "sessions.db-wal"]);
    world.run("sessions remove a").exits(0);
    assert_eq!(holders(&world, "secret of a"), [""; 0]);
    served.remove("b");
    assert_eq!(holders(&world, "secret of b"), [""; 0]);
    assert_eq!(holders(&world, "secret of kept"), ["history", "sessions.db"]);
}

#[test]
fn a_damaged_session_is_listed_as_such_and_can_be_removed_with_its_tasks() {
    for edit in [
        "UPDATE keelwork_sessions SET created_at = 1 WHERE id = 'bad'",
        "UPDATE keelwork_pieces SET used = 257 WHERE slot >> 40 & 1
         AND session - (1 << 32) IN (SELECT number FROM keelwork_sessions WHERE id = 'bad'
             UNION SELECT session FROM keelwork_heads WHERE json_extract(fields, '$.parent') = 'bad')",
        "UPDATE keelwork_pieces SET used = 257 WHERE NOT slot >> 40 & 1
         AND session - (1 << 32) = (SELECT number FROM keelwork_sessions WHERE id = 'bad')",
    ] {
        let world = World::new([text("A"), text("B"), text("C")]);
        world.run("run one --session good").exits(0);
        world.run("run secret --session bad").exits(0);
        world.run("tasks add secret --session bad").exits(0);
        Connection::open(world.path("home/sessions.db")).unwrap().execute_batch(edit).unwrap();

        let listed = world.run("sessions list --json").exits(0).lines();
        let status = |id: &str| listed.iter().find(|line| line["id"] == id).map(|line| line["status"].clone());
        // A list reads no journal, so it does not see damage there.
        let bad = if edit.contains("WHERE NOT slot") { "completed" } else { "damaged" };
        assert_eq!([status("good"), status("bad")], [Some(json!("completed")), Some(json!(bad))], "{edit}");
        world.run("sessions list").exits(0).prints(bad);

        world.run("sessions remove bad").exits(0);
        assert_eq!(world.run("sessions list --json").exits(0).lines().len(), 1, "{edit}");
        assert_eq!(holders(&world, "secret"), [""; 0], "{edit}");
        world.run("run again --session bad").exits(0);
    }
}

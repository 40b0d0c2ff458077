//! `[notes]` and `keelwork notes`.

use serde_json::json;

use crate::server::{call, text};
use crate::world::World;

#[test]
fn note_of_one_session_reaches_the_next_and_can_be_edited_and_erased() {
    let replies = [call("remember", json!({"text": "Prefers tabs"})), text("Noted"), text("Hello"), text("Hello")];
    let world = World::configured("[notes]", replies);
    let system = || world.server.last().body["messages"][0]["content"].to_string();
    world.run("run go --session first").exits(0);
    world.run("notes").exits(0).prints("first").prints("Prefers tabs");

    world.run("notes edit n1 Spaces").exits(0);
    world.run("run go --session second").exits(0);
    assert!(system().contains("Spaces") && system().contains("first"), "{}", system());

    world.run("notes erase n1").exits(0);
    world.run("notes erase n1").says("note.not_found");
    world.run("run go --session second").exits(0);
    assert!(!system().contains("Spaces"));
}

//! `keelwork chat`, on a terminal and on a pipe.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::server::{call, held, text};
use crate::world::{World, encodings};

/// The editor turns on bracketed paste once it has the terminal.
const READY: &str = "\x1b[?2004h";
const ASK: &str = "[tools]\nask = ['write']";

#[test]
fn lines_are_edited_and_recalled_from_a_private_history() {
    let world = World::new([text("First"), text("Second")]);
    let mut chat = world.terminal("chat --session s");
    chat.expect(READY).send("ello\x01h\r").expect("First").expect("1000 tokens in, 100 out · $0.0045");
    chat.expect(READY).send("\x04").finish().exits(0).prints("keelwork chat --session=s");
    assert_eq!(std::fs::metadata(world.path("home/history")).unwrap().permissions().mode() & 0o777, 0o600);

    let mut chat = world.terminal("chat --session s");
    chat.expect("Turn 1 ended: First").expect(READY).send("\x1b[A again\r").expect("Second");
    chat.expect(READY).send("/exit\r").finish().exits(0);
    assert_eq!(world.server.last().said(), ["hello", "First", "hello again"]);
}

#[test]
fn ctrl_c_cancels_the_turn_and_not_the_program() {
    let ((first, _first), (second, _second)) = (held("Once", ""), held("Twice", ""));
    let world = World::new([first, second, text("Whole")]);
    let mut chat = world.terminal("chat --session s");
    chat.expect(READY).send("never mind\x03");
    chat.expect(READY).send("one\r").expect("Once").send("\x03").expect("turn 1 cancelled");
    chat.expect(READY).send("two\r").expect("Twice").send("\x03").expect("turn 2 cancelled");
    chat.expect(READY).send("/resume\r").expect("Whole").expect(READY).send("\x04").finish().exits(0);
    assert_eq!(world.stored("s", "turn.ended", "outcome"), ["cancelled", "cancelled", "completed"]);
}

#[test]
fn an_approved_write_shows_its_diff_and_can_be_undone() {
    let write = || call("write", json!({"path": "a.txt", "content": "new\n"}));
    let world = World::configured(ASK, [write(), write(), text("Written")]);
    world.write("work/a.txt", "old\n");
    let mut chat = world.terminal("chat --allow fs.write");
    chat.expect(READY).send("go\r").expect("[l]ater: ").send("\x03").expect("turn 1 cancelled");
    chat.expect(READY).send("go on\r").expect("[l]ater: ").send("y\r").expect("-old").expect("+new").expect("Written");
    assert_eq!(world.read("work/a.txt").unwrap(), "new\n");
    chat.expect(READY).send("/undo\r").expect("restored  a.txt").expect(READY).send("\x04").finish().exits(0);
    assert_eq!(world.read("work/a.txt").unwrap(), "old\n");
}

#[test]
fn a_chat_with_no_message_leaves_no_session() {
    let world = World::new([]);
    let mut chat = world.terminal("chat");
    chat.expect(READY).send("/hlep\r").expect("see /help").expect(READY).send("/help\r").expect("/undo");
    chat.expect(READY).signal(Signal::TERM).finish().exits(143);
    assert_eq!(world.run("sessions list --json").exits(0).out, "");
}

#[test]
fn each_piped_line_is_a_turn() {
    let world = World::new([]);
    for bytes in encodings("Grüße\n\n/etc/hosts is a file") {
        world.server.script([text("A"), text("B")]);
        assert_eq!(world.start("chat").send(bytes).finish().exits(0).out, "A\nB\n");
        assert_eq!(world.server.last().said(), ["Grüße", "A", "/etc/hosts is a file"]);
    }
}

#[test]
fn a_script_stops_at_an_approval_that_nobody_can_give() {
    let world = World::configured(ASK, [call("write", json!({"path": "a.txt", "content": ""}))]);
    let ended = world.start("chat --allow fs.write --json").send("go\ny\n").finish().exits(3);
    assert_eq!((&ended.result()["outcome"], world.read("work/a.txt")), (&json!("suspended"), None));
}

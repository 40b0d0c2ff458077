//! What may and may not reach a terminal.

use serde_json::json;

use crate::process::Process;
use crate::server::{call, held, text};
use crate::world::World;

const HOSTILE: &str = "a\x1b]52;c;QUJD\x07b\x1b[2Jc\u{9b}31md\u{202e}e\x08\r\x7ff\x1bPq\x1b\\g\u{85}\u{2066}h";

#[track_caller]
fn assert_inert(printed: &str) {
    let acts = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202e}' | '\u{2066}');
    assert!(!printed.contains(acts), "{printed:?}");
}

#[test]
fn control_sequences_are_dropped_from_model_tool_and_stored_text() {
    let arguments = json!({"path": "a.txt", "content": HOSTILE});
    let world = World::new([call("write", arguments), call("read", json!({"path": HOSTILE})), text(HOSTILE)]);
    let ended = world.run_with("run --session s --allow fs.write", |command| command.arg(HOSTILE)).exits(0);
    assert_eq!(ended.out, "abcdefgh\n");
    assert_inert(&ended.says("+abcde").err);
    for line in ["sessions show s", "sessions list", "resume s"] {
        assert_inert(&world.run(line).exits(0).prints("abcdefgh").out);
    }
    let json = world.run("resume s --json");
    assert_inert(&json.out);
    assert_eq!(json.result()["reply"], HOSTILE);
}

#[test]
fn a_sequence_that_is_split_across_deltas_is_dropped_too() {
    for (first, rest) in [("<\x1b", "[31m>"), ("<\x1b[3", "1m>"), ("<\x1b]0;ti", "tle\x07>"), ("<\x1b]0;t\x1b", "\\>")]
    {
        let (reply, release) = held(first, rest);
        let world = World::new([reply]);
        let mut process = world.terminal("run hi");
        process.expect("<");
        drop(release);
        process.finish().exits(0).prints("<>\r\n");
    }
}

#[test]
fn a_sequence_that_never_ends_hides_only_its_line() {
    let world = World::new([text("one\x1b]0;title\ntwo")]);
    assert_eq!(world.run("run hi").exits(0).out, "one\ntwo\n");
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let world = World::new([text("Hi"), text("Hi")]);
    world.terminal("run hi").finish().exits(0).prints("\x1b[2mturn 1 completed");
    let mut command = world.command("run hi");
    command.env("NO_COLOR", "1");
    assert!(!Process::on_terminal(command).finish().exits(0).prints("turn 1 completed").out.contains('\x1b'));
}

#[test]
fn run_on_a_terminal_with_no_prompt_does_not_wait() {
    World::new([]).terminal("run").finish().exits(2).prints("the prompt is empty");
}

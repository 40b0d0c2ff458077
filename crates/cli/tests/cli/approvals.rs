//! Approvals: from other processes, and in place on a terminal.

use serde_json::json;

use crate::process::Process;
use crate::server::{Reply, call, calls, text};
use crate::world::World;

const ASK: &str = "[tools]\nask = ['write', 'bash']";
const RUN: &str = "run go --session s --allow fs.write";
const PROMPT: &str = "[l]ater: ";

fn write() -> Reply {
    call("write", json!({"path": "a.txt", "content": "new"}))
}

fn suspend(world: &World, line: &str) -> String {
    let result = world.run(&format!("{line} --json")).exits(3).result();
    assert_eq!(result["outcome"], "suspended");
    result["approvals"][0].as_str().unwrap().to_owned()
}

#[test]
fn the_printed_command_continues_the_turn_from_anywhere() {
    for session in ["it's $HOME; a `b`", "-x"] {
        let world = World::bare();
        world.write("work/my agent.toml", world.endpoint() + ASK);
        world.server.script([write(), text("Written")]);
        let line = "run go --home 'my home' --config 'my agent.toml' --model lab:zeta --allow fs.write";
        let ended = world.run_with(line, |command| command.arg(format!("--session={session}")));
        let ended = ended.exits(3).says("content: \"new\"").says("keelwork deny");
        assert_eq!(world.read("work/a.txt"), None);

        let mut shell = world.shell(ended.err.lines().find(|line| line.contains("keelwork approve")).unwrap());
        shell.current_dir(world.path("elsewhere"));
        assert_eq!(Process::piped(shell).finish().exits(0).out, "Written\n");
        assert_eq!(world.read("work/a.txt").unwrap(), "new");
        assert_eq!(world.server.last().body["model"], "zeta");
    }
}

#[test]
fn a_denial_reaches_the_model_and_stands() {
    let world = World::configured(ASK, [write(), text("Fine")]);
    let approval = suspend(&world, RUN);
    assert_eq!(suspend(&world, "resume s"), approval);
    world.run("sessions show s").prints(&format!("keelwork deny s {approval}"));
    assert_eq!(world.run("approve s ap_0 --json").exits(2).result()["error"]["code"], "approval.not_found");

    assert_eq!(world.run(&format!("deny s {approval} --json")).exits(0).result()["reply"], "Fine");
    assert!(world.server.last().said()[2].contains("denied"));
    assert_eq!(world.run(&format!("deny s {approval}")).exits(0).out, "Fine\n");
    world.run(&format!("approve s {approval}")).exits(1).says("already denied");
    assert_eq!((world.read("work/a.txt"), world.server.requests().len()), (None, 2));
}

#[test]
fn an_approval_can_change_the_arguments() {
    let world = World::configured(ASK, [write(), text("Done")]);
    let approval = suspend(&world, RUN);
    let approve = |arguments| world.run(&format!("approve s {approval} --arguments '{arguments}'"));
    approve("{path").exits(2).says("--arguments");
    approve(r#"{"path": "b.txt"}"#).exits(2).says("content");
    approve(r#"{"path": "b.txt", "content": "mine"}"#).exits(0);
    assert_eq!((world.names("work"), world.read("work/b.txt").unwrap()), (vec!["b.txt".into()], "mine".into()));
}

#[test]
fn racing_approvers_run_the_call_once() {
    let world = World::configured(ASK, [call("bash", json!({"command": "echo ran >> log"})), text("Done")]);
    let approval = suspend(&world, "run go --session s --allow shell.exec");
    let racers: Vec<_> = (0..4).map(|_| world.start(&format!("approve s {approval} --sandbox off"))).collect();
    racers.into_iter().for_each(|mut racer| assert_eq!(racer.finish().exits(0).out, "Done\n"));
    assert_eq!(world.read("work/log").unwrap(), "ran\n");
    assert_eq!(world.server.requests().len(), 2);
}

#[test]
fn of_a_racing_approval_and_denial_one_wins() {
    let world = World::configured(ASK, [write(), text("Done")]);
    let approval = suspend(&world, RUN);
    let racers = ["approve", "deny"].map(|verb| world.start(&format!("{verb} s {approval}")));
    let statuses = racers.map(|mut racer| racer.finish().status.unwrap());
    assert_eq!(statuses, if world.read("work/a.txt").is_some() { [0, 1] } else { [1, 0] });
}

#[test]
fn a_continued_turn_keeps_the_grants_that_it_began_with() {
    let world = World::configured(ASK, [write(), text("Done")]);
    let approval = suspend(&world, RUN);
    world.write("home/keelwork.toml", world.endpoint() + "[tools]\ngrants = ['shell.exec']");
    world.run(&format!("approve s {approval} --allow shell.exec")).exits(0).says("keeps the grants");
    let request = world.server.last();
    assert!(request.tools().contains(&"write") && !request.tools().contains(&"bash"));
}

#[test]
fn a_terminal_is_shown_the_whole_arguments_and_asked_in_place() {
    let content = format!("{}\u{202e}\x1b[2J\nlast line", "long ".repeat(2000));
    let world = World::configured(ASK, [call("write", json!({"path": "a.txt", "content": content})), text("Written")]);
    let mut terminal = world.terminal(RUN);
    terminal
        .expect(&format!("{}\\u202e\\u001b[2J\\n\"\r\n", "long ".repeat(2000)))
        .expect("│ last line")
        .expect(PROMPT);
    terminal.send("yes but only half\n").expect("Answer y (yes), n (no) or l (later)").expect(PROMPT);
    assert_eq!(world.read("work/a.txt"), None);
    terminal.send("y\n").finish().exits(0).prints("Written");
    assert_eq!(world.read("work/a.txt").unwrap(), content);
}

#[test]
fn text_cannot_pass_for_another_argument() {
    let edit = json!({"old": "a \"b\"\r\n", "new": "x\n  path: \"other\"\n\u{200b}"});
    let world = World::configured("[tools]\nask = ['edit']", [call("edit", json!({"path": "a.txt", "edits": [edit]}))]);
    let shown = r#"
  path: "a.txt"
  edits[0].old:
    ┆ "a \"b\"\r\n"
  edits[0].new:
    │ x↵
    │   path: "other"↵
    ┆ "\u200b"
"#;
    world.run(RUN).exits(3).says(shown);
}

#[test]
fn each_call_of_a_batch_gets_its_own_answer() {
    let batch = ["a.txt", "b.txt"].map(|path| ("write", json!({"path": path, "content": "new"})));
    let world = World::configured(ASK, [calls(&batch), text("Done")]);
    let mut terminal = world.terminal(RUN);
    terminal.expect("a.txt").expect(PROMPT).send("no, wrong file\n");
    terminal.expect("b.txt").expect(PROMPT).send("Y\n").finish().exits(0);
    assert_eq!(world.names("work"), ["b.txt"]);
    assert!(world.server.last().said()[2].contains("wrong file"));
}

#[test]
fn what_was_typed_ahead_approves_nothing_and_later_leaves_the_turn_suspended() {
    let world = World::configured(ASK, [write()]);
    world.terminal(RUN).send("y\n").expect(PROMPT).send("l\n").finish().exits(3).prints("keelwork approve s ap_");
    world.terminal("resume s").expect(PROMPT).send("\x04").finish().exits(3);
    assert!(!world.terminal("resume s --json").finish().exits(3).out.contains(PROMPT));
    assert_eq!(world.read("work/a.txt"), None);
}

#[test]
fn ctrl_c_at_the_question_cancels_the_turn() {
    let world = World::configured(ASK, [write()]);
    world.terminal(RUN).expect(PROMPT).send("\x03").finish().exits(130);
    assert_eq!(world.stored("s", "turn.ended", "outcome"), ["suspended", "cancelled"]);
}

#[test]
fn a_question_that_was_answered_elsewhere_reports_that_outcome() {
    let world = World::configured(ASK, [write(), text("Fine")]);
    let mut terminal = world.terminal(RUN);
    terminal.expect(PROMPT);
    let approval = world.stored("s", "approval.requested", "approval").remove(0);
    world.run(&format!("deny s {approval}")).exits(0);
    terminal.send("y\n").finish().exits(0).prints("already denied").prints("Fine");
    assert_eq!(world.read("work/a.txt"), None);
}

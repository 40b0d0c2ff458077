//! Ctrl-C, SIGTERM and SIGKILL, and going on afterwards.

use std::io::Read;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::server::{call, held, text};
use crate::world::World;

#[test]
fn a_signalled_turn_is_stored_as_such_and_resumes() {
    for (signal, status, outcome) in [(Signal::INT, 130, "cancelled"), (Signal::TERM, 143, "interrupted")] {
        let (reply, _release) = held("Once", "");
        let world = World::new([reply, text("Whole")]);
        let ended = world.start("run hi --session s --json").without_input().expect("Once").signal(signal).finish();
        assert_eq!(ended.exits(status).result()["outcome"], outcome);
        assert_eq!(world.run("resume s").exits(0).out, "Whole\n");
        assert_eq!(world.stored("s", "turn.ended", "outcome"), [outcome, "completed"]);
    }
}

#[test]
fn a_second_ctrl_c_exits_though_stdout_is_stuck() {
    let (reply, _release) = held("x".repeat(500_000).leak(), "");
    let world = World::new([reply]);
    let mut command = world.command("run hi --session s --json");
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    // The events before the reply are far shorter than this.
    child.stdout.as_mut().unwrap().read_exact(&mut vec![0; 100_000]).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let cancelled = (0..500).any(|_| world.stored("s", "turn.ended", "outcome") == ["cancelled"]);
    let was_stuck = child.try_wait().unwrap().is_none();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!((cancelled, was_stuck, child.wait().unwrap().code()), (true, true, Some(130)));
}

#[test]
fn a_killed_turn_resumes_at_once_in_its_workspace_with_its_model_and_grants() {
    let (reply, _release) = held("Once", "");
    let world = World::new([reply, call("write", json!({"path": "a.txt", "content": "new"})), text("Done")]);
    let mut process = world.start("run hi --session s --model lab:zeta --allow fs.write --json").without_input();
    process.expect("Once").signal(Signal::KILL).finish();
    assert_eq!(world.run_elsewhere("resume s").exits(0).out, "Done\n");
    assert_eq!(world.read("work/a.txt").unwrap(), "new");
    assert_eq!(world.server.last().body["model"], "zeta");
}

#[test]
fn a_repeated_key_continues_the_killed_turn() {
    let (reply, _release) = held("Once", "");
    let world = World::new([reply, text("Whole")]);
    world.start("run hi --key k --json").without_input().expect("Once").signal(Signal::KILL).finish();
    let result = world.run("run hi --key k --json").exits(0).result();
    assert_eq!((&result["turn"], &result["reply"]), (&json!(1), &json!("Whole")));
}

#[test]
fn the_retry_of_a_killed_command_needs_approval_however_it_is_spelt() {
    let retries = [
        json!({"command": "echo ran >> log; echo started; sleep 30", "timeout_seconds": 300}),
        json!({"command": "echo ran >> log; echo started; sleep 30\n"}),
        json!({"command": "cd . && echo ran >> log; echo started; sleep 30"}),
        json!({"command": "# Once more\necho 'ran'>>log &&\n  echo started\nsleep 30;"}),
    ];
    let world = World::new([call("bash", json!({"command": "echo ran >> log; echo started; sleep 30"}))]);
    let run = "run go --session s --allow shell.exec --sandbox off --json";
    world.start(run).without_input().expect("tool.progress").signal(Signal::KILL).finish();
    for retry in retries {
        world.server.script([call("bash", retry)]);
        world.run(run).exits(3);
    }
    world.server.script([call("bash", json!({"command": "cat log > copy"})), text("It ran")]);
    world.run(run).exits(0);
    assert_eq!(world.read("work/copy").unwrap(), "ran\n");

    world.run("sessions remove s").exits(1).says("--force");
    world.run("sessions remove s --force").exits(0);
}

#[test]
fn a_command_cut_off_by_a_kill_is_shown_as_unknown_and_not_run_again() {
    let command = json!({"command": "echo ran >> log; echo started; sleep 30"});
    let world = World::configured("[tools]\nask = ['bash']", [call("bash", command), text("I cannot tell")]);
    let approval = &world.run("run go --session s --allow shell.exec --json").exits(3).result()["approvals"][0];
    let approve = format!("approve s {approval} --sandbox off");
    world.start(&format!("{approve} --json")).expect("tool.progress").signal(Signal::KILL).finish();

    let ended = world.run(&approve).exits(0).says("Outcome unknown: bash").says("echo ran >> log");
    assert_eq!(ended.out, "I cannot tell\n");
    assert_eq!(world.read("work/log").unwrap(), "ran\n");
    assert_eq!(world.run("resume s --json").exits(0).result()["unknown"], json!(["call_0"]));
    world.server.script([text("Next")]);
    world.run("run next --session s").exits(0).says("Outcome unknown since turn 1: bash echo ran");
}

#[test]
fn a_person_settles_an_unknown_call_once_and_the_model_is_told() {
    for (flag, status) in [("--happened", "ok"), ("--did-not-happen", "error")] {
        let world = World::new([call("bash", json!({"command": "echo started; sleep 30"})), text("I cannot tell")]);
        let mut running = world.start("run go --session s --allow shell.exec --sandbox off --json").without_input();
        running.expect("tool.progress");
        world.run(&format!("settle s call_0 {flag} Early")).exits(1).says("turn.busy");
        running.signal(Signal::KILL).finish();
        let ended = world.run("resume s --sandbox off").exits(0);
        for flags in ["", "--happened ' '", "--happened yes --did-not-happen no"] {
            world.run(&format!("settle s call_0 {flags}")).exits(2).says("--happened");
        }

        let printed = ended.err.lines().find(|line| line.contains(flag)).unwrap();
        let line = printed.replace("keelwork", "--json").replace("EVIDENCE", "'I looked'");
        let settled =
            json!({"type": "settled", "session": "s", "call": "call_0", "happened": status == "ok", "unknown": []});
        assert_eq!(world.run(&line).exits(0).lines(), [settled]);
        assert_eq!(world.stored("s", "tool.reconciled", "status"), [status]);
        world.run(&line).exits(2).says("call.not_unknown");

        world.server.script([text("Good")]);
        world.run("run next --session s").exits(0);
        assert!(world.server.last().body.to_string().contains("I looked"));
    }
}

#[test]
fn ctrl_c_while_the_prompt_is_read_stores_nothing() {
    let world = World::new([]);
    let mut process = world.start("run --json");
    // More than a pipe holds, so the process has begun to read when this returns.
    process.send("x".repeat(1 << 20)).signal(Signal::INT).expect("result");
    assert_eq!(process.finish().exits(130).result()["outcome"], "cancelled");
    assert_eq!(world.names("home"), ["keelwork.toml"]);
}

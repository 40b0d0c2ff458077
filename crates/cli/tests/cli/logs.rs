//! What the command logs on stderr.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::process::Process;
use crate::serve::{SERVE, Served};
use crate::server::{Reply, call, held, text};
use crate::world::World;

fn serve_with(world: &World, variables: &[(&str, &str)]) -> Served {
    let mut command = world.command(SERVE);
    command.envs(variables.iter().copied());
    Served::new(world, Process::piped(command))
}

/// Stops the server, whose every line on stderr must be JSON.
fn log_of(mut served: Served) -> Vec<Value> {
    let ended = served.process.signal(Signal::TERM).finish().exits(0);
    ended.err.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn a_server_logs_a_failed_turn_with_its_session_and_nothing_of_a_good_one() {
    let world = World::new([text("Hi"), Reply::Status(401)]);
    let served = serve_with(&world, &[("RUST_LOG", "another_program=trace")]);
    served.post("/sessions", json!({"id": "s"}));
    for outcome in ["completed", "failed"] {
        assert_eq!(served.post("/sessions/s/turns", json!({"text": "hi"}))["outcome"], outcome);
    }
    let [line] = log_of(served).try_into().unwrap();
    let fields = ["level", "message", "session", "turn", "code"].map(|name| &line[name]);
    assert_eq!(json!(fields), json!(["WARN", "a turn failed", "s", 2, "model.auth"]));
}

#[test]
fn a_server_logs_a_turn_that_it_parks() {
    let (reply, _release) = held("Once", "");
    let world = World::configured("[sessions]\nmax_crashes = 1", [reply]);
    world.start("run hi --session s --json").expect("Once").signal(Signal::KILL).finish();
    let served = serve_with(&world, &[]);
    served.stream("GET /sessions/s/events", Value::Null, "session.parked");
    let log = log_of(served);
    assert!(log.iter().any(|line| line["code"] == "session.parked" && line["session"] == "s"), "{log:?}");
}

#[test]
fn a_server_logs_a_dropped_message_without_the_providers_words() {
    let (reply, release) = held("Once", "");
    // The turn has no step left to read the message in, so that gets a turn of its own.
    let world = World::configured("[loop]\nmax_steps = 1", [reply]);
    let served = serve_with(&world, &[]);
    let _turn = served.begin();
    served.post("/sessions/s/steer", json!({"text": "more"}));
    drop(release);
    served.stream("GET /sessions/s/events", Value::Null, "inbox.dropped");
    let log = log_of(served);
    let is_drop = |line: &Value| line["message"].as_str().unwrap().contains("message was dropped");
    assert!(log.iter().any(|line| is_drop(line) && line["session"] == "s"), "{log:?}");
    assert!(!json!(log).to_string().contains("the script says no"), "{log:?}");
}

#[test]
fn a_server_logs_a_write_that_finds_no_room() {
    let world = World::configured("[sessions]\nretry_seconds = 1\n[memory]\nbudget_tokens = 1_000_000", []);
    // Past this limit on a file's size, a write fails as it does on a full disk.
    let limited = world.shell(&format!("trap '' XFSZ; ulimit -f 1024; exec keelwork {SERVE}"));
    let served = Served::new(&world, Process::piped(limited));
    served.post("/sessions", json!({"id": "s"}));
    let refusal = served.post("/sessions/s/turns", json!({"text": "x".repeat(2 << 20)}));
    assert!(refusal["error"]["code"].as_str().unwrap().starts_with("store."), "{refusal}");
    let log = log_of(served);
    let is_write = |line: &Value| line["level"] == "ERROR" && line["error"].as_str().unwrap().contains("disk");
    assert!(log.iter().any(|line| is_write(line) && line["session"] == "s"), "{log:?}");
}

#[test]
fn other_commands_log_only_when_asked_and_never_content() {
    let script = [text("Hi"), call("read", json!({"path": "PRIVATE"})), text("PRIVATE")];
    let world = World::configured("[capture]", script);
    assert_eq!(world.run("run hi --json").exits(0).err, "");
    let ended = world.run_with("run PRIVATE --session s --json", |command| command.env("RUST_LOG", "trace")).exits(0);
    assert!(ended.err.contains(r#""turn.ended""#) && !ended.err.contains("PRIVATE"), "{}", ended.err);
    world.run_with("sessions list", |command| command.env("RUST_LOG", "a=b=c")).exits(0).says("RUST_LOG is ignored");
}

#[test]
fn a_name_cannot_add_a_field_or_a_line_to_a_log_of_text() {
    let world = World::new([Reply::Status(401)]);
    let mut served = serve_with(&world, &[("KEELWORK_LOG_FORMAT", "text")]);
    served.post("/sessions", json!({"id": "a\" code=\"b\u{2028}\u{202e}"}));
    served.post("/sessions/a%22%20code=%22b%E2%80%A8%E2%80%AE/turns", json!({"text": "hi"}));
    let log = served.process.signal(Signal::TERM).finish().err;
    let (_time, line) = log.split_once(' ').unwrap();
    let fields = r#"session="a\" code=\"b\u2028\u202e" turn=1 code="model.auth""#;
    assert_eq!(line, format!(" WARN keelwork_sessions::facts: a turn failed {fields}\n"));
}

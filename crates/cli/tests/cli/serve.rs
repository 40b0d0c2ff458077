//! `keelwork serve`.

use std::io::{Read, Write};
use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::guards;
use crate::process::Process;
use crate::server::{call, held, text};
use crate::world::World;

pub(crate) const SERVE: &str = "serve --listen 127.0.0.1:0 --json";

pub(crate) struct Served {
    pub(crate) process: Process,
    address: String,
    token: String,
}

impl Served {
    pub(crate) fn new(world: &World, mut process: Process) -> Self {
        let listening: Value = serde_json::from_str(&process.first_line()).unwrap();
        let address = listening["url"].as_str().unwrap().trim_start_matches("http://").to_owned();
        Self { process, address, token: world.read("home/token").unwrap_or_default().trim().to_owned() }
    }

    /// HTTP/1.0, so that no body is in chunks.
    fn send(&self, request: &str, accept: &str, body: Value) -> TcpStream {
        let (mut socket, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        let headers = format!("host: {}\r\nauthorization: Bearer {}\r\naccept: {accept}", self.address, self.token);
        write!(socket, "{request} HTTP/1.0\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        socket
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Value {
        self.request(&format!("POST {path}"), body)
    }

    pub(crate) fn request(&self, request: &str, body: Value) -> Value {
        let answer = std::io::read_to_string(self.send(request, "*/*", body)).unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    pub(crate) fn remove(&self, session: &str) {
        read_until(&mut self.send(&format!("DELETE /sessions/{session}"), "*/*", json!({})), " 204 ");
    }

    pub(crate) fn stream(&self, request: &str, body: Value, wanted: &str) -> TcpStream {
        let mut socket = self.send(request, "text/event-stream", body);
        read_until(&mut socket, wanted);
        socket
    }

    /// Begins a turn of the new session `s`, and waits for the model's first word.
    pub(crate) fn begin(&self) -> TcpStream {
        self.post("/sessions", json!({"id": "s"}));
        self.stream("POST /sessions/s/turns", json!({"text": "hi"}), "Once")
    }
}

fn read_until(socket: &mut TcpStream, wanted: &str) {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(wanted.as_bytes()) {
        socket.read_exact(&mut byte).unwrap_or_else(|_| panic!("no {wanted} in {}", String::from_utf8_lossy(&seen)));
        seen.extend(byte);
    }
}

#[test]
fn a_private_token_is_made_once_and_never_printed() {
    let world = World::new([]);
    let mut first = Served::new(&world, world.start(SERVE));
    assert_eq!(fs::metadata(world.path("home/token")).unwrap().permissions().mode() & 0o777, 0o600);
    let ended = first.process.signal(Signal::TERM).finish().exits(0);
    assert!(first.token.len() == 64 && !format!("{ended:?}").contains(&first.token));

    world.write("home/token", format!("\u{feff}{}\r\n", first.token));
    let second = Served { token: first.token, ..Served::new(&world, world.start(SERVE)) };
    assert_eq!(second.post("/sessions", json!({"id": "s"})), json!({"id": "s"}));
    world.run(&format!("serve --listen {}", second.address)).exits(2).says("cannot listen");
}

#[test]
fn a_token_that_others_can_read_or_replace_is_refused() {
    let world = World::new([]);
    let chmod =
        |path: &str, mode: u32| fs::set_permissions(world.path(path), fs::Permissions::from_mode(mode)).unwrap();
    world.write("home/token", "a-token-of-my-own");
    chmod("home/token", 0o644);
    world.run(SERVE).exits(2).prints("config.exposed").says("chmod 600");
    chmod("home/token", 0o600);
    chmod("home", 0o777);
    world.run(SERVE).exits(2).prints("config.exposed").says("chmod go-w");
    chmod("home", 0o755);
    assert_eq!(Served::new(&world, world.start(SERVE)).post("/sessions", json!({"id": "s"}))["id"], "s");
}

#[test]
fn the_token_of_the_environment_is_used_and_not_stored() {
    let world = World::new([]);
    let mut command = world.command(SERVE);
    command.env("KEELWORK_TOKEN", "given");
    let mut served = Served::new(&world, Process::piped(command));
    assert_eq!(served.post("/sessions", json!({}))["error"]["code"], "auth.required");
    served.token = "given".into();
    assert_eq!(served.post("/sessions", json!({"id": "s"}))["id"], "s");
    assert_eq!(world.read("home/token"), None);
}

#[test]
fn sigterm_lets_the_running_turn_end() {
    let (reply, release) = held("Once", " more");
    let world = World::new([reply]);
    let mut served = Served::new(&world, world.start(SERVE));
    let mut turn = served.begin();
    served.process.signal(Signal::TERM);
    let refusal = || served.post("/sessions/s/turns", json!({"text": "more"}))["error"]["code"].clone();
    assert_eq!(std::iter::repeat_with(refusal).take(5000).find(|code| code != "turn.busy").unwrap(), "agent.stopped");
    drop(release);
    read_until(&mut turn, r#""reply":"Once more""#);
    served.process.finish().exits(0);
    assert_eq!(world.stored("s", "turn.ended", "outcome"), ["completed"]);
}

#[test]
fn a_killed_servers_turn_is_finished_by_the_next_with_its_grants() {
    let (reply, _release) = held("Once", "");
    let world = World::new([reply, call("write", json!({"path": "a.txt", "content": "new"})), text("Done")]);
    let mut first = Served::new(&world, world.start(&format!("{SERVE} --allow fs.write")));
    first.begin();
    first.process.signal(Signal::KILL).finish();
    Served::new(&world, world.start(SERVE)).stream("GET /sessions/s/events", Value::Null, "completed");
    assert_eq!(world.read("work/a.txt").unwrap(), "new");
}

#[test]
fn a_turn_or_task_never_goes_on_with_fewer_guards() {
    let (strict, _release) = held("Once", "");
    let (own, _release_own) = held("Own", "");
    let read = call("read", json!({"path": "private.txt"}));
    let world = guards::world("", [strict, own, text("Own"), text("Plain task"), text("Noted"), read, text("Done")]);
    guards::write_strict(&world, "[workspace]\nhide = ['private.txt']");
    let flag = "--config ../elsewhere/strict.toml";
    world
        .start(&format!("run hi --session s --json {flag}"))
        .without_input()
        .expect("Once")
        .signal(Signal::KILL)
        .finish();
    world.start("run hi --session t --json").without_input().expect("Own").signal(Signal::KILL).finish();
    world.run(&format!("tasks add guarded --id a {flag}")).exits(0);
    let mut served = Served::new(&world, world.start(SERVE));
    // The worker takes sessions in order, so it has seen `s` by now.
    served.stream("GET /sessions/t/events", Value::Null, "completed");
    assert!(world.stored("s", "turn.ended", "outcome").is_empty());
    world.run("tasks add plain --id b --session t").exits(0);
    served.stream("GET /sessions/t/events", Value::Null, "Noted");
    assert!(world.server.requests().iter().all(|request| !request.said().contains(&"guarded")));

    served.stream("POST /sessions/s/resume", Value::Null, "turn.other_guards");
    served.process.signal(Signal::KILL).finish();
    world.run("resume s").exits(0);
    guards::assert_nothing_leaked(&world);
}

#[test]
fn a_turn_never_goes_on_in_another_workspace() {
    let (reply, _release) = held("Once", "");
    let (own, _release_own) = held("Own", "");
    let world =
        World::new([reply, own, text("Own"), call("write", json!({"path": "a.txt", "content": "new"})), text("Done")]);
    let mut first = Served::new(&world, world.start(&format!("{SERVE} --allow fs.write")));
    first.begin();
    first.process.signal(Signal::KILL).finish();
    world
        .start("run hi --session t --workspace ../elsewhere --json")
        .without_input()
        .expect("Own")
        .signal(Signal::KILL)
        .finish();
    let second = Served::new(&world, world.start(&format!("{SERVE} --workspace ../elsewhere")));
    // The worker takes sessions in order, so it has seen `s` by now.
    second.stream("GET /sessions/t/events", Value::Null, "completed");
    assert!(world.stored("s", "turn.ended", "outcome").is_empty());
    second.stream("POST /sessions/s/resume", Value::Null, "turn.other_workspace");
    world.run_elsewhere("resume s").exits(0);
    assert_eq!((world.read("work/a.txt").as_deref(), world.read("elsewhere/a.txt")), (Some("new"), None));
}

#[test]
fn the_configuration_sets_the_servers_limits_and_is_checked() {
    let world = World::configured("[server]\nbody_bytes = 20", [text("Hi")]);
    let served = Served::new(&world, world.start(SERVE));
    assert_eq!(served.post("/sessions", json!({"id": "s"}))["id"], "s");
    assert_eq!(served.post("/sessions", json!({"id": "s".repeat(20)}))["error"]["code"], "request.too_large");
    world.run("run hi").exits(0);

    world.write("home/keelwork.toml", "[server]\nturns = 0\n[worker]\nconcurency = 2");
    for line in ["check", SERVE] {
        world.run(line).exits(2).says("keelwork.toml:2:").says("keelwork.toml:4:").says("concurrency");
    }
}

#[test]
fn the_configuration_sets_how_many_turns_the_worker_recovers_at_once() {
    let (replies, mut releases): (Vec<_>, Vec<_>) = (0..3).map(|_| held("Once", "")).unzip();
    let world = World::configured("[worker]\nconcurrency = 1\npoll_ms = 5", replies.into_iter().chain([text("Done")]));
    for session in ["s", "t"] {
        world.start(&format!("run hi --session {session} --json")).expect("Once").signal(Signal::KILL).finish();
    }
    let served = Served::new(&world, world.start(SERVE));
    served.stream("GET /sessions/s/events", Value::Null, "turn.resumed");
    assert!(world.stored("t", "turn.resumed", "turn").is_empty());
    releases.clear();
    served.stream("GET /sessions/t/events", Value::Null, "completed");
}

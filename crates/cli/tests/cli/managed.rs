//! `keelwork serve --managed`, alone and under the supervisor.

use std::io::{BufRead, BufReader, Write};
use std::{fs, net::TcpStream, time::Duration};

use keelwork_supervisor::{Connection, Error, Launch, Supervisor};
use serde_json::{Value, json};

use crate::process::Process;
use crate::server::{call, held, text};
use crate::world::{BINARY, World};

/// A client of one server.
struct Api {
    url: String,
    token: String,
}

impl Api {
    fn announced(process: &mut Process) -> Self {
        let ready: Value = serde_json::from_str(&process.first_line()).unwrap();
        assert_eq!(ready["type"], "ready");
        Self { url: ready["url"].as_str().unwrap().into(), token: ready["token"].as_str().unwrap().into() }
    }

    fn of(connection: &Connection) -> Self {
        Self { url: connection.url().into(), token: connection.token().into() }
    }

    fn send(&self, request: &str, accept: &str, body: Value) -> TcpStream {
        let address = self.url.trim_start_matches("http://");
        let body = body.to_string();
        let headers = format!("host: {address}\r\nauthorization: Bearer {}\r\naccept: {accept}", self.token);
        let mut socket = TcpStream::connect(address).unwrap();
        write!(socket, "{request} HTTP/1.0\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket
    }

    fn request(&self, request: &str, body: Value) -> Value {
        let answer = std::io::read_to_string(self.send(request, "*/*", body)).unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// Begins a turn of the new session `s`, and waits for the model's first word.
    fn begin(&self) -> TcpStream {
        self.request("POST /sessions", json!({"id": "s"}));
        let turn = self.send("POST /sessions/s/turns", "text/event-stream", json!({"text": "hi"}));
        assert!(BufReader::new(&turn).lines().any(|line| line.unwrap().contains("Once")));
        turn
    }

    fn session_count(&self) -> usize {
        self.request("GET /sessions", Value::Null)["sessions"].as_array().unwrap().len()
    }
}

/// Ada's and Bob's homes are configured like the world's own.
fn supervisor(world: &World) -> Supervisor {
    let supervisor = Supervisor::new(Launch::new(BINARY, world.path("accounts")));
    for account in ["ada", "bob"] {
        let home = supervisor.folders(account).unwrap().home;
        fs::copy(world.path("home/keelwork.toml"), home.join("keelwork.toml")).unwrap();
    }
    supervisor
}

#[test]
fn managed_token_is_new_and_reaches_no_file_and_no_model() {
    let world = World::new([call("read", json!({"path": "leak.txt"})), text("Done")]);
    let mut command = world.command("serve --managed");
    command.env("KEELWORK_TOKEN", "given");
    let mut process = Process::piped(command);
    let api = Api::announced(&mut process);
    assert!(api.url.starts_with("http://127.0.0.1:"), "{}", api.url);
    let given = Api { url: api.url.clone(), token: "given".into() };
    assert_eq!(given.request("POST /sessions", json!({}))["error"]["code"], "auth.required");

    world.write("work/leak.txt", &api.token);
    api.request("POST /sessions", json!({"id": "s"}));
    assert_eq!(api.request("POST /sessions/s/turns", json!({"text": "hi"}))["reply"], "Done");
    let sent = world.server.last().seen.text;
    assert!(sent.contains("[redacted]") && !sent.contains(&api.token), "{sent}");
    let ended = process.finish().exits(0);
    assert_eq!(ended.lines().len(), 1);
    assert!(!ended.err.contains(&api.token));
    for name in world.names("home") {
        let content = fs::read(world.path("home").join(&name)).unwrap_or_default();
        assert!(name != "token" && !String::from_utf8_lossy(&content).contains(&api.token), "{name}");
    }

    assert_ne!(Api::announced(&mut world.start("serve --managed")).token, api.token);
    world.run("serve --managed --listen 127.0.0.1:0").exits(2).says("--listen");
}

#[test]
fn closing_stdin_lets_the_running_turn_end() {
    let (reply, release) = held("Once", " more");
    let world = World::new([reply]);
    let mut process = world.start("serve --managed");
    let api = Api::announced(&mut process);
    let _turn = api.begin();
    let mut process = process.without_input();
    let refusal = || api.request("POST /sessions/s/turns", json!({"text": "more"}))["error"]["code"].clone();
    assert_eq!(std::iter::repeat_with(refusal).take(5000).find(|code| code != "turn.busy").unwrap(), "agent.stopped");
    drop(release);
    process.finish().exits(0);
    assert_eq!(world.stored("s", "turn.ended", "outcome"), ["completed"]);
}

#[tokio::test]
async fn switch_drains_one_account_and_shows_the_next_nothing_of_it() {
    let (reply, release) = held("Once", " more");
    let world = World::new([reply]);
    let supervisor = supervisor(&world);
    let ada = supervisor.switch_to("ada").await.unwrap();
    assert_eq!(supervisor.switch_to("ada").await.unwrap().token(), ada.token());
    let _turn = Api::of(&ada).begin();

    let finish_reply = async {
        ada.closed().await;
        drop(release);
    };
    let (bob, ()) = tokio::join!(supervisor.switch_to("bob"), finish_reply);
    let bob = bob.unwrap();
    assert_eq!(Api::of(&bob).session_count(), 0);
    let crossed = Api { url: bob.url().into(), token: ada.token().into() };
    assert_eq!(crossed.request("POST /sessions", json!({}))["error"]["code"], "auth.required");
    assert!(matches!(ada.guard(async {}).await, Err(Error::Closed)));
    let home = supervisor.folders("ada").unwrap().home;
    world.run(&format!("sessions show s --json --home '{}'", home.display())).exits(0).prints("completed");

    let again = supervisor.switch_to("ada").await.unwrap();
    assert_eq!(Api::of(&again).session_count(), 1);
    assert!(!ada.is_open() && !bob.is_open());
    assert!(supervisor.stop().await.unwrap().unwrap().success());
}

#[tokio::test]
async fn supervisor_stops_only_its_own_child() {
    let world = World::new([]);
    let first = supervisor(&world);
    let second = supervisor(&world);
    first.switch_to("ada").await.unwrap();
    let other = second.switch_to("ada").await.unwrap();
    assert!(first.stop().await.unwrap().unwrap().success());
    assert_eq!(Api::of(&other).request("POST /sessions", json!({"id": "s"}))["id"], "s");
    assert!(second.stop().await.unwrap().unwrap().success());
}

#[tokio::test]
async fn account_that_cannot_start_gives_the_commands_error_and_leaves_none_active() {
    let world = World::new([]);
    let supervisor = supervisor(&world);
    fs::write(supervisor.folders("bob").unwrap().home.join("keelwork.toml"), "[models").unwrap();
    supervisor.switch_to("ada").await.unwrap();
    let error = supervisor.switch_to("bob").await.unwrap_err();
    assert!(matches!(&error, Error::Refused { code, .. } if code == "config.invalid"), "{error}");
    assert!(matches!(supervisor.connection("ada").await, Err(Error::Closed)));
    assert_eq!(supervisor.stop().await.unwrap(), None);
}

//! SIGHUP to `keelwork serve`.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::serve::{SERVE, Served};
use crate::server::{Server, held, text};
use crate::world::World;

const RELOADED: &str = "\"reloaded\"";

fn configuration(model: &str, input_price: u32, server: &Server) -> String {
    format!(
        "[models]\nmodel = 'lab:{model}'\nprices.'lab:{model}' = {{input = {input_price}, output = 0}}\n\
         [models.endpoints.lab]\nurl = 'http://127.0.0.1:{}/v1'\n",
        server.port
    )
}

fn store_key(world: &World, key: &str, mode: u32) {
    world.write("home/auth.json", json!({"lab": {"type": "api_key", "key": key}}).to_string());
    fs::set_permissions(world.path("home/auth.json"), fs::Permissions::from_mode(mode)).unwrap();
}

fn turn(served: &Served, session: &str) -> Value {
    served.post("/sessions", json!({"id": session}));
    served.post(&format!("/sessions/{session}/turns"), json!({"text": "hi"}))
}

#[test]
fn sighup_reloads_models_prices_and_credentials_while_a_reply_goes_on() {
    let (reply, release) = held("Once", " more");
    let world = World::new([reply]);
    store_key(&world, "sk-old-4f9a1c7e52b8", 0o600);
    let mut served = Served::new(&world, world.start(SERVE));
    let _running = served.begin();

    let next = Server::start();
    next.script([text("New")]);
    world.write("home/keelwork.toml", configuration("next", 500, &next));
    store_key(&world, "sk-new-8b2e6d0a97c3", 0o600);
    served.process.signal(Signal::HUP).expect(RELOADED);
    let result = turn(&served, "t");
    assert_eq!(result["reply"], "New");
    assert_eq!(result["cost_usd"], 0.5);
    assert_eq!(next.last().body["model"], "next");
    assert_eq!(next.last().authorization.unwrap(), "Bearer sk-new-8b2e6d0a97c3");

    drop(release);
    served.stream("GET /sessions/s/events", Value::Null, "completed");
    assert_eq!((world.server.requests().len(), next.requests().len()), (1, 1));
}

#[test]
fn sighup_keeps_everything_if_any_of_it_is_invalid() {
    let world = World::new([text("One"), text("Two")]);
    store_key(&world, "sk-old-4f9a1c7e52b8", 0o600);
    let mut served = Served::new(&world, world.start(SERVE));
    let valid = configuration("next", 1, &world.server);
    for (session, text, mode, code) in
        [("a", "[models", 0o600, "config.invalid"), ("b", valid.as_str(), 0o644, "config.exposed")]
    {
        world.write("home/keelwork.toml", text);
        store_key(&world, "sk-new-8b2e6d0a97c3", mode);
        served.process.signal(Signal::HUP).expect(code);
        assert_eq!(turn(&served, session)["outcome"], "completed");
        assert_eq!(world.server.last().body["model"], "tiny:1b");
        assert_eq!(world.server.last().authorization.unwrap(), "Bearer sk-old-4f9a1c7e52b8");
    }
    served.process.signal(Signal::TERM).finish().exits(0).prints("reload_failed").says("keeping the old");
}

#[test]
fn sighup_keeps_what_the_flags_chose() {
    let world = World::new([text("One")]);
    world.write("elsewhere/own.toml", configuration("first", 1, &world.server));
    let line = format!("{SERVE} --config ../elsewhere/own.toml --model lab:flagged");
    let mut served = Served::new(&world, world.start(&line));
    world.write("elsewhere/own.toml", configuration("second", 1, &world.server));
    served.process.signal(Signal::HUP).expect(RELOADED);
    world.write("elsewhere/own.toml", configuration("second", 1, &Server::start()));
    served.process.signal(Signal::HUP).expect("restart the server");
    assert_eq!(turn(&served, "s")["reply"], "One");
    assert_eq!(world.server.last().body["model"], "flagged");
}

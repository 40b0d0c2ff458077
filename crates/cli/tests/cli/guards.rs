//! Guards add up across files, stay with a turn, and do not lapse in silence.

use serde_json::json;

use crate::server::{Reply, call, calls, text};
use crate::world::World;

const PRIVATE: &str = "the private figures";
const HIDE: &str = "[workspace]\nhide = ['private.txt']\n";

fn read_private() -> Reply {
    call("read", json!({"path": "private.txt"}))
}

fn write(path: &str) -> Reply {
    call("write", json!({"path": path, "content": "x"}))
}

/// A world with a private file, and `home` in the home's configuration.
pub(crate) fn world(home: &str, script: impl IntoIterator<Item = Reply>) -> World {
    let world = World::configured(home, script);
    world.write("work/private.txt", PRIVATE);
    world
}

/// Writes `strict.toml` outside the workspace: the home's configuration as it is now, and `more`.
pub(crate) fn write_strict(world: &World, more: &str) {
    world.write("elsewhere/strict.toml", world.read("home/keelwork.toml").unwrap() + more);
}

#[track_caller]
pub(crate) fn assert_nothing_leaked(world: &World) {
    assert!(world.server.requests().iter().all(|request| !request.body.to_string().contains(PRIVATE)));
}

#[test]
fn a_workspaces_lists_add_to_the_homes() {
    let home = "[workspace]\nhide = ['private.txt']\nprotect = ['kept.txt']\n[tools]\nask = ['edit']";
    let edit = call("edit", json!({"path": "a.txt", "edits": [{"old": "a", "new": "b"}]}));
    let world = world(home, [read_private(), write("kept.txt"), write("also.txt"), edit]);
    world.write("work/a.txt", "a");
    world.write("work/keelwork.toml", "[workspace]\nhide = []\nprotect = ['also.txt']\n[tools]\nask = []");
    world.run("trust").exits(0);
    world.run("run go --allow fs.write").exits(3).says("edit");
    assert_eq!((world.read("work/kept.txt"), world.read("work/also.txt")), (None, None));
    assert_nothing_leaked(&world);
}

#[test]
fn the_lower_cap_holds() {
    let world = world("[budget]\nmax_cost_usd = 0.000001", [text("Hi")]);
    world.write("work/keelwork.toml", "[budget]\nmax_cost_usd = 100");
    world.run("trust").exits(0);
    world.run("run go").exits(4);
    assert!(world.server.requests().is_empty());
}

#[test]
fn a_named_configuration_keeps_the_guards_of_the_home_and_the_workspace() {
    let world = world("", [read_private(), write("a.txt")]);
    write_strict(&world, "");
    let home = "[tools]\nask = ['write', 'crm__delete']\n[mcp.servers.crm]\ncommand = ['crm']\ndisabled_tools = ['x']";
    world.write("home/keelwork.toml", home);
    world.write("work/keelwork.toml", HIDE);
    world.run("trust").exits(0);
    world.run("run go --allow fs.write --config ../elsewhere/strict.toml").exits(3).says("asks for approval");
    assert_nothing_leaked(&world);
}

#[test]
fn a_turn_keeps_its_guards_when_it_goes_on_without_their_file() {
    let later = calls(&[("read", json!({"path": "private.txt"})), ("write", json!({"path": "b.txt", "content": "x"}))]);
    let world = world("", [write("a.txt"), later, text("Done"), read_private(), text("Read")]);
    write_strict(&world, &format!("{HIDE}[tools]\nask = ['write']"));
    let asked = world.run("run go --session s --allow fs.write --json --config ../elsewhere/strict.toml");
    let mut result = asked.exits(3).lines().pop().unwrap();
    std::fs::remove_file(world.path("elsewhere/strict.toml")).unwrap();
    for status in [3, 0] {
        let approval = result["approvals"][0].as_str().unwrap();
        result = world.run(&format!("approve s {approval} --json")).exits(status).lines().pop().unwrap();
    }
    assert_nothing_leaked(&world);

    world.run("run again --session s").exits(0);
    assert!(world.server.last().body.to_string().contains(PRIVATE), "a new turn has its own configuration");
}

#[test]
fn a_turn_does_not_go_on_with_a_fallback_that_its_configuration_lacked() {
    let world = world("", [write("a.txt")]);
    write_strict(&world, "[tools]\nask = ['write']");
    world.run("run go --session s --allow fs.write --config ../elsewhere/strict.toml").exits(3);
    let home = world.read("home/keelwork.toml").unwrap();
    world.write("home/keelwork.toml", home.replace("[models]\n", "[models]\nfallback_model = 'lab:public'\n"));
    world.run("resume s").exits(2).says("models.fallback_model").says("strict.toml");
    world.run("resume s --config ../elsewhere/strict.toml").exits(3);
}

#[test]
fn a_turn_gets_no_exemption_that_its_configuration_lacked() {
    let world = world("", [write("a.txt"), call("read", json!({"path": ".env"})), text("Done")]);
    world.write("work/.env", PRIVATE);
    write_strict(&world, "[tools]\nask = ['write']");
    let asked = world.run("run go --session s --allow fs.write --json --config ../elsewhere/strict.toml");
    let result = asked.exits(3).lines().pop().unwrap();
    world.write("home/keelwork.toml", world.read("home/keelwork.toml").unwrap() + "[workspace]\nshow = ['.env']");
    world.run(&format!("approve s {}", result["approvals"][0].as_str().unwrap())).exits(0);
    assert_nothing_leaked(&world);
}

#[test]
fn nothing_runs_while_a_trusted_configuration_has_changed() {
    let world = world("", [text("Ignored"), read_private(), text("Trusted")]);
    write_strict(&world, "");
    world.write("work/keelwork.toml", HIDE);
    world.run("trust").exits(0);
    world.write("work/keelwork.toml", format!("# A comment\n{HIDE}"));
    for command in [
        "run go",
        "run go --model lab:tiny:1b",
        "run go --config ../elsewhere/strict.toml",
        "chat",
        "serve --listen 127.0.0.1:0",
        "tasks add later",
        "check",
    ] {
        world.run(command).exits(2).says("config.untrusted").says("--ignore-workspace-config");
    }
    assert!(world.server.requests().is_empty());
    world.run("sessions list").exits(0);
    world.run("run go --ignore-workspace-config").exits(0).prints("Ignored");
    world.run("trust").exits(0);
    world.run("run go").exits(0).prints("Trusted");
    assert_nothing_leaked(&world);

    std::fs::remove_file(world.path("work/keelwork.toml")).unwrap();
    world.run("run go").exits(2).says("config.untrusted");
}

#[test]
fn a_known_key_is_neither_stored_nor_sent_and_a_placeholder_garbles_nothing() {
    const KEY: &str = "sk-0a1b2c3d4e5f";
    let world = World::new([text("Noted")]);
    world.write("home/AGENTS.md", format!("The key is {KEY}."));
    let run = |line: &str| world.run_with(line, |it| it.env("OPENAI_API_KEY", KEY).env("GEMINI_API_KEY", "not-needed"));
    run(&format!("run 'use {KEY}, though it is not-needed' --session s")).exits(0);
    run(&format!("tasks add 'rotate {KEY}'")).exits(0);
    let sent = world.server.last().body.to_string();
    assert!(
        sent.contains("The key is [redacted].") && sent.contains("use [redacted], though it is not-needed"),
        "{sent}"
    );
    for file in world.names("home").iter().filter(|name| name.starts_with("sessions.db")) {
        let bytes = std::fs::read(world.path("home").join(file)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(KEY), "{file}");
    }
}

#[test]
fn what_the_top_of_a_repository_hides_stays_hidden_in_its_folders() {
    let dump = call("bash", json!({"command": "cat ../private.txt ../pay/* private.txt data/* ../public.txt"}));
    let world = world("", [read_private(), write("kept.txt"), dump, text("Done")]);
    for path in ["pay/may.csv", "app/private.txt", "app/data/may.csv"] {
        world.write(&format!("work/{path}"), PRIVATE);
    }
    world.write("work/public.txt", "the public figures");
    world.write("work/.git/HEAD", "ref: refs/heads/main");
    let guards = "[workspace]\nhide = ['private.txt', '/pay', 'app/data/*.csv']\nprotect = ['app/kept.txt']";
    world.write("work/keelwork.toml", guards);
    world.run("run go --allow fs.write --allow shell.exec --workspace app").exits(0);
    assert!(world.server.requests().last().unwrap().body.to_string().contains("the public figures"));
    assert_eq!(world.read("work/app/kept.txt"), None);
    assert_nothing_leaked(&world);
}

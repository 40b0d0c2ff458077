//! `keelwork.toml`, `check` and `schema`.

use keelwork_support::schema::Validator;
use serde_json::json;

use crate::server::{call, text};
use crate::world::{World, encodings};

#[test]
fn check_starts_nothing_and_creates_nothing() {
    let world = World::bare();
    world.run("check").exits(0).prints("is valid");
    world.run("check --graph").exits(0).prints("flowchart").prints("sqlite");
    let report = world.run("check --json").exits(0).lines().remove(0);
    assert!(report["plugins"].as_array().unwrap().contains(&json!("workspace")));
    assert_eq!(world.names(""), ["elsewhere", "work"]);
    assert!(world.names("work").is_empty());
}

#[test]
fn every_problem_is_reported_with_its_line_in_any_encoding() {
    let world = World::bare();
    let configuration = "\
# Grüße
[loop]
max_stps = 5

[models.prices.'ollama:llama3.1:8b']
output = 1
input = 'sk-secret'

[tools]
grants = [
  'fs.write',
  'shell.exe',
]

[worksapce]

[bindings]
session-log = 'tools'
model = 3
";
    for bytes in encodings(configuration) {
        world.write("home/keelwork.toml", bytes);
        let report = world.run("check").exits(2).says("6 problems").err;
        let lines: Vec<_> = report.lines().skip(1).map(|line| line.split_once("keelwork.toml:").unwrap().1).collect();
        let expected = [
            ("3:", "did you mean `max_steps`?"),
            ("7:", "input"),
            ("12:", "did you mean `shell.exec`?"),
            ("15:", "`workspace`"),
            ("18:", "session-log"),
            ("19:", "maps a port"),
        ];
        for (line, (number, words)) in lines.iter().zip(expected) {
            assert!(line.starts_with(number) && line.contains(words), "{report}");
        }
        assert!(!report.contains("sk-secret"));
    }
}

#[test]
fn faults_beyond_the_schema_have_their_line_too() {
    let world = World::bare();
    for (configuration, place) in [
        ("[models.endpoints.lab]\napi_key = sk-secret\n", "keelwork.toml:2: "),
        ("[loop]\nmax_steps = 1\nmax_steps = 2\n", "keelwork.toml:3: duplicate key"),
        ("[models]\n\ntemperature = nan\n", "keelwork.toml:3: the number is out of range"),
        ("[models]\nmax_retries = 1\nmodel = 'nowhere:x'\n", "keelwork.toml:3: Plugin `models` refuses"),
        ("[tools]\n\nask = ['wrte']\n", "keelwork.toml:3: "),
        ("\nloop = 3\n", "keelwork.toml:2: "),
    ] {
        world.write("home/keelwork.toml", configuration);
        let ended = world.run("check --json").exits(2).says(place);
        assert_eq!(ended.lines()[0]["error"]["code"], "config.invalid");
        assert!(!ended.err.contains("sk-secret"));
    }
}

#[test]
fn the_schema_is_one_valid_schema_of_the_whole_file() {
    let world = World::bare();
    world.write("home/keelwork.toml", "not TOML");
    let schema = serde_json::from_str(&world.run("schema").exits(0).out).unwrap();
    let validator = Validator::new(&schema).unwrap();
    let good = json!({
        "models": {"model": "lab:x", "endpoints": {"lab": {"url": "http://127.0.0.1:1/v1", "api_key_env": "K"}}},
        "loop": {"max_steps": 50},
        "tools": {"grants": ["fs.write"], "ask": ["write"]},
        "bindings": {"session-log": "sqlite"},
    });
    assert_eq!(validator.violations(&good), []);
    assert_eq!(validator.violations(&json!({"loop": {"max_steps": "many"}, "lop": {}})).len(), 2);
    assert_eq!(world.run("schema --json").lines(), [schema]);
}

#[test]
fn paths_start_at_the_file_and_its_options_take_effect() {
    let world = World::bare();
    let options = "[sqlite]\npath = 'data/own.db'\n[workspace]\nroot = 'project'\n[loop]\nsystem = 'Be odd.'\n\
                   [tools]\ngrants = ['fs.write']\n[bindings]\nsession-log = 'sqlite'";
    world.write("elsewhere/agent.toml", world.endpoint() + options);
    world.write("elsewhere/project/keep", "");
    world.server.script([call("write", json!({"path": "new.txt", "content": "x"})), text("Done")]);
    world.run("--config ../elsewhere/agent.toml --model lab:x run hi --session s").exits(0);
    assert_eq!(world.names("elsewhere/project"), ["keep", "new.txt"]);
    assert!(world.path("elsewhere/data/own.db").is_file() && world.names("work").is_empty());
    assert!(
        world.server.last().body["messages"][0]["content"].as_str().unwrap().starts_with("Be odd.\n\nToday's date: ")
    );
    world.run_elsewhere("sessions show s --config agent.toml").exits(0).prints("Done");
}

#[test]
fn a_workspaces_own_configuration_is_mentioned_and_not_read() {
    let world = World::new([text("Hi")]);
    world.write("work/keelwork.toml", "[tools]\ngrants = ['shell.exec']");
    world.run("run hi").exits(0).says("ignoring this folder's keelwork.toml,");
    assert!(!world.server.last().tools().contains(&"bash"));
    assert_eq!(world.run("check --config keelwork.toml").exits(0).err, "");
    world.write("elsewhere/keelwork.toml/inside", "");
    assert_eq!(world.run_elsewhere("check").exits(0).err, "");
}

#[test]
fn the_home_is_the_flag_then_the_variable_then_the_users() {
    let world = World::bare();
    for home in ["elsewhere", "home", "user/.keelwork"] {
        world.write(&format!("{home}/keelwork.toml"), "");
    }
    world.run("check --home ../elsewhere").prints("elsewhere/keelwork.toml");
    world.run("check").prints("home/keelwork.toml");
    world.run_with("check", |command| command.env("KEELWORK_HOME", "")).prints("user/.keelwork/keelwork.toml");
}

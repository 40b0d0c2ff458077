//! What a JSON file turns off stays off.

use keelwork::{Agent, tool::ToolSource};
use keelwork_mcp::Mcp;
use serde_json::{Value, json};

use crate::fixture::{Fake, agent, assert_problem, client, tool};

/// An agent that reads `files` in order, and has the fake's folder as its workspace.
async fn agent_reading(fake: &Fake, files: &[&Value]) -> Agent {
    let mut mcp = Mcp::new().configure(|it| it.workspace_folder = Some(fake.path("")));
    for (place, file) in files.iter().enumerate() {
        let path = fake.path(&format!("{place}.json"));
        std::fs::write(&path, file.to_string()).unwrap();
        mcp = mcp.file(path);
    }
    agent(mcp).await
}

/// The names of the tools on offer. No server may have failed, since that too would take its tools away.
fn offered(agent: &Agent) -> String {
    let servers = client(agent).servers();
    assert!(servers.iter().all(|server| server.connected), "{servers:?}");
    let tools = client(agent).tools();
    let mut names: Vec<_> = tools.iter().map(|tool| tool.definition().name()).collect();
    names.sort_unstable();
    names.join(" ")
}

#[tokio::test]
async fn lists_of_tools_that_other_programs_write_are_honoured() {
    let fake = Fake::listing(json!([tool("get_a"), tool("get_b"), tool("wipe")]));
    let command = fake.server("stdio").command;
    let entry = |key: &str, names: Value| json!({"command": command[0], "args": command[1..], key: names});
    let servers = json!({
        "a": entry("disabledTools", json!(["wipe"])),
        "b": entry("excludeTools", json!(["get_*"])),
        "c": entry("includeTools", json!(["get_b"])),
        "d": entry("tools", json!(["*"])),
        "e": entry("enabled_tools", json!([])),
        "f": entry("disabledTools", json!({"wipe": true})),
        "g": entry("tools", json!(["*"])),
    });
    let file = json!({"mcpServers": servers, "mcp": {"excluded": ["g"]}});
    std::fs::write(fake.path("mcp.json"), file.to_string()).unwrap();
    let own = json!({"a": {"disabled_tools": ["get_a"]}, "d": {"enabled_tools": ["wipe"]}});
    let options = json!({"files": [fake.path("mcp.json")], "servers": own});
    let agent = keelwork::without_model().plugin(Mcp::new()).configure("mcp", options).build().await.unwrap();

    let tools = client(&agent).tools();
    let offered: Vec<_> = tools.iter().map(|tool| tool.definition().name()).collect();
    assert_eq!(offered, ["a__get_b", "b__wipe", "c__get_b", "d__wipe"]);
    assert_problem(&client(&agent).servers()[5], "`disabledTools` is not a list");
}

#[tokio::test]
async fn settings_limit_the_servers_of_their_own_file_and_of_others() {
    let fake = Fake::listing(json!([tool("get"), tool("wipe")]));
    let entry = json!({"command": fake.server("stdio").command});
    let servers = json!({"mcpServers": {"a": entry, "b": entry}});
    let mut projects = json!({"/elsewhere": {"disabledMcpServers": ["b"]}});
    projects[fake.path("").to_str().unwrap()] = json!({"disabledMcpServers": ["a"], "allowedTools": []});
    let status_line = json!({"type": "command", "command": "true"});
    let cases = [
        (json!({"disabledMcpServers": "a"}), "b__get b__wipe"),
        (json!({"disabledMcpjsonServers": ["a"], "statusLine": status_line}), "b__get b__wipe"),
        (json!({"mcp": {"allowed": ["b"]}}), "b__get b__wipe"),
        (json!({"projects": projects, "disabledServers": []}), "b__get b__wipe"),
        (json!({"excludeTools": ["wipe"]}), "a__get b__get"),
        (json!({"tools": {"exclude": ["a__wipe"]}}), "a__get b__get b__wipe"),
        (json!({"permissions": {"deny": ["Bash(cut -d,)", "mcp__a", "mcp__b__wipe"]}}), "b__get"),
        (json!({"includeTools": ["a__get"]}), "a__get"),
        (json!({"sandbox": {"enabled": false}, "theme": "dark", "tips": {"a": 1}}), "a__get a__wipe b__get b__wipe"),
    ];
    for (settings, expected) in cases {
        let mut both = settings.clone();
        both["mcpServers"] = servers["mcpServers"].clone();
        for files in [vec![&both], vec![&servers, &settings], vec![&settings, &servers]] {
            assert_eq!(offered(&agent_reading(&fake, &files).await), expected, "{files:?}");
        }
    }
}

#[tokio::test]
async fn later_file_that_repeats_a_name_keeps_what_the_earlier_turned_off() {
    let fake = Fake::listing(json!([tool("get"), tool("put"), tool("wipe")]));
    let command = fake.server("stdio").command;
    let earlier = json!({
        "a": {"command": "replaced", "disabled": true},
        "b": {"command": "replaced", "disabledTools": ["wipe"]},
        "c": {"type": "sse", "includeTools": ["get"]},
    });
    let later = json!({
        "a": {"command": command, "disabled": false},
        "b": {"command": command, "disabledTools": ["put"]},
        "c": {"command": command, "tools": ["*"]},
    });
    assert_eq!(offered(&agent_reading(&fake, &[&earlier, &later]).await), "b__get c__get");
}

#[tokio::test]
async fn program_does_not_run_when_a_file_asks_for_a_sandbox() {
    let fake = Fake::new();
    let entry = json!({"command": fake.server("stdio").command});
    let cases = [
        (json!({"a": entry, "sandbox": true}), "sets `sandbox`"),
        (json!({"servers": {"a": entry}, "sandbox": {"network": {"allowedDomains": []}}}), "sets `sandbox`"),
        (json!({"mcpServers": {"a": entry}, "tools": {"sandbox": "docker"}}), "sets `tools.sandbox`"),
    ];
    for (file, cause) in cases {
        let agent = agent_reading(&fake, &[&file]).await;
        assert_problem(&client(&agent).servers()[0], cause);
    }
    assert!(!fake.path("received").exists());
}

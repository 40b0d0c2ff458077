use keelwork::tool::ToolSource;
use keelwork_mcp::{Mcp, ServerOptions};
use serde_json::{Value, json};

use crate::fixture::{Fake, assert_problem, call, client, text, tool};

#[tokio::test]
async fn faults_are_reported_together_with_no_value_and_nothing_is_started() {
    let fake = Fake::new();
    let servers = json!({
        "good": {"command": fake.server("stdio").command},
        "both": {"command": ["x"], "url": "http://127.0.0.1:0"},
        "neither": {},
        "pinned": {"command": ["x"], "pins": {"act": "abc"}},
        "remote": {"url": "ftp://hunter2", "headers": {"x-key": "hunter2\r\nx: y"}},
    });
    let builder = keelwork::without_model().plugin(Mcp::new()).configure("mcp", json!({"servers": servers}));
    let report = builder.build().await.unwrap_err().to_string();
    for words in ["remove one group", "a `command` or a `url`", "pin of \"act\"", "http or https", "header `x-key`"] {
        assert!(report.contains(words), "{report}");
    }
    assert!(!report.contains("hunter2") && !fake.path("received").exists());
}

#[tokio::test]
async fn json_file_gives_servers_that_options_can_add_to_and_one_bad_entry_hides_no_other() {
    let fake = Fake::new();
    let command = fake.server("stdio").command;
    let entry = json!({"command": command[0], "args": command[1..], "trusted": true});
    let servers = json!({"a": entry, "b": entry, "bad": {"args": {}}, "off": entry, "old": {"type": "sse"}});
    std::fs::write(fake.path("mcp.json"), format!("\u{feff}{:#}", json!({"mcpServers": servers}))).unwrap();
    let options =
        json!({"files": [fake.path("mcp.json")], "servers": {"b": {"trusted": true}, "off": {"enabled": false}}});
    let agent = keelwork::without_model().plugin(Mcp::new()).configure("mcp", options).build().await.unwrap();

    assert_eq!(text(&call(&agent, "a__act", json!({})).await), "called act");
    assert_eq!(client(&agent).tools().iter().map(|tool| tool.rules().untrusted).collect::<Vec<_>>(), [true, false]);
    assert_problem(&client(&agent).servers()[2], "`args`");
    assert_problem(&client(&agent).servers()[3], "`sse` transport");
}

#[tokio::test]
async fn file_with_no_wrapper_takes_an_editors_variables_and_a_file_of_more() {
    let fake = Fake::new();
    let command = fake.server("stdio").command;
    let env = json!({"WHERE": "${workspaceFolder}${/}notes", "WHO": "${userHome}", "BOTH": "entry"});
    let entry = json!({"command": command[0], "args": command[1..], "env": env, "envFile": "${workspaceFolder}/vars"});
    std::fs::write(fake.path("mcp.json"), json!({"s": entry}).to_string()).unwrap();
    let lines = "\u{feff}# Mine\r\nexport PLAIN = a b # why\r\nODD='${x} #$y'\r\n\r\nTWO=\"a\\nb\"\r\nBOTH=file\rNONE= # no\rTAB=x\t# c";
    std::fs::write(fake.path("vars"), lines).unwrap();
    let mcp = Mcp::new().file(fake.path("mcp.json")).configure(|it| it.workspace_folder = Some(fake.path("")));
    let agent = crate::fixture::agent(mcp.environment([("HOME", "/home/ada"), ("PATH", env!("PATH"))])).await;

    let result = call(&agent, "s__act", json!({"do": "environment"})).await;
    let given: Value = serde_json::from_str(&text(&result)).unwrap();
    let given =
        ["WHO", "PLAIN", "ODD", "TWO", "BOTH", "WHERE", "NONE", "TAB"].map(|name| given[name].as_str().unwrap());
    assert_eq!(given[..5], ["/home/ada", "a b", "${x} #$y", "a\nb", "entry"]);
    assert_eq!(std::path::Path::new(given[5]), fake.path("notes"));
    assert_eq!(given[6..], ["", "x"]);
}

#[tokio::test]
async fn what_cannot_be_honoured_stops_its_server_and_is_named() {
    let fake = Fake::new();
    std::fs::write(fake.path("broken"), "A=1\nKEY=\"hunter2\n").unwrap();
    let cases = [
        (json!({"sandboxEnabled": true}), "\"sandboxEnabled\", which is not supported"),
        (json!({"type": "ws"}), "transport \"ws\""),
        (json!({"envFile": "missing"}), "`envFile` cannot be read"),
        (json!({"envFile": "broken"}), "line 2 is not"),
        (json!({"env": {"KEY": "${input:key}"}}), "only an editor can prompt"),
        (json!({"cwd": "${workspaceFolder}"}), "`mcp.workspace_folder`"),
        (json!({"timeout": "soon"}), "`timeout`"),
        (json!({"disabled": 1}), "`disabled` must be true or false"),
        (json!({"url": "http://127.0.0.1:1/", "envFile": "missing"}), "`envFile` gives variables to a program"),
    ];
    for (mut entry, cause) in cases {
        entry["command"] = json!(fake.server("stdio").command);
        std::fs::write(fake.path("mcp.json"), json!({"servers": {"s": entry}}).to_string()).unwrap();
        assert_problem(&Mcp::new().file(fake.path("mcp.json")).start().await.unwrap().servers()[0], cause);
    }
    assert!(!fake.path("received").exists());
}

#[tokio::test]
async fn unreadable_file_fails_the_start_with_its_name_and_cause() {
    let fake = Fake::new();
    std::fs::write(fake.path("large.json"), " ".repeat(2 << 20)).unwrap();
    std::fs::write(fake.path("two.json"), json!({"mcpServers": {"a": {}}, "servers": {"b": {}}}).to_string()).unwrap();
    for (name, cause) in [
        ("none.json", "No such file"),
        ("tools.json", "no `mcpServers`"),
        ("large.json", "1 MiB"),
        ("two.json", "two keys"),
    ] {
        let error = Mcp::new().file(fake.path(name)).start().await.unwrap_err();
        assert!(error.message().contains(name) && error.message().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn rule_for_a_tool_that_no_server_could_have_fails_the_build() {
    let fake = Fake::new();
    let servers = json!({"down": {"command": [fake.path("none")]}, "off": {"enabled": false}});
    let asking = |tool: &str| {
        let builder = keelwork::without_model().plugin(Mcp::new()).configure("mcp", json!({"servers": servers}));
        builder.configure("tools", json!({"ask": [tool]})).build()
    };
    for tool in ["down__act", "off__act", "down_files_read_all_1df5cd558608"] {
        asking(tool).await.unwrap();
    }
    for tool in ["dwon__act", "down_act", "wirte"] {
        let error = asking(tool).await.unwrap_err();
        assert!(error.message().contains(&format!("there is no tool {tool:?}")), "{error}");
    }
}

#[test]
fn debug_output_holds_no_secret() {
    let mcp = Mcp::new()
        .server("a", ServerOptions::command(["program", "hunter2"]).env("KEY", "hunter2"))
        .server("b", ServerOptions::url("https://me:hunter2@a.test/hunter2").header("x", "hunter2"));
    let shown = format!("{mcp:?}");
    assert!(shown.contains("https://a.test") && !shown.contains("hunter2"), "{shown}");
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

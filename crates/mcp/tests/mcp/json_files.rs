//! The servers that JSON files define.

use keelwork::tool::ToolSource;
use keelwork_mcp::Mcp;
use serde_json::{Value, json};

use crate::fixture::{Fake, agent, assert_problem, call, client, text};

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
    let agent = agent(mcp.environment([("HOME", "/home/ada"), ("PATH", env!("PATH"))])).await;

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
        (json!({"transport": {"type": "sse"}}), "`sse` transport"),
        (json!({"transport": {"type": "stdio", "cwd": "/"}}), "`transport` is not the name of a transport"),
        (json!({"type": "http", "headers": {"X-Key": "k"}}), "needs a `url`"),
        (json!({"type": "stdio", "url": "http://127.0.0.1:1/"}), "runs a `command`"),
        (json!({"headers": {"X-Key": "k"}}), "`headers` are sent to a `url`"),
        (json!({"url": "http://127.0.0.1:1/a", "httpUrl": "http://127.0.0.1:1/b"}), "different addresses"),
        (json!({"disabledTools": "delete,drop"}), "`disabledTools` is not a list"),
        (json!({"disabledTools": ["delete, drop"]}), "`disabledTools` is not a list"),
        (json!({"excludeTools": true}), "`excludeTools` is not a list"),
        (json!({"env": {"KEY": "$MY_KEY"}}), "`env` has a variable with no braces"),
        (json!({"args": ["--root=$HOME/notes"]}), "`args` has a variable with no braces"),
        (json!({"env": {"KEY": "{file:~/key}"}}), "`env` has `{file:...}`"),
        (json!({"env": {"KEY": "{env:KEELWORK_NOT_SET}"}}), "\"KEELWORK_NOT_SET\" is not set"),
        (json!({"env": {"KEY": "${A:-${B}"}}), "no closing `}`"),
        (json!({"env": {"KEY": "${A:-".repeat(20) + &"}".repeat(20)}}), "nested over 16 deep"),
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
async fn relative_cwd_starts_at_the_folder_of_its_file() {
    let fake = Fake::new();
    // The folder's own name must not be expanded.
    for folder in ["${odd}/sub", "home", "work"] {
        std::fs::create_dir_all(fake.path(folder)).unwrap();
    }
    let cases = [
        ("dot", ".", "${odd}"),
        ("plain", "sub", "${odd}/sub"),
        ("variable", "${PLACE}", "${odd}/sub"),
        ("default", "${UNSET:-.}", "${odd}"),
        ("tilde", "~", "home"),
        ("absolute", "${workspaceFolder}", "work"),
    ];
    let mut servers = json!({});
    for (name, cwd, _) in cases {
        servers[name] = json!({"command": "touch", "args": [name], "cwd": cwd});
    }
    std::fs::write(fake.path("${odd}/mcp.json"), servers.to_string()).unwrap();
    let home = fake.path("home");
    let variables = [("HOME", home.to_str().unwrap()), ("PATH", env!("PATH")), ("PLACE", "sub")];
    let mcp = Mcp::new().file(fake.path("${odd}/mcp.json")).environment(variables);
    let _agent = agent(mcp.configure(|it| it.workspace_folder = Some(fake.path("work")))).await;

    for (name, cwd, folder) in cases {
        assert!(fake.path(folder).join(name).exists(), "{cwd} is not {folder}");
    }
}

#[tokio::test]
async fn variables_are_expanded_and_other_dollars_and_braces_are_kept() {
    let fake = Fake::new();
    let cases = [
        ("A", "${MYV:-${HOME}}", "hello"),
        ("B", "${UNSET:-${HOME}/notes}", "/home/ada/notes"),
        ("C", "${MYV:-${UNSET}}", "hello"),
        ("D", "${MYV:-{}}", "hello"),
        ("E", "{env:MYV} ${env:MYV} $${env:MYV}", "hello hello ${env:MYV}"),
        ("F", "a$MYV $2b$10 $Myv {env: 1}", "a$MYV $2b$10 $Myv {env: 1}"),
        ("G", "${$}MYV", "$MYV"),
    ];
    let mut command = vec!["sh".to_owned(), "-c".to_owned(), r#"export SCRIPT="$A"; exec "$@""#.to_owned()];
    command.push("sh".to_owned());
    command.extend(fake.server("stdio").command);
    let mut entry = json!({"command": command, "transport": {"type": "stdio"}, "env": {}});
    for (name, written, _) in cases {
        entry["env"][name] = json!(written);
    }
    std::fs::write(fake.path("mcp.json"), json!({"s": entry}).to_string()).unwrap();
    let variables = [("HOME", "/home/ada"), ("PATH", env!("PATH")), ("MYV", "hello")];
    let agent = agent(Mcp::new().file(fake.path("mcp.json")).environment(variables)).await;

    let result = call(&agent, "s__act", json!({"do": "environment"})).await;
    let given: Value = serde_json::from_str(&text(&result)).unwrap();
    for (name, written, expected) in cases {
        assert_eq!(given[name], expected, "{written}");
    }
    assert_eq!(given["SCRIPT"], "hello");
}

#[tokio::test]
async fn file_with_no_wrapper_may_have_settings_beside_its_entries_or_no_entry() {
    let fake = Fake::new();
    let entry = json!({"command": fake.server("stdio").command});
    let cases = [
        (json!({}), vec![]),
        (json!({"$schema": "x", "inputs": []}), vec![]),
        (json!({"$schema": "x", "theme": "dark", "a": entry}), vec!["a"]),
        (json!({"a": entry, "b": entry, "disabledMcpServers": ["b"]}), vec!["a"]),
        (json!({"a": entry, "b": entry, "mcp": {"excluded": ["b"]}}), vec!["a"]),
        (json!({"mcp": entry, "sandbox": entry}), vec!["mcp", "sandbox"]),
    ];
    for (file, expected) in cases {
        std::fs::write(fake.path("mcp.json"), file.to_string()).unwrap();
        let agent = agent(Mcp::new().file(fake.path("mcp.json"))).await;
        let servers = client(&agent).servers();
        assert!(servers.iter().all(|server| server.connected), "{servers:?}");
        assert_eq!(servers.iter().map(|server| server.name.as_str()).collect::<Vec<_>>(), expected, "{file}");
    }
}

#[tokio::test]
async fn file_whose_servers_or_limits_would_be_lost_fails_the_start() {
    let fake = Fake::new();
    let entry = json!({"command": fake.server("stdio").command});
    let cases = [
        (json!({"theme": "dark"}), "no `mcpServers`"),
        (json!({"mcp": {"a": entry}}), "no `mcpServers`"),
        (json!({"mcpServers": [entry], "a": entry}), "no `mcpServers`"),
        (json!({"a": entry, "disabledMcpServers": "a,b"}), "`disabledMcpServers` is not a list"),
        (json!({"a": entry, "mcp": {"allowed": {"a": false}}}), "`mcp.allowed` is not a list"),
        (json!({"mcpServers": {"a": entry}, "disabled": true}), "`disabled` is not supported beside"),
    ];
    for (file, cause) in cases {
        std::fs::write(fake.path("mcp.json"), file.to_string()).unwrap();
        let error = Mcp::new().file(fake.path("mcp.json")).start().await.unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    assert!(!fake.path("received").exists());
}

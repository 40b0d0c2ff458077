//! `keelwork run`: its input, its output and its exit statuses.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::process::Process;
use crate::server::{Reply, call, held, pieces, text};
use crate::world::{World, encodings};

const GIF: &[u8] = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x01\x44\x00;";
const SCHEMA: &str = "{\n\"type\": \"object\",\n\"required\": [\"name\"]\n}\n";

#[test]
fn answers_from_a_workspace_file_and_a_second_process_continues() {
    let world = World::new([call("read", json!({"path": "a.txt"})), pieces(&["It is ", "teal."]), text("Still teal.")]);
    world.write("work/a.txt", "The colour is teal.");
    let first = world.run("run --session s 'Which colour?'").exits(0);
    assert_eq!(first.out, "It is teal.\n");
    first.says("read a.txt  ok").says("2000 tokens in, 200 out · $0.0090 · session s");
    assert_eq!(world.server.last().tools(), ["read", "ls", "find", "grep"]);

    assert_eq!(world.run("--session s run Again?").exits(0).out, "Still teal.\n");
    let request = world.server.last();
    assert!(request.said()[2].contains("The colour is teal."));
    assert_eq!(request.said()[3..], ["It is teal.", "Again?"]);
    assert_eq!(std::fs::metadata(world.path("home")).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_terminal_gets_the_reply_while_it_is_written() {
    let (reply, release) = held("Once", " more");
    let world = World::new([reply]);
    let mut process = world.terminal("run hi");
    process.expect("Once");
    drop(release);
    process.finish().exits(0).prints("Once more\r\n");
}

#[test]
fn json_prints_the_events_and_ends_with_the_result() {
    let world = World::new([text("Hi")]);
    let ended = world.run("--json run hello --session s").exits(0);
    let usage = json!({"input": 1000, "cache_read": 0, "cache_write": 0, "output": 100, "reasoning": 0});
    let expected = json!({
        "type": "result", "session": "s", "turn": 1, "outcome": "completed", "reply": "Hi", "usage": usage,
        "cost_usd": 0.0045, "error": null, "approvals": [], "waits": [], "limit": null, "unknown": [],
    });
    assert_eq!(ended.result(), expected);
    let (stored, live): (Vec<_>, Vec<_>) = ended.lines().into_iter().partition(|line| line["seq"].is_u64());
    assert_eq!(stored, world.run("sessions show s --json").lines());
    assert!(live.iter().any(|line| line["type"] == "assistant.delta" && line["text"] == "Hi"));
}

#[test]
fn bad_input_exits_2_with_a_result_and_creates_nothing() {
    let world = World::new([]);
    world.write("work/a.gif", GIF);
    world.write("work/a.txt", "{oops");
    world.write("work/schema.json", r#"{"type": "thing"}"#);
    let nine = format!("hi{}", " --image a.gif".repeat(9));
    for (arguments, code, message) in [
        ("hi --alow fs.write", "input.invalid_flag", "--allow"),
        ("hi --max-steps 0", "input.invalid_flag", "--max-steps"),
        ("hi --session ''", "input.invalid_flag", "is empty"),
        ("hi --allow shell.exec,fs.wirte", "input.unknown_grant", "did you mean `fs.write`?"),
        ("' '", "input.empty", "the prompt is empty"),
        ("", "input.empty", "the prompt is empty"),
        ("hi --image missing.png", "input.unreadable", "missing.png: cannot be read"),
        ("hi --image a.txt", "image.unsupported", "a.txt: the image is not a PNG"),
        ("hi --image /dev/zero", "input.too_large", "20 MiB"),
        (&nine, "image.too_many", "the limit is 8"),
        ("hi --output-schema a.txt", "input.invalid_schema", "line 1 column 2"),
        ("hi --output-schema schema.json", "input.invalid_schema", "not a valid JSON Schema"),
        ("hi --workspace missing", "input.invalid_path", "is not a folder"),
        ("hi --home a.txt", "input.invalid_path", "is not a folder"),
        ("hi --config missing.toml", "input.unreadable", "missing.toml"),
        ("hi --config a.txt", "config.invalid", "a.txt:1:"),
        ("hi --model tiny", "config.invalid", "provider:id"),
        ("hi --model lob:tiny", "config.invalid", "unknown provider `lob`"),
    ] {
        let result = world.run(&format!("run --json {arguments}")).exits(2).says(message).result();
        assert_eq!((&result["outcome"], &result["error"]["code"]), (&json!("failed"), &json!(code)), "{arguments}");
    }
    assert_eq!(world.names("home"), ["keelwork.toml"]);
    assert!(world.server.requests().is_empty());
}

#[test]
fn a_prompt_on_stdin_is_read_in_any_usual_encoding() {
    let world = World::new([]);
    for bytes in encodings("Grüße\naus Köln\n") {
        world.server.script([text("ok")]);
        world.start("run -").send(bytes).finish().exits(0);
        assert_eq!(world.server.last().said(), ["Grüße\naus Köln"]);
    }
    world
        .start("run")
        .send(b"Z\xc3\xbcrich\nK\xf6ln")
        .finish()
        .exits(2)
        .says("stdin: line 2 has binary data or mixed encodings");
    Process::piped(world.shell("keelwork run < /dev/zero")).finish().exits(2).says("limit of 8 MiB");
}

#[test]
fn text_that_is_piped_in_follows_the_prompt() {
    let world = World::new([]);
    world.write("work/log.txt", "first\r\nsecond\r\n");
    for line in ["cat log.txt | keelwork run Why", "keelwork run Why < log.txt", "keelwork run Why --stdin < log.txt"] {
        world.server.script([text("ok")]);
        Process::piped(world.shell(line)).finish().exits(0);
        assert_eq!(world.server.last().said(), ["Why\n\nfirst\nsecond"], "{line}");
    }
    world.start("run Why").send(b"\x89PNG\0").finish().exits(2).says("stdin: line 1");
}

#[test]
fn a_loop_over_a_file_keeps_its_lines() {
    let world = World::new([text("1"), text("2")]);
    world.write("work/prompts.txt", "one\ntwo\n");
    let line = r#"while read prompt; do keelwork run "$prompt"; done < prompts.txt"#;
    assert_eq!(Process::piped(world.shell(line)).finish().exits(0).says("left alone").out, "1\n2\n");
    assert_eq!(world.server.requests()[0].said(), ["one"]);
}

#[test]
fn a_silent_pipe_holds_no_turn_up_and_text_that_comes_too_late_is_a_failure() {
    let (reply, release) = held("Once", "");
    let world = World::new([reply]);
    let mut process = world.start("run Why --json");
    process.expect("Once").send("the log");
    drop(release);
    process.finish().exits(1).says("stdin sent nothing for 3 seconds").says("input.late");
}

#[test]
fn an_image_reaches_the_model() {
    let world = World::new([text("A dot")]);
    world.write("work/a.gif", GIF);
    world.run("run 'What is it?' --image a.gif").exits(0);
    let content = &world.server.last().body["messages"][1]["content"];
    assert!(content[1]["image_url"]["url"].as_str().unwrap().starts_with("data:image/gif;base64,R0lGODlh"));
}

#[test]
fn with_a_schema_stdout_holds_only_the_valid_json() {
    let world = World::new([]);
    for bytes in encodings(SCHEMA) {
        world.write("work/schema.json", bytes);
        world.server.script([text("Sure!"), text("Here:\n```json\n{\"name\": \"Ada\"}\n```")]);
        assert_eq!(world.run("run Who? --output-schema schema.json").exits(0).out, "{\"name\": \"Ada\"}\n");
    }
    world.server.script([text("{}"), text("{}"), text("{}")]);
    assert_eq!(world.run("run Who? --output-schema schema.json").exits(1).says("output.invalid").out, "");
}

#[test]
fn a_failed_turn_exits_1_and_can_be_resumed_with_another_model() {
    let world = World::new([Reply::Status(400), text("Better")]);
    world.run("run hi --session s").exits(1).says("the script says no").says("keelwork resume s");
    assert_eq!(world.run("resume s --model lab:zeta").exits(0).out, "Better\n");
    assert_eq!(world.server.last().body["model"], "zeta");
}

#[test]
fn a_limit_exits_4_and_names_itself() {
    let world = World::new([call("ls", json!({})), call("ls", json!({}))]);
    world.run("run hi --max-steps 1").exits(4).says("--max-steps");
    assert_eq!(world.run("run hi --max-steps 1 --json").exits(4).result()["limit"], "steps");
}

#[test]
fn a_pipe_gets_nothing_of_a_reply_that_broke_off() {
    let world = World::new([Reply::Cut("The ans"), text("The answer"), Reply::Cut("The ans"), text("Another")]);
    assert_eq!(world.run("run hi").exits(0).says("retry 1").out, "The answer\n");
    assert_eq!(world.run("run hi").exits(0).says("starting the reply again").out, "Another\n");
}

#[test]
fn a_reader_that_falls_behind_still_gets_the_whole_reply() {
    let lines: Vec<_> = (0..3000).map(|index| format!("{index:0999}\n")).collect();
    let world = World::new([pieces(&lines.iter().map(String::as_str).collect::<Vec<_>>())]);
    // Nothing is read until the turn has ended.
    let line = "keelwork run hi | { until keelwork sessions list | grep -q completed; do :; done; cat; }";
    assert!(Process::piped(world.shell(line)).finish().exits(0).out == lines.concat());
}

#[test]
fn a_repeated_key_needs_no_model_and_no_workspace() {
    let world = World::new([text("Paid")]);
    let first = world.run("run pay --key k1 --json --workspace ../elsewhere").exits(0).result();
    std::fs::remove_file(world.path("home/keelwork.toml")).unwrap();
    std::fs::remove_dir(world.path("elsewhere")).unwrap();
    assert_eq!(world.run("run pay --key k1 --json").exits(0).result(), first);
    assert_eq!(world.run("run pay --key k1").exits(0).out, "Paid\n");
    assert_eq!(world.run("run other --key k1 --json").exits(2).result()["error"]["code"], "turn.key_conflict");
    world.run("run pay --key k2").exits(2).says("config.no_model");
    assert_eq!(world.server.requests().len(), 1);
}

#[test]
fn processes_that_race_with_one_key_share_one_turn() {
    let world = World::new([text("Paid")]);
    let racers: Vec<_> = (0..4).map(|_| world.start("run pay --key k").without_input()).collect();
    racers.into_iter().for_each(|mut racer| assert_eq!(racer.finish().exits(0).out, "Paid\n"));
    assert_eq!(world.server.requests().len(), 1);
}

/// A machine may lack the means for a sandbox, and the command is then refused. Either way it stays inside.
#[test]
fn a_command_leaves_the_workspace_only_with_the_sandbox_off() {
    let world = World::new([]);
    for (flag, written) in [("", None), ("--sandbox on", None), ("--sandbox off", Some("out\n"))] {
        world.server.script([call("bash", json!({"command": "echo out > ../elsewhere/a; exit 7"})), text("Done")]);
        let ended = world.run(&format!("run go --allow shell.exec {flag}")).exits(0);
        assert_eq!(world.read("elsewhere/a").as_deref(), written);
        assert!(written.is_none() || ended.err.contains("exit 7  exit 7"), "{ended:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_panic_and_the_turn_is_stored() {
    let world = World::new([text("Hi")]);
    for line in ["run hi --session s", "sessions show s", "schema", "completions bash", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = world.command(line).stdout(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(0), "{line}: {output:?}");
    }
    assert_eq!(world.stored("s", "turn.ended", "outcome"), ["completed"]);
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let world = World::new([text("Hi")]);
    Process::piped(world.shell("keelwork run hi > /dev/full")).finish().exits(1).says("cannot write to stdout");
}

#[test]
fn tools_reach_neither_the_home_nor_the_configuration() {
    let world = World::bare();
    let configuration = format!("{}[sqlite]\npath = 'own.db'", world.endpoint());
    world.write("work/agent.toml", &configuration);
    world.write("work/state/secret", "hidden");
    world.server.script([
        call("read", json!({"path": "state/secret"})),
        call("write", json!({"path": "agent.toml", "content": ""})),
        call("write", json!({"path": "own.db", "content": ""})),
        call("write", json!({"path": "free.txt", "content": "x"})),
        text("Done"),
    ]);
    let ended = world.run("run hi --json --home state --config agent.toml --model lab:x --allow fs.write").exits(0);
    let results = ended.lines().into_iter().filter(|line| line["type"] == "tool.result");
    assert_eq!(results.map(|line| line["status"].clone()).collect::<Vec<_>>(), ["error", "error", "error", "ok"]);
    assert_eq!(world.read("work/agent.toml").unwrap(), configuration);
}

#[test]
fn help_has_examples_and_completions_know_the_commands() {
    let world = World::bare();
    world.run("--help").exits(0).prints("Examples:").prints("Exit status");
    world.run("run --help").exits(0).prints("Examples:").prints("--output-schema");
    world.run("completions zsh").exits(0).prints("#compdef keelwork").prints("approve");
    world.run("").exits(2).says("Usage:");
}

#[test]
fn bash_completes_commands_and_flags() {
    let world = World::bare();
    let script = r#"eval "$(keelwork completions bash)"
        offer() { COMP_WORDS=(keelwork "$@"); COMP_CWORD=$#; _keelwork keelwork "${!#}" "${COMP_WORDS[$#-1]}"; echo "${COMPREPLY[@]}"; }
        offer set; offer settle --did; offer sessions fo"#;
    world.write("work/complete.bash", script);
    let ended = Process::piped(world.shell("bash complete.bash")).finish().exits(0);
    assert_eq!(ended.out, "settle\n--did-not-happen\nfork\n");
}

#[test]
fn a_refusal_exits_1_and_the_session_goes_on_without_it() {
    let world = World::new([Reply::Deltas(vec![json!({"refusal": "I cannot help."})]), text("Four")]);
    let refused = world.run("run Something --session s").exits(1).says("output.refused").says("I cannot help.");
    assert!(refused.out.is_empty() && !refused.err.contains("keelwork resume"), "{refused:?}");
    let next = world.run("run Sum --session s").exits(0).says("warning: the model no longer sees 2 earlier messages");
    assert_eq!(next.out, "Four\n");
    assert!(!world.server.last().body.to_string().contains("Something"));
    assert_eq!(world.run("resume s --json").result()["warnings"][0]["code"], "omitted.messages");
}

#[test]
fn a_pipe_gets_no_reply_that_was_sent_back() {
    let markup = || text(r#"<tool_call>{"name": "ls", "arguments": {}}</tool_call>"#);
    let world = World::new([markup(), call("ls", json!({})), text(""), text("Nothing"), markup(), markup(), markup()]);
    assert_eq!(world.run("run List").exits(0).says("asking the model again").out, "Nothing\n");
    assert_eq!(world.run("run List").exits(1).says("output.call_as_text").out, "");
}

#[test]
fn the_model_is_told_the_local_date_and_a_new_one_changes_no_prefix() {
    let world = World::new([text("One"), text("Two")]);
    // The clocks of these two zones are 25 hours apart, so they never show the same day.
    for zone in ["Pacific/Pago_Pago", "Pacific/Kiritimati"] {
        world.run_with("run hi --session s", |command| command.env("TZ", zone)).exits(0);
    }
    let requests = world.server.requests();
    let system = &requests[0].body["messages"][0];
    let prompt = system["content"].as_str().unwrap();
    assert!(prompt.contains("Today's date: ") && prompt.ends_with("(UTC-11:00)"), "{prompt}");
    assert_eq!(requests[1].body["messages"][0], *system);
    let last = requests[1].body["messages"].as_array().unwrap().last().unwrap().to_string();
    assert!(last.contains("The date has changed.") && last.contains("(UTC+14:00)"), "{last}");
}

//! The `bash` tool, over the bare shell.

use std::{sync::Arc, time::Duration};

use keelwork::{EventBody, Result, async_trait, message::ToolStatus};
use keelwork_workspace::CommandReport;
use keelwork_workspace::shell::{Bash, Command, Exit, Output};
use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, assert_has};

#[tokio::test]
async fn a_command_that_fails_or_times_out_is_a_known_result() {
    let fixture = Fixture::with(&[]).await;
    for (arguments, text, exit) in [
        (json!({"command": "cat", "stdin": "in\n", "timeout_seconds": 0}), "in\n", Exit::Code(0)),
        (json!({"command": "true", "stdin": null}), "[No output. Exit status 0.]", Exit::Code(0)),
        (json!({"command": "printf no >&2; exit 3"}), "no\n[Exit status 3.]", Exit::Code(3)),
        (json!({"command": "kill 0"}), "[Exit status 143.]", Exit::Code(143)),
        (json!({"command": "sleep 30", "timeout_seconds": 1}), "[Timed out after 1 s and was killed.]", Exit::TimedOut),
    ] {
        let result = fixture.call("bash", arguments).await;
        assert_eq!((result.status, &*result.parts.text()), (ToolStatus::Ok, text));
        assert_eq!(CommandReport::of(&result).unwrap().exit, exit);
    }
    fixture.fails("bash", json!({"command": "a\0"}), "NUL").await;
    fixture.fails("bash", json!({"command": "#".repeat(200_000)}), "over 100 KiB").await;
}

#[tokio::test]
async fn a_command_whose_supervisor_is_killed_is_unknown() {
    let fixture = Fixture::with(&[]).await;
    assert_eq!(fixture.call("bash", json!({"command": "kill -KILL $PPID"})).await.status, ToolStatus::Unknown);
}

#[tokio::test]
async fn a_flood_keeps_its_head_and_tail_and_little_progress() {
    let fixture = Fixture::with(&[]).await;
    let command = "echo first; yes | head -c 50000000; echo last";
    let (mut stream, mut progress) = (fixture.session.call("bash", json!({"command": command})).stream(), 0);
    while let Some(event) = stream.next().await {
        progress += if let EventBody::ToolProgress(piece) = event.body { piece.text.len() } else { 0 };
    }
    let result = stream.outcome().await.unwrap().result.unwrap();
    let text = result.parts.text();
    assert!(text.starts_with("first\ny\n") && text.ends_with("y\nlast\n") && text.len() < 50 << 10);
    assert_has(&text, "[The middle is cut: there were 50000011 bytes in all.]");
    assert!(CommandReport::of(&result).unwrap().cut);
    assert!((1..5_000_000).contains(&progress), "{progress}");
}

#[tokio::test]
async fn progress_is_live_and_a_cancel_stops_endless_output() {
    let fixture = Fixture::with(&[]).await;
    let mut stream = fixture.session.call("bash", json!({"command": "yes"})).stream();
    while !matches!(stream.next().await.unwrap().body, EventBody::ToolProgress(_)) {}
    stream.cancel();
    let result = stream.outcome().await.unwrap().result.unwrap();
    // On a busy machine the gate may give the call up before it can report.
    let exit = CommandReport::of(&result).map(|report| report.exit);
    assert!(exit == Some(Exit::Cancelled) || result.status == ToolStatus::Unknown, "{:?}", result.status);
}

/// Prints the time that it was given.
struct Clock;

#[async_trait]
impl Bash for Clock {
    async fn run(&self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        output.write(command.timeout.as_secs().to_string().as_bytes());
        Ok(Exit::Code(0))
    }
}

#[tokio::test]
async fn the_graphs_shell_gets_120_seconds_by_default_and_600_at_most() {
    let fixture =
        Fixture::on(Site::new(), |site| builder(site.workspace()).provide::<dyn Bash>("clock", Arc::new(Clock))).await;
    for (asked, given) in [(json!(null), "120"), (json!(300), "300"), (json!(i64::MAX), "600")] {
        assert_eq!(fixture.ok("bash", json!({"command": "", "timeout_seconds": asked})).await, given);
    }
    let tools = fixture.workspace().tools().await.unwrap();
    assert!(tools.last().unwrap().rules().timeout > Some(Duration::from_secs(600)));
}

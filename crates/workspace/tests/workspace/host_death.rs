//! A host that is killed in the middle of a command.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::{fs::File, path::Path, time::Duration};

use keelwork::{Sqlite, turn::LoopPlugin};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_workspace::Workspace;
use serde_json::json;

use crate::fixture::{Fixture, builder, write};
use crate::site::Site;

const ROOT: &str = "KEELWORK_TEST_DOOMED_HOST";

/// The test called `name` runs itself again as the host, and kills that process.
pub(crate) async fn leaves_nothing_running_and_can_be_undone(name: &str, sandbox: bool) {
    let store = |root: &Path| Sqlite::at(root.with_file_name("sessions.db"));
    if let Some(root) = std::env::var_os(ROOT) {
        let command =
            "rm removed; echo new >changed; exec 9>alive; trap '' TERM HUP; sleep 60 & echo started >&9; sleep 60";
        let model = ScriptedModel::new([write("file", "new"), Step::call("bash", json!({"command": command}))]);
        let agent = builder(Workspace::at(&root).sandbox(sandbox)).plugin(LoopPlugin::new()).plugin(model);
        let agent = agent.plugin(store(root.as_ref())).build().await.unwrap();
        let outcome = agent.session("user", "work").await.unwrap().turn("Go").await;
        panic!("the host was not killed: {outcome:?}");
    }
    let site = Site::with(&[("file", "old"), ("removed", "old"), ("changed", "old")]);
    site.host("mkfifo alive");
    let mut host = Command::new(std::env::current_exe().unwrap());
    host.args(["--exact", name]).env(ROOT, &site.root).env("HOME", &site.home).stdout(Stdio::null());
    let (mut host, pipe) = (host.spawn().unwrap(), site.root.join("alive"));
    let mut alive = within(60, move || {
        let mut alive = BufReader::new(File::open(pipe).unwrap());
        alive.read_line(&mut String::new()).map(|_| alive).unwrap()
    });
    let fixture = Fixture::on(site, |site| builder(site.workspace().sandbox(sandbox)).plugin(store(&site.root))).await;
    let while_alive = fixture.undo().await;

    host.kill().unwrap();
    host.wait().unwrap();
    // The pipe ends when the last process that holds it is gone.
    within(20, move || alive.read_to_end(&mut Vec::new()).unwrap());
    assert_eq!(while_alive.unwrap_err().code(), "turn.busy");
    // Nothing says who changed a file after the kill, so its old content is put beside it.
    let report = fixture.undo().await.unwrap();
    assert_eq!(report.uncovered.iter().map(|it| it.reason).collect::<Vec<_>>(), [keelwork_workspace::Gap::NotRecorded]);
    let aside = fixture.names("").into_iter().find(|name| name.starts_with("changed.before-")).unwrap();
    assert_eq!(["file", "removed", "changed", &aside].map(|name| fixture.text(name)), ["old", "old", "new\n", "old"]);
    fixture.host("rm removed changed*");

    fixture.session.cancel().await.unwrap();
    // The next command clears away the sandbox's placeholders, once the dead host's supervisor has let go of them.
    for _ in 0..50 {
        if fixture.names("") != ["alive", "file"] {
            fixture.ok("bash", json!({"command": "true"})).await;
        }
    }
    assert_eq!(fixture.names(""), ["alive", "file"]);
}

#[track_caller]
fn within<T: Send + 'static>(seconds: u64, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || drop(sender.send(work())));
    receiver.recv_timeout(Duration::from_secs(seconds)).unwrap()
}

#[tokio::test]
async fn a_bare_command_dies_with_its_host() {
    leaves_nothing_running_and_can_be_undone("host_death::a_bare_command_dies_with_its_host", false).await;
}

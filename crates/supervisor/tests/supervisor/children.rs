//! Children that report what they were given, or misbehave.

use std::os::unix::process::ExitStatusExt;
use std::{env, fs, future::pending, time::Duration};

use keelwork_supervisor::{Error, Folders, Launch, Supervisor};
use tempfile::TempDir;

const READY: &str = r#"echo '{"type":"ready","url":"http://127.0.0.1:1","token":"hush-hush"}'"#;
const UNTIL_STDIN_CLOSES: &str = "read -r line; exit 0";

fn launch(root: &TempDir) -> Launch {
    Launch::new("/bin/sh", root.path())
}

/// The child is `sh serve …`, so it runs the file `serve` in the account's workspace.
fn script(supervisor: &Supervisor, account: &str, lines: &[&str]) -> Folders {
    let folders = supervisor.folders(account).unwrap();
    fs::write(folders.workspace.join("serve"), lines.join("\n")).unwrap();
    folders
}

#[tokio::test]
async fn child_gets_only_the_allowed_variables() {
    let root = tempfile::tempdir().unwrap();
    // Cargo sets these for a test.
    let passed = env::var("CARGO_PKG_NAME").unwrap();
    assert!(env::var_os("CARGO_MANIFEST_DIR").is_some());
    let supervisor = Supervisor::new(launch(&root).pass_env("CARGO_PKG_NAME").env("GIVEN", "sk-given"));
    let folders = script(&supervisor, "ada", &["env > seen", READY, UNTIL_STDIN_CLOSES]);
    let connection = supervisor.switch_to("ada").await.unwrap();

    let seen = fs::read_to_string(folders.workspace.join("seen")).unwrap();
    let home = format!("HOME={}", folders.user.display());
    for wanted in [home, format!("CARGO_PKG_NAME={passed}"), "GIVEN=sk-given".to_owned()] {
        assert!(seen.lines().any(|line| line == wanted), "no {wanted}");
    }
    assert!(!seen.contains("CARGO_MANIFEST_DIR"));
    let shown = format!("{supervisor:?} {connection:?}");
    assert!(!shown.contains("hush-hush") && !shown.contains("sk-given"), "{shown}");
    assert!(supervisor.stop().await.unwrap().unwrap().success());
}

#[tokio::test]
async fn racing_switches_never_overlap_and_end_requests_under_way() {
    let root = tempfile::tempdir().unwrap();
    let supervisor = Supervisor::new(launch(&root));
    for account in ["ada", "bob", "cy"] {
        let start = format!("echo start {account} >> ../../log");
        let end = format!("read -r line; echo end {account} >> ../../log");
        script(&supervisor, account, &[&start, READY, &end]);
    }
    let ada = supervisor.switch_to("ada").await.unwrap();
    let (request, bob, cy) =
        tokio::join!(ada.guard(pending::<()>()), supervisor.switch_to("bob"), supervisor.switch_to("cy"));
    assert!(matches!(request, Err(Error::Closed)));
    assert_eq!([bob.unwrap().is_open(), cy.unwrap().is_open()], [false, true]);
    assert!(matches!(supervisor.connection("bob").await, Err(Error::Closed)));
    assert_eq!(supervisor.connection("cy").await.unwrap().account(), "cy");
    supervisor.stop().await.unwrap();
    let log = fs::read_to_string(root.path().join("log")).unwrap();
    assert_eq!(log, "start ada\nend ada\nstart bob\nend bob\nstart cy\nend cy\n");
}

#[tokio::test]
async fn child_that_will_not_stop_is_killed_even_after_an_abandoned_switch() {
    let root = tempfile::tempdir().unwrap();
    let supervisor = Supervisor::new(launch(&root).stop_timeout(Duration::from_millis(200)));
    script(&supervisor, "ada", &[READY, "exec sleep 600"]);
    let ada = supervisor.switch_to("ada").await.unwrap();
    tokio::select! {
        biased;
        () = ada.closed() => {}
        _ = supervisor.switch_to("bob") => panic!("the switch did not wait for the first child"),
    }
    assert_eq!(supervisor.stop().await.unwrap().unwrap().signal(), Some(9));
    assert_eq!(supervisor.stop().await.unwrap(), None);
}

#[tokio::test]
async fn child_that_dies_closes_its_connection_and_is_started_again() {
    let root = tempfile::tempdir().unwrap();
    let supervisor = Supervisor::new(launch(&root));
    script(&supervisor, "ada", &[READY]);
    supervisor.switch_to("ada").await.unwrap().closed().await;
    assert!(matches!(supervisor.connection("ada").await, Err(Error::Closed)));
    script(&supervisor, "ada", &[READY, UNTIL_STDIN_CLOSES]);
    assert!(supervisor.switch_to("ada").await.unwrap().is_open());
    assert!(supervisor.stop().await.unwrap().unwrap().success());
}

#[tokio::test]
async fn failed_start_says_why_and_leaves_no_child() {
    let root = tempfile::tempdir().unwrap();
    let supervisor = Supervisor::new(launch(&root));
    script(&supervisor, "ada", &["exit 7"]);
    assert!(matches!(supervisor.switch_to("ada").await, Err(Error::Exited(status)) if status.code() == Some(7)));
    for first_line in ["echo hello", READY.replace("127.0.0.1", "0.0.0.0").as_str()] {
        script(&supervisor, "ada", &[first_line, UNTIL_STDIN_CLOSES]);
        assert!(matches!(supervisor.switch_to("ada").await, Err(Error::Protocol)), "{first_line}");
        assert_eq!(supervisor.stop().await.unwrap(), None);
    }

    let impatient = Supervisor::new(launch(&root).start_timeout(Duration::from_millis(50)));
    script(&impatient, "ada", &[UNTIL_STDIN_CLOSES]);
    assert!(matches!(impatient.switch_to("ada").await, Err(Error::TimedOut(_))));
    assert_eq!(impatient.stop().await.unwrap(), None);

    let missing = Supervisor::new(Launch::new(root.path().join("missing"), root.path()));
    assert!(matches!(missing.switch_to("ada").await, Err(Error::System { .. })));
}

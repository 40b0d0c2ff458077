//! Private files that the user saves while a command runs.

use keelwork::EventBody;
use serde_json::json;

use crate::fixture::{Fixture, KEY, builder};
use crate::site::{Site, assert_has};

const VALUE: &str = "s3cr3t-0a1b2c3d";

async fn fixture(files: &[(&str, &str)]) -> Fixture {
    let site = Site::with(files);
    site.host("mkfifo go; git init -q");
    Fixture::on(site, |site| builder(site.workspace().hide("*.csv"))).await
}

/// The result and the progress of a command that runs `script` right after the user has run `save`. Nothing that the
/// session stored may have the secret.
async fn after_saving(fixture: &Fixture, save: &str, script: &str) -> (String, String) {
    let command = format!("exec 3<>go; echo started; read <&3; {script}");
    let mut stream = fixture.session.call("bash", json!({"command": command})).stream();
    while !matches!(stream.next().await.unwrap().body, EventBody::ToolProgress(_)) {}
    fixture.host(&format!("exec 3<>go; {save}; echo >&3"));
    let mut progress = String::new();
    while let Some(event) = stream.next().await {
        if let EventBody::ToolProgress(piece) = event.body {
            progress += &piece.text;
        }
    }
    let result = stream.outcome().await.unwrap().result.unwrap().parts.text().to_string();
    let stored = format!("{:?}", fixture.session.events().await.unwrap());
    assert_has(&stored, "workspace.command");
    assert!(!stored.contains(VALUE) && !result.contains(VALUE), "after `{save}`: {result}");
    assert_eq!(fixture.host(&format!("grep -rl {VALUE} ~ || true")), "", "undo's copy");
    (result, progress)
}

#[tokio::test]
async fn output_is_withheld_when_a_hidden_file_is_saved_by_rename() {
    for save in ["mv ../outside/saved .env", "mv .env .env~; cp ../outside/saved .env"] {
        let fixture = fixture(&[(".env", "KEY=old"), ("../outside/saved", &format!("KEY={VALUE}\n"))]).await;
        let (result, progress) = after_saving(&fixture, save, "grep -r KEY .").await;
        assert_has(&result, "The output is withheld");
        assert!(!result.contains("started") && !progress.contains(VALUE), "{result}\n{progress}");
        assert_has(&fixture.bash("cat .env").await, "# This file is hidden");
    }
}

#[tokio::test]
async fn a_protected_file_that_is_saved_by_rename_is_named_and_the_output_is_kept() {
    let fixture = fixture(&[("keelwork.toml", "old"), ("saved", "new")]).await;
    let (result, _) = after_saving(&fixture, "mv saved keelwork.toml", "echo more >>keelwork.toml").await;
    assert_has(&result, "started");
    assert_has(&result, "keelwork.toml` was replaced while the command ran, so the command may have changed it");
}

#[tokio::test]
async fn what_a_new_private_file_holds_is_taken_out_of_the_output() {
    let saves = [
        "echo KEY=$V >.env",
        "echo KEY=$V >old/deep/.env",
        "mkdir -p new/.aws; echo \"KEY = $V\" >new/.aws/credentials",
        "echo \"KEY,$V\" >old/pay.csv",
        "echo \"KEY:_authToken=$V\" >>old/.npmrc",
        "echo KEY=$V >../outside/target; ln -s old/settings .env; mv ../outside/target old/settings",
        "git config remote.origin.url https://KEY:$V@example.invalid/a",
    ];
    for save in saves {
        let fixture = fixture(&[("old/deep/notes", "KEY is documented\n"), ("old/.npmrc", "fund=false\n")]).await;
        fixture.put(".gitignore", "settings\n");
        // The folders grow old during a first command, so that only their stamps can tell of a change.
        fixture.bash("true").await;
        let (result, _) = after_saving(&fixture, &format!("V={VALUE}; {save}"), "grep -r KEY .").await;
        assert_has(&result, "notes:KEY is documented");
        assert_has(&result, "the text that it holds is redacted");
    }
}

#[tokio::test]
async fn a_new_value_is_taken_out_alone_beside_a_known_secret_and_from_output_that_is_cut() {
    let fixture = fixture(&[]).await;
    let save = format!("echo 'export TOKEN=\"{VALUE}\"' >.env; echo 'OTHER={KEY} and a private remark' >>.env");
    let script = "tail -1 .env; . <(head -1 .env); yes $TOKEN | head -20000";
    let (result, _) = after_saving(&fixture, &save, script).await;
    assert_has(&result, "The middle is cut");
    assert!(!result.contains("s3cr") && !result.contains("2c3d") && !result.contains("remark"), "{result}");
}

#[tokio::test]
async fn output_is_withheld_when_a_new_private_file_is_too_large_to_take_out() {
    let fixture = fixture(&[]).await;
    let save = format!("(seq 100000; echo {VALUE}) >pay.csv");
    assert_has(&after_saving(&fixture, &save, "tail -1 pay.csv").await.0, "The output is withheld");
}

#[tokio::test]
async fn a_command_that_makes_credential_files_keeps_its_output() {
    let fixture = fixture(&[(".env.example", "MODE=development\nPORT=3000\nTOKEN=changeme\n")]).await;
    let script = "cp .env.example .env; . .env; head -c 1M /dev/zero >test.p12; echo $MODE on $PORT: 3 passed";
    assert_eq!(fixture.bash(script).await, "development on 3000: 3 passed\n");
}

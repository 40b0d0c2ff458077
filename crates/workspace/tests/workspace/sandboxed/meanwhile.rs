//! Private files that the user saves while a command runs.

use keelwork::EventBody;
use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, assert_has};

const VALUE: &str = "s3cr3t-0a1b2c3d";

async fn fixture(files: &[(&str, &str)]) -> Fixture {
    let site = Site::with(files);
    site.host("mkfifo go; git init -q");
    Fixture::on(site, |site| builder(site.workspace().hide("*.csv"))).await
}

/// The result and the progress of a command that runs `script` right after the user has run `save`. Neither they nor
/// what the session stored may have the secret.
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
    assert!(!progress.contains(VALUE), "after `{save}`: {progress}");
    assert_eq!(fixture.host(&format!("grep -rl {VALUE} ~/.keelwork/cache || true")), "", "undo's copy");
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
async fn output_and_progress_are_withheld_when_a_private_file_appears() {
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
        let script = "grep -r KEY .; grep -r KEY . | rev; sleep 0.2";
        let (result, progress) = after_saving(&fixture, &format!("V={VALUE}; {save}"), script).await;
        assert_has(&result, "The output is withheld");
        assert!(!format!("{result}{progress}").contains("detnemucod"), "{result}\n{progress}");
    }
}

#[tokio::test]
async fn copies_that_the_command_made_are_redacted_from_then_on_and_in_later_processes() {
    // Replacing a hidden file kills the command at some instant, so in that case the copies are made for it.
    let copy = "cp .env copy; base64 .env >encoded; (printf x; cat .env) | base64 >shifted; tar czf all.tgz .env";
    let save = format!("printf 'MODE=development\\nTOKEN={VALUE}\\nDB_PASSWORD=letmein\\n' >new; mv new .env");
    for (old, save, script) in [("other", save.clone(), copy), (".env", format!("{save}; {copy}"), "true")] {
        let fixture = fixture(&[(old, "MODE=old\n")]).await;
        after_saving(&fixture, &save, script).await;
        let later = builder(fixture.workspace()).build().await.unwrap();
        for agent in [&fixture.agent, &later] {
            let session = agent.session("user", "reader").await.unwrap();
            for (tool, arguments) in [
                ("read", json!({"path": "copy"})),
                ("grep", json!({"pattern": "=", "path": "copy"})),
                ("bash", json!({"command": "tar xzOf all.tgz"})),
            ] {
                let reply = session.call(tool, arguments).await.unwrap().reply;
                assert_has(&reply, "MODE=development");
                assert!(!reply.contains(VALUE) && !reply.contains("letmein"), "{reply}");
            }
            for file in ["encoded", "shifted"] {
                let reply = session.call("read", json!({"path": file})).await.unwrap().reply;
                let pieces = reply.lines().flat_map(|line| line.split("[redacted]"));
                assert!(reply.contains("[redacted]") && pieces.map(str::len).sum::<usize>() < 40, "{reply}");
            }
        }
    }
}

#[tokio::test]
async fn a_hidden_file_that_is_staged_meanwhile_is_redacted_from_what_git_shows() {
    let fixture = fixture(&[(".env", &format!("TOKEN={VALUE}\n"))]).await;
    let (result, _) = after_saving(&fixture, "git add .env", "git diff --cached; sleep 0.2").await;
    assert_has(&result, "+[redacted]");
}

#[tokio::test]
async fn the_result_warns_of_a_new_private_file_that_is_too_large_to_remember() {
    let fixture = fixture(&[]).await;
    let save = format!("(seq 100000; echo {VALUE}) >pay.csv");
    let (result, _) = after_saving(&fixture, &save, "tail -1 pay.csv").await;
    assert_has(&result, "The output is withheld");
    assert_has(&result, "the copy is not hidden");
}

#[tokio::test]
async fn a_command_that_makes_credential_files_of_known_text_keeps_its_output() {
    let fixture = fixture(&[(".env.example", "MODE=development\nPORT=3000\nTOKEN=changeme\n")]).await;
    let script = "cp .env.example .env; . .env; echo KEY=0a1b2c3d4e5f >test.env; echo $MODE on $PORT: 3 passed";
    assert_eq!(fixture.bash(script).await, "development on 3000: 3 passed\n");
}

//! Skills' scripts in the sandbox.

use keelwork_workspace::skills::{Folder, Skills};
use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, WITHHELD, assert_has};

const SKILL: &str = "---\ndescription: Greets\n---\nRun hello.sh.";

#[tokio::test]
async fn scripts_run_from_every_folder_and_nothing_else_of_it_is_shown_or_changed() {
    let site = Site::new();
    let folders = [
        site.root.join(".claude/skills/own"),
        site.home.join(".keelwork/.agents/skills/private"),
        site.home.join(".agents/skills/shared"),
        site.outside.join("linked"),
    ];
    for folder in &folders {
        site.put(folder.join("SKILL.md"), SKILL);
        site.put(folder.join("hello.sh"), "echo hello-$((6*7))");
        site.put(folder.join(".env"), format!("KEY={WITHHELD}"));
    }
    site.link(site.home.join(".claude/skills/linked"), &folders[3]);
    for private in [site.home.join(".keelwork/keys"), site.outside.join("beside"), folders[2].join(".git/packed")] {
        site.put(private, WITHHELD);
    }
    let skills = Skills::new().workspace(Folder::workspace(&site.root)).home(Folder::home(site.home.join(".keelwork")));
    let skills = skills.user(Folder::user(&site.home));
    let fixture = Fixture::on(site, |site| builder(site.workspace()).plugin(skills)).await;

    for folder in folders.iter().map(|folder| folder.display()) {
        let printed = fixture.bash(&format!("sh {folder}/hello.sh; echo >{folder}/hello.sh")).await;
        assert_has(&printed, "hello-42");
        assert_has(&printed, "Read-only file system");
    }
    let everything = fixture.bash(&format!("grep -rh . ~ . {}", fixture.outside.display())).await;
    assert_eq!(everything.matches("Greets").count(), 4, "{everything}");
    assert!(!everything.contains(WITHHELD), "{everything}");
    fixture.fails("write", json!({"path": ".claude/skills/new/SKILL.md", "content": SKILL}), "protected").await;

    std::fs::remove_dir_all(&folders[3]).unwrap();
    assert_has(&fixture.bash("echo still-$((6*7))").await, "still-42");
}

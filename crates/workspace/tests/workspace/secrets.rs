//! A known secret reaches no result, event or blob, even in pieces, and a model cannot destroy one.

use keelwork::{Digest, EventBody};
use keelwork_conformance::Step;
use keelwork_workspace::FileDiff;
use serde_json::{Value, json};

use crate::fixture::{Fixture, KEY, builder, edits, utf16};
use crate::site::{Site, assert_has};

/// The key is made of letters that appear nowhere else, so any three in a row are a leak.
#[track_caller]
fn assert_no_piece(text: &str) {
    assert!(!(0..KEY.len() - 2).any(|at| text.contains(&KEY[at..at + 3])), "part of the key leaked");
}

#[tokio::test]
async fn no_cut_leaves_part_of_a_secret() {
    let fixture = Fixture::with(&[]).await;
    for shift in [0, 7, 13] {
        fixture.put("keys", ".".repeat(shift) + &KEY.repeat(10_000));
        fixture.put("few", ".".repeat(shift) + &format!("{KEY}...........").repeat(1700));
        for path in ["keys", "few"] {
            for (tool, arguments) in [
                ("read", json!({"path": path})),
                ("grep", json!({"path": path, "pattern": "sk"})),
                ("bash", json!({"command": format!("cat {path}")})),
            ] {
                let text = fixture.ok(tool, arguments).await;
                assert_has(&text, "[redacted]");
                assert_no_piece(&text);
            }
        }
    }
}

#[tokio::test]
async fn a_secret_of_several_lines_is_hidden_from_a_page_that_starts_inside_it() {
    let pem = "first-line-of-key\nsecond-line-of-key";
    let fixture = Fixture::on(Site::with(&[("key.txt", pem)]), |site| builder(site.workspace()).secret(pem)).await;
    assert_eq!(fixture.ok("read", json!({"path": "key.txt", "offset": 2})).await, "[redacted]");
}

#[tokio::test]
async fn a_secret_that_is_printed_in_pieces_is_not_in_the_progress() {
    let fixture = Fixture::with(&[("key", KEY)]).await;
    let command = "echo before; head -c 12 key; sleep 0.2; tail -c +13 key; echo; printf after";
    let (mut stream, mut progress) =
        (fixture.session.call("bash", json!({"command": command})).stream(), String::new());
    while let Some(event) = stream.next().await {
        if let EventBody::ToolProgress(piece) = event.body {
            progress += &piece.text;
        }
    }
    assert_eq!(progress, "before\n[redacted]\nafter");
}

#[tokio::test]
async fn writing_back_what_was_read_does_not_destroy_a_secret() {
    let original = format!("A={KEY}\nB={KEY}\nPORT=1\n");
    let fixture = Fixture::with(&[("settings", &original)]).await;
    let seen = fixture.ok("read", json!({"path": "settings"})).await;
    fixture.fails("write", json!({"path": "settings", "content": seen.replace('1', "2")}), "holds a secret").await;
    fixture.fails("write", json!({"path": "settings", "content": "PORT=2\n"}), "holds a secret").await;
    fixture.fails("edit", edits("settings", &[("A=[redacted]", "C=[redacted]")]), "stands for a secret").await;
    fixture.fails("edit", edits("settings", &[("A=sk-", "A=sk -")]), "holds a secret").await;
    assert_no_piece(&fixture.fails("edit", edits("settings", &[("PORT=5", "")]), "B=[redacted]").await);
    assert_eq!(fixture.text("settings"), original);
    fixture.ok("write", json!({"path": "notes", "content": seen})).await;
}

#[tokio::test]
async fn a_file_with_secrets_is_edited_and_restored_with_none_in_the_journal() {
    let text = format!("PORT=1\nA={KEY} and {KEY}\nB={KEY}\n");
    for original in [text.clone().into_bytes(), utf16(&text, u16::to_le_bytes), [text.as_bytes(), b"\xe9"].concat()] {
        let site = Site::new();
        site.put("settings", &original);
        let steps =
            [("PORT=1", "PORT=8080"), ("B=", "LONGER=")].map(|pair| Step::call("edit", edits("settings", &[pair])));
        let workspace = site.workspace();
        let fixture = Fixture::after(site, workspace, steps.into()).await;
        assert_has(&FileDiff::of(&fixture.results().await[1]).unwrap().diff, "+LONGER=[redacted]");

        let events: Vec<Value> = fixture.session.events().await.unwrap().iter().map(|event| json!(event)).collect();
        assert_no_piece(&json!(events).to_string());
        let blobs: Vec<Digest> = events.iter().filter_map(|e| e["before"]["blob"].as_str()?.parse().ok()).collect();
        assert_eq!(blobs.len(), 2);
        for id in blobs {
            let blob = fixture.agent.steps().sessions().blob(&fixture.session.key().owner, id).await.unwrap().unwrap();
            assert_no_piece(&String::from_utf8_lossy(&blob).replace('\0', ""));
        }
        assert!(fixture.undo().await.unwrap().is_complete());
        assert_eq!(std::fs::read(fixture.root.join("settings")).unwrap(), original);
    }
}

#[tokio::test]
async fn an_approval_of_a_change_shows_its_diff_without_secrets() {
    let pem = "first-line-of-key\nsecond-line-of-key";
    let original = format!("{pem}\nPORT=1\n");
    let asking =
        |site: &Site| builder(site.workspace()).secret(pem).configure("tools", json!({"ask": ["write", "edit"]}));
    let fixture = Fixture::on(Site::with(&[("app.txt", &original)]), asking).await;
    let rewrite = json!({"path": "app.txt", "content": "PORT=2\n"});
    for (tool, arguments) in [("write", rewrite), ("edit", edits("app.txt", &[("PORT=1", "PORT=2")]))] {
        let asked = fixture.session.call(tool, arguments).await.unwrap().approvals;
        let preview = asked[0].preview.as_deref().unwrap();
        assert_has(preview, "[redacted]\n-PORT=1\n+PORT=2\n");
        assert!(!preview.contains("line-of-key"), "{preview}");
        fixture.session.deny(&asked[0].approval).await.unwrap();
    }
    assert_eq!(fixture.text("app.txt"), original);
}

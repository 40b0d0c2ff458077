//! `write` on a file that exists.

use keelwork::{TurnStatus, message::ToolStatus, turn::LoopPlugin};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::json;

use crate::fixture::{Fixture, bash, builder, edits, read, utf16, write};
use crate::site::{Site, assert_has};

#[tokio::test]
async fn a_file_keeps_its_mark_its_line_endings_and_its_encoding() {
    let fixture = Fixture::with(&[]).await;
    let cyrillic = |text| encoding_rs::WINDOWS_1251.encode(text).0.into_owned();
    for (before, content, after) in [
        ("\u{feff}a\r\nb\r\n".into(), "é\nb\r\nc\n", Vec::from("\u{feff}é\r\nb\r\nc\r\n")),
        (utf16("a\r\n", u16::to_le_bytes), "é\n", utf16("é\r\n", u16::to_le_bytes)),
        ("a\rb\r".into(), "a\nc\n", "a\rc\r".into()),
        ("a\nb\nc\r\n".into(), "a\nb\n", "a\nb\n".into()),
        (b"\x7fELF\0".into(), "text\n", "text\n".into()),
        (cyrillic("Список покупок на неделю\r\n"), "Новый список\n", cyrillic("Новый список\r\n")),
    ] {
        fixture.put("file", before);
        fixture.ok("write", json!({"path": "file", "content": content})).await;
        assert_eq!(std::fs::read(fixture.root.join("file")).unwrap(), after, "{content:?}");
    }
    fixture.fails("write", json!({"path": "file", "content": "日本"}), "is stored as windows-1251").await;
}

#[tokio::test]
async fn what_the_user_changed_after_a_read_is_not_replaced_until_it_is_read_again() {
    let edit = Step::call("edit", edits("notes", &[("milk", "tea")]));
    let turns = vec![vec![read("notes")], vec![write("notes", "eggs")], vec![edit, write("notes", "eggs")]];
    let turns = [turns, vec![vec![read("notes"), write("notes", "eggs")]]].concat();
    let (fixture, _) = Fixture::scripted(Site::with(&[("notes", "milk")]), turns).await;
    fixture.next_turn().await;
    fixture.put("notes", "milk, typed by hand");
    for _ in 0..2 {
        assert_has(&fixture.next_turn().await.parts.text(), "has changed since you last read it");
        assert_has(&fixture.text("notes"), "typed by hand");
    }
    assert_eq!((fixture.next_turn().await.status, fixture.text("notes")), (ToolStatus::Ok, "eggs".into()));
}

#[tokio::test]
async fn the_sessions_own_changes_do_not_make_a_write_stale_and_the_users_do() {
    let edit = Step::call("edit", edits("notes", &[("one", "two")]));
    let own = vec![read("notes"), edit, bash("echo three >>notes"), write("notes", "four"), write("new", "mine")];
    let (fixture, _) = Fixture::scripted(Site::with(&[("notes", "one")]), vec![own, vec![write("new", "again")]]).await;
    fixture.next_turn().await;
    assert_eq!(fixture.text("notes"), "four");
    fixture.put("new", "the user's");
    assert_eq!((fixture.next_turn().await.status, fixture.text("new")), (ToolStatus::Error, "the user's".into()));
}

#[tokio::test]
async fn what_changed_while_an_approval_waited_is_not_replaced() {
    for meddles in [false, true] {
        let model = ScriptedModel::new([write("notes", "the model's"), Step::text("Done")]);
        let fixture = Fixture::on(Site::with(&[("notes", "old")]), |site| {
            builder(site.workspace())
                .plugin(LoopPlugin::new())
                .plugin(model)
                .configure("tools", json!({"ask": ["write"]}))
        })
        .await;
        let waiting = fixture.session.turn("Go").await.unwrap();
        if meddles {
            // A file's clock ticks only every few milliseconds.
            fixture.host("sleep 0.05; printf mine >notes");
        }
        let approval = waiting.approvals[0].approval.clone();
        assert_eq!(fixture.session.approve(&approval).await.unwrap().status, TurnStatus::Completed);
        assert_eq!(fixture.text("notes"), if meddles { "mine" } else { "the model's" });
    }
}

#[tokio::test]
async fn what_the_user_changed_after_a_command_showed_it_is_not_replaced() {
    let rewrite = || vec![bash("wc 'my notes'"), write("my notes", "eggs")];
    let turns = vec![vec![bash("cat 'my notes' other"), write("other", "tea")], rewrite(), vec![read("my notes")]];
    let site = Site::with(&[("my notes", "milk"), ("other", "milk")]);
    let (fixture, _) = Fixture::scripted(site, [turns, vec![rewrite()]].concat()).await;
    fixture.next_turn().await;
    assert_eq!(fixture.text("other"), "tea");
    fixture.put("my notes", "milk, typed by hand");
    assert_has(&fixture.next_turn().await.parts.text(), "has changed since you last read it");
    fixture.next_turn().await;
    assert_eq!((fixture.next_turn().await.status, fixture.text("my notes")), (ToolStatus::Ok, "eggs".into()));
}

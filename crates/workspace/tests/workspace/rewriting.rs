//! `write` on a file that exists.

use keelwork::{TurnStatus, message::ToolStatus, turn::LoopPlugin};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::json;

use crate::desk::{Desk, bash, builder, edits, read, utf16, write};
use crate::site::{Site, assert_has};

#[tokio::test]
async fn a_file_keeps_its_mark_its_line_endings_and_its_encoding() {
    let desk = Desk::with(&[]).await;
    let cyrillic = |text| encoding_rs::WINDOWS_1251.encode(text).0.into_owned();
    for (before, content, after) in [
        ("\u{feff}a\r\nb\r\n".into(), "é\nb\r\nc\n", Vec::from("\u{feff}é\r\nb\r\nc\r\n")),
        (utf16("a\r\n", u16::to_le_bytes), "é\n", utf16("é\r\n", u16::to_le_bytes)),
        ("a\rb\r".into(), "a\nc\n", "a\rc\r".into()),
        ("a\nb\nc\r\n".into(), "a\nb\n", "a\nb\n".into()),
        (b"\x7fELF\0".into(), "text\n", "text\n".into()),
        (cyrillic("Список покупок на неделю\r\n"), "Новый список\n", cyrillic("Новый список\r\n")),
    ] {
        desk.put("file", before);
        desk.ok("write", json!({"path": "file", "content": content})).await;
        assert_eq!(std::fs::read(desk.root.join("file")).unwrap(), after, "{content:?}");
    }
    desk.fails("write", json!({"path": "file", "content": "日本"}), "is stored as windows-1251").await;
}

#[tokio::test]
async fn what_the_user_changed_after_a_read_is_not_replaced_until_it_is_read_again() {
    let edit = Step::call("edit", edits("notes", &[("milk", "tea")]));
    let turns = vec![vec![read("notes")], vec![write("notes", "eggs")], vec![edit, write("notes", "eggs")]];
    let turns = [turns, vec![vec![read("notes"), write("notes", "eggs")]]].concat();
    let (desk, _) = Desk::scripted(Site::with(&[("notes", "milk")]), turns).await;
    desk.next_turn().await;
    desk.put("notes", "milk, typed by hand");
    for _ in 0..2 {
        assert_has(&desk.next_turn().await.parts.text(), "has changed since you last read it");
        assert_has(&desk.text("notes"), "typed by hand");
    }
    assert_eq!((desk.next_turn().await.status, desk.text("notes")), (ToolStatus::Ok, "eggs".into()));
}

#[tokio::test]
async fn the_sessions_own_changes_do_not_make_a_write_stale_and_the_users_do() {
    let edit = Step::call("edit", edits("notes", &[("one", "two")]));
    let own = vec![read("notes"), edit, bash("echo three >>notes"), write("notes", "four"), write("new", "mine")];
    let (desk, _) = Desk::scripted(Site::with(&[("notes", "one")]), vec![own, vec![write("new", "again")]]).await;
    desk.next_turn().await;
    assert_eq!(desk.text("notes"), "four");
    desk.put("new", "the user's");
    assert_eq!((desk.next_turn().await.status, desk.text("new")), (ToolStatus::Error, "the user's".into()));
}

#[tokio::test]
async fn what_changed_while_an_approval_waited_is_not_replaced() {
    for meddles in [false, true] {
        let model = ScriptedModel::new([write("notes", "the model's"), Step::text("Done")]);
        let desk = Desk::on(Site::with(&[("notes", "old")]), |site| {
            builder(site.workspace())
                .plugin(LoopPlugin::new())
                .plugin(model)
                .configure("tools", json!({"ask": ["write"]}))
        })
        .await;
        let waiting = desk.session.turn("Go").await.unwrap();
        if meddles {
            // A file's clock ticks only every few milliseconds.
            desk.host("sleep 0.05; printf mine >notes");
        }
        let approval = waiting.approvals[0].approval.clone();
        assert_eq!(desk.session.approve(&approval).await.unwrap().status, TurnStatus::Completed);
        assert_eq!(desk.text("notes"), if meddles { "mine" } else { "the model's" });
    }
}

#[tokio::test]
async fn what_the_user_changed_after_a_command_showed_it_is_not_replaced() {
    let rewrite = || vec![bash("wc 'my notes'"), write("my notes", "eggs")];
    let turns = vec![vec![bash("cat 'my notes' other"), write("other", "tea")], rewrite(), vec![read("my notes")]];
    let site = Site::with(&[("my notes", "milk"), ("other", "milk")]);
    let (desk, _) = Desk::scripted(site, [turns, vec![rewrite()]].concat()).await;
    desk.next_turn().await;
    assert_eq!(desk.text("other"), "tea");
    desk.put("my notes", "milk, typed by hand");
    assert_has(&desk.next_turn().await.parts.text(), "has changed since you last read it");
    desk.next_turn().await;
    assert_eq!((desk.next_turn().await.status, desk.text("my notes")), (ToolStatus::Ok, "eggs".into()));
}

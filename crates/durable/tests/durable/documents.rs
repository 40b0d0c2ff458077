//! Typed documents.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::try_join_all};
use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, List, Position, SessionLog};
use keelwork_core::sessions::Sessions;
use keelwork_core::{Error, Owner, Result, Seq, SessionId, SessionKey, Timestamp, sessions::RemoveSession};
use keelwork_durable::{Document, Documents, Draft};
use keelwork_sessions::{MemoryLog, SessionManager};
use serde::{Deserialize, Serialize};

use crate::rig::*;

pub(crate) fn count(draft: &mut Draft<Note>) -> Result<u64> {
    let note = draft.value.get_or_insert_default();
    note.count += 1;
    Ok(note.count)
}

async fn overwrite(log: &dyn SessionLog, key: &SessionKey, state: &'static str) {
    let mut commit = Commit::on(&log.create(Create::internal(key.clone())).await.unwrap());
    commit.state = Some(state.into());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
}

#[tokio::test(start_paused = true)]
async fn racing_changes_each_apply_once_and_leave_no_records() {
    let notes = Documents::new(behind(&memory(), Calls::default()));
    let key = key("ada", 1);
    let mut answers = try_join_all((0..40).map(|_| notes.change(&key, count))).await.unwrap();
    answers.sort();
    assert_eq!(answers, (1..=40).collect::<Vec<_>>());
    let stored = notes.get(&key).await.unwrap().unwrap();
    assert_eq!((stored.value.count, stored.head.last_seq), (40, Seq(0)));
}

#[tokio::test]
async fn creating_takes_one_write_with_its_labels_and_wake() {
    let calls = Calls::default();
    let notes = Documents::new(behind(&memory(), calls.clone()));
    let note = Note { due: Some(Timestamp::from_millis(7)), ..Note::default() };
    notes.change(&key("ada", 1), |draft| Ok(draft.value.replace(note.clone()))).await.unwrap();
    assert_eq!(calls.take(), 2, "a read and a write");
    let head = notes.get(&key("ada", 1)).await.unwrap().unwrap().head;
    assert_eq!((head.wake_at, head.queue, head.header.labels), (note.due, queue(), note.labels()));
}

#[tokio::test(start_paused = true)]
async fn new_document_gets_the_stores_time_and_not_this_machines() {
    let log = MemoryLog::new();
    log.advance(Duration::from_secs(86_400));
    let notes = Documents::new(Arc::new(log));
    let stamp = |draft: &mut Draft<Note>| {
        draft.value = Some(Note { due: Some(draft.now()), ..Note::default() });
        Ok(())
    };
    notes.change(&key("ada", 1), stamp).await.unwrap();
    let stored = notes.get(&key("ada", 1)).await.unwrap().unwrap();
    assert_eq!(stored.value.due, Some(stored.head.now));
}

#[tokio::test]
async fn rule_that_fails_or_changes_nothing_writes_nothing() {
    let notes = Documents::new(memory());
    notes.change(&key("ada", 1), count).await.unwrap();
    for id in [1, 2] {
        let before = notes.log().head(&key("ada", id)).await.unwrap().map(|head| head.revision);
        notes.change(&key("ada", id), |draft| Ok(draft.now())).await.unwrap();
        let refuse = |draft: &mut Draft<Note>| count(draft).and(Err::<(), _>(Error::new("note.refused", "no")));
        assert_eq!(notes.change(&key("ada", id), refuse).await.unwrap_err().code(), "note.refused");
        assert_eq!(notes.log().head(&key("ada", id)).await.unwrap().map(|head| head.revision), before);
    }
}

#[tokio::test]
async fn damaged_or_newer_document_is_never_taken_for_a_missing_one() {
    for (state, code) in [
        ("", "store.corrupt"),
        ("{", "store.corrupt"),
        (r#"{"count":1}"#, "store.corrupt"),
        (r#"{"format":1,"count":"secret"}"#, "store.corrupt"),
        (r#"{"format":2,"total":1}"#, "store.newer_format"),
    ] {
        let notes = Documents::new(memory());
        overwrite(&**notes.log(), &key("ada", 1), state).await;
        let error = notes.change(&key("ada", 1), count).await.unwrap_err();
        assert_eq!(error.code(), code, "{state}");
        assert!(!error.message().contains("secret"));
        assert_eq!(notes.get(&key("ada", 1)).await.unwrap_err().code(), code);
        assert_eq!(notes.log().head(&key("ada", 1)).await.unwrap().unwrap().state, state);
    }
}

#[tokio::test]
async fn value_that_would_not_read_back_or_could_be_opened_as_a_conversation_is_refused() {
    #[derive(Serialize, Deserialize)]
    struct Ratio {
        value: f64,
    }
    impl Document for Ratio {}

    let ratios = Documents::new(memory());
    let put = async |key, value| {
        let stored = ratios.change(&key, |draft| Ok(draft.value.replace(Ratio { value }).is_some())).await;
        stored.unwrap_err().code().to_owned()
    };
    assert_eq!(put(key("ada", 1), f64::NAN).await, "event.unstorable");
    assert_eq!(put(SessionKey::new("ada", "plain").unwrap(), 1.0).await, "input.invalid_id");
}

#[tokio::test]
async fn pages_find_by_prefix_and_label_and_report_the_damaged() {
    let notes = Documents::new(memory());
    for number in 0..7 {
        let note = Note { count: number, ..Note::default() };
        notes.change(&key("ada", number), |draft| Ok(draft.value.replace(note.clone()))).await.unwrap();
    }
    notes.change(&key("bob", 1), count).await.unwrap();
    notes.change(&key("ada", 1), count).await.unwrap();
    overwrite(&**notes.log(), &key("ada", 3), "{").await;
    notes.log().create(Create::internal(key("ada", "4-never-written"))).await.unwrap();
    overwrite(&**notes.log(), &SessionKey::new("ada", "keelwork:other").unwrap(), "{}").await;

    let mut list = List::new(Owner::new("ada").unwrap());
    list.prefix = "keelwork:note:".into();
    let even = notes.page(list.clone().label("even", "yes")).await.unwrap();
    assert_eq!(even.map(|stored| stored.value.count).items, [0, 2, 2, 4, 6]);

    list.limit = 2;
    let mut pages = Vec::new();
    loop {
        let page = notes.page(list.clone()).await.unwrap();
        list.after = page.items.last().map(|stored| Position::from(&stored.head));
        let page = page.map(|stored| stored.value.count);
        pages.push((page.items, page.damaged));
        if !page.has_more {
            break;
        }
    }
    assert_eq!(pages, [(vec![0, 2], vec![]), (vec![2, 4], vec![key("ada", 3)]), (vec![5, 6], vec![])]);
}

#[tokio::test]
async fn records_are_appended_in_the_commit_that_changes_the_value() {
    let notes = Documents::new(memory());
    for expected in 1..=3 {
        let append = |draft: &mut Draft<Note>| {
            let count = count(draft)?;
            Ok(draft.append(Entry::new("note.counted", count.to_string())))
        };
        assert_eq!(notes.change(&key("ada", 1), append).await.unwrap(), Seq(expected));
    }
    let head = notes.get(&key("ada", 1)).await.unwrap().unwrap().head;
    let records = notes.records(&head, Seq(1), 10).await.unwrap();
    assert_eq!(records.iter().map(|record| &record.entry.payload).collect::<Vec<_>>(), ["2", "3"]);
    assert_eq!(head.revision.0, 3);
}

#[tokio::test]
async fn document_goes_when_it_is_cleared_or_its_parent_is_removed() {
    let notes = Documents::new(memory());
    let sessions = SessionManager::new(notes.log().clone());
    let chat = SessionKey::new("ada", "chat").unwrap();
    sessions.open(chat.clone().into()).await.unwrap();
    // A crash left this one empty, under another parent.
    let mut stale = Create::internal(key("ada", "child"));
    stale.header.parent = Some(SessionId::new("other").unwrap());
    notes.log().create(stale).await.unwrap();
    let child = Note { parent: Some(chat.id.clone()), ..Note::default() };
    notes.change(&key("ada", "child"), |draft| Ok(draft.value.replace(child.clone()))).await.unwrap();
    notes.change(&key("ada", "alone"), count).await.unwrap();

    sessions.remove(RemoveSession::new(chat)).await.unwrap();
    assert!(notes.get(&key("ada", "child")).await.unwrap().is_none());
    assert!(notes.change(&key("ada", "alone"), |draft| Ok(draft.value.take())).await.unwrap().is_some());
    assert!(notes.log().head(&key("ada", "alone")).await.unwrap().is_none());
}

#[tokio::test]
async fn waiting_ends_with_a_change() {
    let notes = Documents::new(memory());
    notes.change(&key("ada", 1), count).await.unwrap();
    let head = notes.get(&key("ada", 1)).await.unwrap().unwrap().head;
    let mut waiting = Box::pin(notes.changed(&head));
    assert!((&mut waiting).now_or_never().is_none());
    notes.change(&key("ada", 1), count).await.unwrap();
    waiting.await.unwrap();
}

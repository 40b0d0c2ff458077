//! Making the schema, and meeting one that is not as this version left it.

use futures_util::future::join_all;
use keelwork_core::log::{Create, Due, Header, List, Owners, Read, Remove, RemoveOutcome, SessionLog};
use keelwork_core::{Blob, Digest, Revision, Seq};

use crate::fixture::{Session, Site, committed, soon, verdict};

/// Changes if a row of the format or of the catalog is written, even with the same values.
const FINGERPRINT: &str = "SELECT string_agg(xmin::text, ' ' ORDER BY xmin::text) FROM (
    SELECT xmin FROM format UNION ALL SELECT xmin FROM sessions
    UNION ALL SELECT xmin FROM pg_class WHERE relnamespace = current_schema::regnamespace
    UNION ALL SELECT xmin FROM pg_proc WHERE pronamespace = current_schema::regnamespace) AS rows";

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_start_together_make_one_schema() {
    for _ in 0..3 {
        let site = Site::new();
        let logs = join_all((0..8).map(|_| site.open())).await;
        let session = Session::create(&logs[0], "s").await;
        for (log, revision) in logs.iter().zip(0..) {
            committed(log.commit(session.commit(revision, &[])).await);
        }
        assert_eq!(site.admin().await.value::<Vec<i32>>("SELECT array_agg(version) FROM format").await, [2]);
    }
}

#[tokio::test]
async fn newer_format_is_refused_untouched_also_by_a_handle_that_was_open() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    let session = Session::create(&log, "s").await;
    admin.run("UPDATE format SET version = 3").await;
    let before: String = admin.value(FINGERPRINT).await;

    let key = &session.key;
    let missing = session.key.sibling("missing".parse().unwrap());
    let errors = [
        site.connect().await.err(),
        log.create(Create::new(Header::new(missing.clone(), session.incarnation))).await.err(),
        log.head(key).await.err(),
        log.head(&missing).await.err(),
        log.list(List::new(key.owner.clone())).await.err(),
        log.read(Read::new(key.clone(), Seq(0))).await.err(),
        log.remove(Remove::new(key.clone(), session.incarnation, Revision(0))).await.err(),
        log.blob(&key.owner, Digest::of(b"")).await.err(),
        log.due(Due::default()).await.err(),
        log.list_all_owners(List::all_owners()).await.err(),
        log.owners(Owners::default()).await.err(),
        log.queues().await.err(),
        log.erase_owner(&key.owner).await.err(),
        soon(log.changed(session.watch(0))).await.err(),
    ];
    for (place, error) in errors.iter().enumerate() {
        let error = error.as_ref().unwrap_or_else(|| panic!("call {place} passed"));
        assert!(error.code() == "store.newer_format" && error.message().contains("has format 3"), "{place}: {error}");
    }
    assert_eq!(verdict(&log.commit(session.commit(0, &[])).await), ("failed", "store.newer_format"));
    assert_eq!(admin.value::<String>(FINGERPRINT).await, before);
}

#[tokio::test]
async fn schema_with_anothers_tables_is_left_as_it_was() {
    let site = Site::new();
    let admin = site.admin().await;
    admin.run(&format!("CREATE SCHEMA {}; CREATE TABLE records (title text)", site.options.schema)).await;
    let error = site.connect().await.unwrap_err();
    assert!(error.code() == "store.failed" && error.message().contains("\"records\" already exists"), "{error}");
    assert_eq!(admin.value::<i64>("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema").await, 1);
}

#[tokio::test]
async fn user_who_may_only_read_and_write_rows_can_use_a_schema_that_is_up_to_date() {
    let site = Site::new();
    let admin = site.admin().await;
    let name = &site.options.schema;
    admin.run(&format!("CREATE ROLE {name}")).await;
    let limited = site.with(&format!("options=-c%20role%3D{name}"));
    assert!(limited.connect().await.unwrap_err().message().contains("permission denied"));

    site.open().await;
    admin
        .run(&format!(
            "GRANT USAGE ON SCHEMA {name} TO {name};
             GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name}"
        ))
        .await;
    let log = limited.open().await;
    committed(log.commit(Session::create(&log, "s").await.commit(0, &[Blob::new("blob")])).await);
}

#[tokio::test]
async fn missing_record_and_changed_blob_are_reported_as_damage() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    let blobs = [Blob::new("blob")];
    let session = Session::create(&log, "s").await;
    for revision in 0..4 {
        committed(log.commit(session.commit(revision, &blobs)).await);
    }
    admin.run("DELETE FROM records WHERE seq IN (2, 4); UPDATE blobs SET bytes = 'other'").await;
    for (after, missing) in [(0, "record 2"), (2, "record 4")] {
        let error = log.read(Read::new(session.key.clone(), Seq(after))).await.unwrap_err();
        assert!(error.code() == "store.corrupt" && error.message().contains(missing), "{error}");
    }
    assert_eq!(log.blob(&session.key.owner, blobs[0].id()).await.unwrap_err().code(), "store.corrupt");
}

#[tokio::test]
async fn session_with_a_damaged_head_is_reported_by_the_list_and_can_be_removed() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    let first = Session::create(&log, "a").await;
    Session::create(&log, "z").await;
    let edits = ["labels = '{'", "kind = 'other'", "incarnation = 'x'", "revision = -1", "parent = ''", "queue = ''"];
    let mut damaged = Vec::new();
    for (place, edit) in edits.iter().enumerate() {
        let session = Session::create(&log, &format!("m{place}")).await;
        committed(log.commit(session.commit(0, &[Blob::new("blob")])).await);
        admin.run(&format!("UPDATE sessions SET {edit} WHERE id = 'm{place}'")).await;
        damaged.push(session.key);
    }

    let mut list = List::new(first.key.owner.clone());
    list.limit = 1;
    let page = log.list(list.clone()).await.unwrap();
    assert!(page.items[0].header.key == first.key && page.has_more && page.damaged.is_empty(), "{page:?}");
    list.after = Some(first.key.clone().into());
    let page = log.list(list).await.unwrap();
    assert_eq!((page.items[0].header.key.id.as_str(), page.has_more, &page.damaged), ("z", false, &damaged));
    let mut recent = List::all_owners().recent();
    recent.limit = 2;
    let page = log.list_all_owners(recent).await.unwrap();
    assert_eq!((page.items.len(), page.has_more, page.damaged.len()), (2, false, damaged.len()));

    assert_eq!(log.remove_damaged(&first.key).await, Ok(RemoveOutcome::Conflict));
    for key in damaged {
        assert_eq!(log.remove_damaged(&key).await, Ok(RemoveOutcome::Removed));
    }
    let rows = "SELECT count(*) FROM (SELECT 1 FROM sessions UNION ALL SELECT 1 FROM records
                UNION ALL SELECT 1 FROM blobs) AS rows";
    assert_eq!(admin.value::<i64>(rows).await, 2);
}

#[tokio::test]
async fn erasure_leaves_no_row_of_an_owner_whose_sessions_are_damaged() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    for id in ["a", "b", "c"] {
        committed(log.commit(Session::create(&log, id).await.commit(0, &[Blob::new(id)])).await);
    }
    admin
        .run(
            "UPDATE sessions SET labels = '{', incarnation = 'x' WHERE id = 'a';
             UPDATE sessions SET id = '' WHERE id = 'b';
             DELETE FROM blob_references WHERE session = 3",
        )
        .await;
    log.erase_owner(&"ann".parse().unwrap()).await.unwrap();
    for table in ["sessions", "listings", "records", "commits", "blobs", "blob_references"] {
        assert_eq!(admin.value::<i64>(&format!("SELECT count(*) FROM {table}")).await, 0, "{table}");
    }
}

//! When a handle is, and is not, proved to be gone.

use std::fs;

use keelwork_core::Unique;
use keelwork_core::log::{Presence, SessionLog};
use keelwork_sqlite::SqliteLog;

use crate::fixture::Site;

async fn token(log: &SqliteLog) -> Presence {
    log.presence().await.unwrap().unwrap()
}

#[tokio::test]
async fn lock_files_appear_only_when_asked_for_and_do_not_pile_up() {
    let site = Site::new();
    let mut tokens = Vec::new();
    let asker = site.open().await;
    assert_eq!(asker.is_gone(Presence(Unique::random())).await, Ok(false));
    assert!(!site.names().contains(&"sessions.db-presence".to_owned()));
    for _ in 0..10 {
        let log = site.open().await;
        tokens.push(token(&log).await);
        log.close().await.unwrap();
    }
    for token in tokens {
        assert_eq!(asker.is_gone(token).await, Ok(true));
    }
    assert_eq!(fs::read_dir(site.folder.path().join("sessions.db-presence")).unwrap().count(), 1);
}

#[tokio::test]
async fn copy_of_the_database_proves_nothing() {
    let site = Site::new();
    let copy = Site::new();
    let holder = site.open().await;
    let held = token(&holder).await;
    site.sql().execute("VACUUM INTO ?", [copy.path.to_str()]).unwrap();
    let asker = copy.open().await;
    assert_eq!(asker.is_gone(held).await, Ok(false));

    let [seat, copied] = [&site, &copy].map(|site| site.folder.path().join("sessions.db-presence/0"));
    fs::create_dir(copied.parent().unwrap()).unwrap();
    fs::copy(seat, copied).unwrap();
    assert_eq!(asker.is_gone(held).await, Ok(false));
    token(&asker).await;
    assert_eq!(asker.is_gone(held).await, Ok(false));
}

#[tokio::test]
async fn deleted_lock_file_proves_nothing() {
    let site = Site::new();
    let holder = site.open().await;
    let asker = site.open().await;
    let held = token(&holder).await;
    fs::remove_file(site.folder.path().join("sessions.db-presence/0")).unwrap();
    assert_eq!(asker.is_gone(held).await, Ok(false));
    token(&asker).await;
    assert_eq!(asker.is_gone(held).await, Ok(false));
}

#[tokio::test]
async fn link_to_the_database_sees_the_same_locks() {
    let site = Site::new();
    let link = Site::new();
    let holder = site.open().await;
    let held = token(&holder).await;
    std::os::unix::fs::symlink(&site.path, &link.path).unwrap();
    let asker = link.open().await;
    assert_eq!(asker.is_gone(held).await, Ok(false));
    holder.close().await.unwrap();
    assert_eq!(asker.is_gone(held).await, Ok(true));
}

#[tokio::test]
async fn store_that_cannot_make_a_lock_offers_no_token() {
    let site = Site::new();
    fs::write(site.folder.path().join("sessions.db-presence"), "in the way").unwrap();
    assert_eq!(site.open().await.presence().await, Ok(None));
}

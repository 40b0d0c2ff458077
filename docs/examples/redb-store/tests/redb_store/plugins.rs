//! The plugins, activated with no agent.

use example_redb_store::{Quota, QuotaOptions, Redb, RedbLog};
use keelwork_conformance::Activation;
use keelwork_core::hook::{Admission, AdmissionRequest, Admit};
use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, SessionLog};
use keelwork_core::plugin::{NoOptions, Ports};
use keelwork_core::{Principal, Result, Revision, SessionKey, sessions::Input};

#[tokio::test]
async fn store_holds_its_file_until_it_is_stopped() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sessions.redb");
    let store = Activation::start(&Redb::at(&path), NoOptions::default(), Ports::new()).await?;
    let (log, key) = (store.ports().get::<dyn SessionLog>().unwrap().clone(), SessionKey::new("ada", "chat")?);
    log.create(Create::new(key.clone().into())).await?;
    assert_eq!(RedbLog::open(&path).await.unwrap_err().code(), "store.unavailable");

    store.stop().await?;
    assert_eq!(log.head(&key).await.unwrap_err().code(), "store.failed");
    assert!(RedbLog::open(&path).await?.head(&key).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn quota_refuses_input_to_a_full_session() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store =
        Activation::start(&Redb::at(folder.path().join("sessions.redb")), NoOptions::default(), Ports::new()).await?;
    let quota = Activation::start(&Quota, QuotaOptions { max_events: 2 }, store.ports().clone()).await?;
    let (log, hook) = (store.ports().get::<dyn SessionLog>().unwrap(), quota.ports().get::<dyn Admission>().unwrap());

    let key = SessionKey::new("ada", "chat")?;
    let incarnation = log.create(Create::new(key.clone().into())).await?.header.incarnation;
    let request = AdmissionRequest::new(key.clone(), Principal::owner("ada"), Input::Message("Hello".into()));
    for revision in 0..2 {
        assert_eq!(hook.admit(request.clone()).await.unwrap(), Admit::Allow);
        let mut commit = Commit::new(key.clone(), incarnation, Revision(revision));
        commit.entries.push(Entry::new("note", "{}"));
        assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    }
    assert!(matches!(hook.admit(request).await.unwrap(), Admit::Refuse(_)));
    store.stop().await
}

//! A server that allows fewer connections than the store would open.

use futures_util::future::join_all;
use keelwork_core::log::SessionLog;

use crate::fixture::{Session, Site, committed, soon};

/// The same schema, for a user who may have one connection.
async fn limited(site: &Site) -> Site {
    let name = &site.options.schema;
    let setup = format!(
        "CREATE ROLE {name} LOGIN PASSWORD 'limited' CONNECTION LIMIT 1; CREATE SCHEMA {name} AUTHORIZATION {name}"
    );
    site.admin().await.run(&setup).await;
    site.with(&format!("user={name}&password=limited"))
}

#[tokio::test]
async fn data_renewals_and_watchers_share_the_one_connection_that_is_allowed() {
    let site = Site::new();
    let log = limited(&site).await.open().await;
    let other = site.open().await;
    let work = async |id: usize| {
        let session = Session::create(&log, &id.to_string()).await;
        for revision in 0..3 {
            let mut commit = session.commit(revision, &[]);
            commit.urgent = revision == 1;
            committed(log.commit(commit).await);
        }
        let elsewhere = async { committed(other.commit(session.commit(3, &[])).await) };
        tokio::join!(biased; log.changed(session.watch(3)), elsewhere).0.unwrap();
    };
    soon(join_all((0..40).map(work))).await;
}

#[tokio::test]
async fn process_with_no_connection_waits_for_one_and_then_names_the_limit() {
    let mut site = limited(&Site::new()).await;
    let holder = site.open().await;
    let patient = site.clone();
    site.options.timeout_seconds = 2;
    let impatient = async {
        let error = site.connect().await.unwrap_err();
        assert!(error.is_retryable() && error.message().contains("has too many connections"), "{error}");
        holder.close().await.unwrap();
    };
    tokio::join!(patient.open(), impatient);
}

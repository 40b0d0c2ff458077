//! URLs, logins, the server's settings, and its restarts.

use std::{error::Error as _, sync::Arc};

use keelwork_conformance::{Verdict, store::session_log};
use keelwork_core::Error;
use keelwork_core::log::{Durability, SessionLog};
use keelwork_postgres::{Postgres, PostgresLog};
use xtask::{Cluster, Halt};

use crate::fixture::{Session, Site, committed, soon, verdict};

/// All that a program might print of `error`.
fn everything(error: &Error) -> String {
    let sources = std::iter::successors(error.source(), |source| (*source).source());
    sources.fold(format!("{error} {error:?}"), |text, source| format!("{text} {source} {source:?}"))
}

#[tokio::test]
async fn bad_url_is_explained_without_its_password() {
    for (url, remedy) in [
        ("", "must have the form"),
        ("host=127.0.0.1 password=hunter2", "must have the form"),
        ("mysql://ann:hunter2@127.0.0.1/db", "must have the form"),
        ("postgres://ann:x@hunter2@127.0.0.1/db", "%40"),
        ("postgres://ann:hunter2/x@127.0.0.1/db", "%2F"),
        ("postgres://127.0.0.1/db?password=hunter2@x", "%40"),
        ("postgres://ann:hunter2", "bad port"),
        ("postgres://127.0.0.1/db?password=x&hunter2=y", "unknown"),
        ("postgres://ann:hunter2@127.0.0.1/db?sslmode=require&sslcert=hunter2", "the parameter `sslcert`"),
        ("postgres://ann:hunter2@127.0.0.1/db?connect_timeout=hunter2", "the parameter `connect_timeout`"),
        ("postgres://ann:hunter2@127.0.0.1/db?gssencmode=require", "the parameter `gssencmode`"),
        ("postgres://ann:hunter2@127.0.0.1/db?schema", "the parameter `schema`"),
        ("postgres://ann:hunter2@/db", "names no host"),
        ("postgres://ann:hunter2@127.0.0.1/db?sslmode=verify_full", "unknown sslmode"),
        ("postgres://ann:hunter2@127.0.0.1/db?sslmode=verify-ca", "verify-full"),
        ("postgres://ann:hunter2@127.0.0.1/db?sslmode=require&sslrootcert=system", "verify-full"),
        ("postgres://ann:hunter2@127.0.0.1/db?sslrootcert=%2Fno%2Fsuch.pem", "\"/no/such.pem\""),
    ] {
        let error = PostgresLog::connect(url).await.unwrap_err();
        assert!(error.code() == "config.invalid" && error.message().contains(remedy), "{url}: {error}");
        assert!(!format!("{} {:?}", everything(&error), Postgres::at(url)).contains("hunter2"), "{url}: {error}");
    }
}

#[tokio::test]
async fn parameters_that_hosted_services_hand_out_are_accepted() {
    let site = Site::new();
    for parameters in [
        "pgbouncer=true&connection_limit=1",
        "pgbouncer=true&connect_timeout=15&pool_timeout=15",
        "supa=base-pooler.x",
        "workaround=supabase-pooler.vercel&pool_mode=transaction",
        "sslmode=allow&gssencmode=disable&client_encoding=UTF8",
    ] {
        site.with(parameters).open().await;
    }
    // The test server has no TLS, so these get as far as demanding it.
    for parameters in
        ["sslmode=require&channel_binding=require&options=endpoint%3Dep-a", "sslmode=no-verify", "ssl=true"]
    {
        let error = site.with(parameters).connect().await.unwrap_err();
        assert!(error.message().contains("does not support TLS"), "{parameters}: {error}");
    }
}

#[tokio::test]
async fn refused_login_is_final_and_shows_no_password() {
    let site = Site::new();
    let error = site.with("password=hunter2").connect().await.unwrap_err();
    assert!(error.code() == "store.failed" && error.message().contains("refused the login"), "{error}");
    assert!(!everything(&error).contains("hunter2"));

    let config: tokio_postgres::Config = site.url.parse().unwrap();
    let password = std::str::from_utf8(config.get_password().unwrap()).unwrap();
    // As a file of secrets that was saved on Windows gives it.
    let log = Site { url: format!("\u{feff}{}\r\n", site.url), ..site.clone() }.open().await;
    assert!(!format!("{log:?}").contains(password));
}

#[tokio::test]
async fn acknowledged_commits_and_watchers_outlast_a_restart_and_a_crash() {
    let cluster = Cluster::new().unwrap();
    let site = Site::at(cluster.url());
    let log = site.open().await;
    let other = site.open().await;
    let session = Session::create(&log, "s").await;
    for (halt, revision) in [(Halt::Orderly, 0), (Halt::Crash, 2)] {
        committed(log.commit(session.commit(revision, &[])).await);
        let watcher = tokio::spawn({
            let other = other.clone();
            let watch = session.watch(revision + 1);
            async move { other.changed(watch).await }
        });
        assert_eq!(session.revision(&other).await, revision + 1);

        cluster.stop(halt).unwrap();
        let error = site.connect().await.unwrap_err();
        assert!(error.code() == "store.unavailable" && error.is_retryable(), "{error}");
        assert_eq!(log.head(&session.key).await.unwrap_err().code(), "store.unavailable");
        let commit = session.commit(revision + 1, &[]);
        assert_eq!(verdict(&log.commit(commit.clone()).await), ("failed", "store.unavailable"));
        assert!(!watcher.is_finished());

        cluster.start().unwrap();
        committed(log.commit(commit).await);
        assert_eq!(soon(watcher).await.unwrap(), Ok(()));
    }
}

#[tokio::test]
async fn durability_follows_the_servers_settings() {
    let cluster = Cluster::new().unwrap();
    let site = Site::at(cluster.url());
    let log = site.open().await;
    let admin = site.admin().await;
    let session = Session::create(&log, "s").await;
    for setting in ["fsync", "synchronous_commit", "full_page_writes"] {
        for (value, expected) in [("off", Durability::Buffered), ("on", Durability::Synced)] {
            assert_ne!(log.durability(), expected);
            admin.run(&format!("ALTER SYSTEM SET {setting} = {value}")).await;
            admin.run("SELECT pg_reload_conf()").await;
            admin.until(&format!("current_setting('{setting}') = '{value}'")).await;
            assert_eq!(site.open().await.durability(), expected, "{setting} = {value}");
            committed(log.commit(session.commit(session.revision(&log).await, &[])).await);
            assert_eq!(log.durability(), expected, "{setting} = {value}, on a handle that was open");
        }
    }
}

#[tokio::test]
async fn database_that_is_closed_for_maintenance_is_an_outage() {
    let cluster = Cluster::new().unwrap();
    let site = Site::at(cluster.url());
    site.admin().await.run("CREATE DATABASE closed ALLOW_CONNECTIONS false").await;
    let error = site.with("dbname=closed").connect().await.unwrap_err();
    assert!(error.is_outage() && error.message().contains("not currently accepting connections"), "{error}");
}

#[tokio::test]
async fn database_must_be_writable_and_able_to_hold_any_name() {
    let cluster = Cluster::new().unwrap();
    let site = Site::at(cluster.url());
    let admin = site.admin().await;
    assert!(admin.value::<bool>("SELECT 'a' < 'B'").await, "the database's own order is not that of bytes");
    let ordered = session_log::kit().check("names_are_ordered_by_bytes", Arc::new(site.clone())).await;
    assert_eq!(ordered, Verdict::Passed);

    admin.run("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0").await;
    assert!(site.with("dbname=latin").connect().await.unwrap_err().message().contains("ENCODING 'UTF8'"));

    // A server that is listed first but takes no writes, as a standby does, is passed over.
    admin.run("ALTER DATABASE postgres SET default_transaction_read_only = on").await;
    let error = site.connect().await.unwrap_err();
    assert!(error.code() == "store.unavailable" && error.message().contains("does not allow writes"), "{error}");
    let writable = Cluster::new().unwrap();
    let primary = Site::at(writable.url());
    let address = |url: &str| url.split(['@', '/']).nth(3).unwrap().to_owned();
    let password: tokio_postgres::Config = primary.url.parse().unwrap();
    let password = std::str::from_utf8(password.get_password().unwrap()).unwrap();
    admin.run(&format!("ALTER ROLE keelwork PASSWORD '{password}'")).await;
    let both = primary.url.replace('@', &format!("@{},", address(&site.url)));
    let session = Session::create(&Site { url: both, ..primary.clone() }.open().await, "s").await;
    assert_eq!(session.revision(&primary.open().await).await, 0);
}

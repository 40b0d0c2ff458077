//! Each `sslmode` against a server with a certificate of the test's making.

use std::{fs, path::Path, process::Command};

use keelwork_core::log::SessionLog;
use xtask::{Cluster, Halt};

use crate::fixture::{Session, Site, committed};

fn openssl(folder: &Path, words: &str) {
    let output = Command::new("openssl").current_dir(folder).args(words.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Makes the roots `ours.pem` and `theirs.pem`, and `server.pem` for 127.0.0.1, which ours signs.
fn make_certificates(folder: &Path) {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for root in ["ours", "theirs"] {
        openssl(folder, &format!("{new} -subj /CN={root} -keyout {root}.key -out {root}.pem"));
    }
    openssl(
        folder,
        &format!(
            "{new} -subj /CN=server -keyout server.key -out server.pem -CA ours.pem -CAkey ours.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ),
    );
}

async fn refusal(site: &Site) -> String {
    let error = site.connect().await.unwrap_err();
    assert_eq!((error.code(), error.is_retryable()), ("store.failed", false), "{error}");
    error.message().to_owned()
}

#[tokio::test]
async fn each_sslmode_checks_what_it_says() {
    let cluster = Cluster::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path());
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let root = |name: &str| format!("sslrootcert={}", folder.path().join(name).display());
    let site = Site::at(cluster.url());

    // While the server has no TLS, nothing that asks for it may fall back to plain text.
    site.open().await;
    for demand in ["sslmode=require".to_owned(), root("ours.pem"), format!("sslmode=prefer&{}", root("ours.pem"))] {
        assert!(refusal(&site.with(&demand)).await.contains("does not support TLS"), "{demand}");
    }

    cluster.stop(Halt::Orderly).unwrap();
    cluster.put("server.crt", read("server.pem").as_bytes()).unwrap();
    cluster.put("server.key", read("server.key").as_bytes()).unwrap();
    cluster.put("pg_hba.conf", b"hostssl all all 127.0.0.1/32 scram-sha-256").unwrap();
    cluster.configure("ssl = on").unwrap();
    cluster.start().unwrap();

    // The server now takes nothing but TLS, so whatever connects is encrypted.
    assert!(refusal(&site.with("sslmode=disable")).await.contains("no encryption"));
    let full = site.with("sslmode=verify-full");
    let signed = site.with("sslmode=verify-ca");
    let log = full.with(&root("ours.pem")).with("channel_binding=require").open().await;
    committed(log.commit(Session::create(&log, "s").await.commit(0, &[])).await);
    site.open().await;
    site.with("sslmode=require").open().await;

    for mode in [&full, &signed, &site.with("sslmode=require"), &site] {
        assert!(refusal(&mode.with(&root("theirs.pem"))).await.contains("UnknownIssuer"));
    }
    assert!(full.connect().await.is_err(), "the system's roots do not know ours");

    let misnamed = |site: &Site| {
        Site { url: site.url.replace("127.0.0.1", "localhost"), ..site.clone() }.with("hostaddr=127.0.0.1")
    };
    assert!(refusal(&misnamed(&full).with(&root("ours.pem"))).await.contains("not valid for name"));
    assert!(refusal(&misnamed(&site).with(&root("ours.pem"))).await.contains("not valid for name"));
    misnamed(&signed).with(&root("ours.pem")).open().await;

    let bundle = format!("\u{feff}{}# A comment\n{}", read("ours.pem"), read("theirs.pem")).replace('\n', "\r\n");
    fs::write(folder.path().join("bundle.pem"), bundle.trim_end()).unwrap();
    full.with(&root("bundle.pem")).open().await;
    let error = full.with(&root("ours.key")).connect().await.unwrap_err();
    assert!(error.code() == "config.invalid" && error.message().contains("holds no certificate"), "{error}");
}

//! Where each account's files go.

use std::{collections::BTreeSet, fs};

use keelwork_supervisor::{Error, Launch, Supervisor};

#[test]
fn no_name_escapes_or_collides() {
    let root = tempfile::tempdir().unwrap();
    let accounts = root.path().join("accounts");
    let supervisor = Supervisor::new(Launch::new("keelwork", &accounts));
    let long = "x".repeat(5000);
    let names =
        ["ada", "Ada", "ada ", "ada/", "..", ".", "../ada", "a\\b", "a\0b", "\u{e9}", "e\u{301}", long.as_str()];
    let mut seen = BTreeSet::new();
    for name in names {
        let folders = supervisor.folders(name).unwrap();
        assert_eq!(folders.home.ancestors().nth(2), Some(accounts.as_path()), "{name:?}");
        assert!(seen.insert(folders.home.to_string_lossy().to_lowercase()), "{name:?}");
    }
    assert_eq!(fs::read_dir(&accounts).unwrap().count(), names.len());
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    assert!(matches!(supervisor.folders(""), Err(Error::EmptyAccount)));
}

/// Users' sessions are stored there, so the layout must never change.
#[test]
fn folder_is_private_and_named_by_the_sha256_of_the_account() {
    let root = tempfile::tempdir().unwrap();
    let folders = Supervisor::new(Launch::new("keelwork", root.path())).folders("abc").unwrap();
    let own = root.path().join("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_eq!([folders.home, folders.workspace, folders.user], ["home", "workspace", "user"].map(|it| own.join(it)));
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&own).unwrap()) & 0o777, 0o700);
}

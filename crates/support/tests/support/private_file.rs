//! Files of secrets, and who else can reach them.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use keelwork_support::private_file::{check_folder_of, open, refusal};

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// A private file in the new private `folder`.
fn secret_in(folder: &Path) -> PathBuf {
    let file = folder.join("secret");
    fs::create_dir(folder).unwrap();
    fs::write(&file, "hush").unwrap();
    chmod(folder, 0o700);
    chmod(&file, 0o600);
    file
}

/// The message that `path` is refused with, if it is.
fn refused(path: &Path) -> Option<String> {
    let error = refusal(&open(path).err()?).expect("the failure is a refusal");
    assert_eq!(error.code(), "config.exposed");
    Some(error.message().to_owned())
}

#[test]
fn file_that_others_can_read_or_write_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let file = secret_in(&root.path().join("home"));
    for mode in [0o600, 0o400] {
        chmod(&file, mode);
        assert_eq!(std::io::read_to_string(open(&file).unwrap()).unwrap(), "hush");
    }
    for mode in [0o640, 0o604, 0o620, 0o602] {
        chmod(&file, mode);
        assert!(refused(&file).unwrap().contains("chmod 600"), "{mode:o}");
    }
}

#[test]
fn folder_that_others_can_write_is_refused_unless_it_is_sticky() {
    let root = tempfile::tempdir().unwrap();
    let home = root.path().join("home");
    let file = secret_in(&home);
    let missing = home.join("missing");
    for (mode, is_refused) in [(0o755, false), (0o1777, false), (0o770, true), (0o707, true)] {
        chmod(&home, mode);
        assert_eq!(refused(&file).is_some(), is_refused, "{mode:o}");
        assert_eq!(check_folder_of(&missing).is_err(), is_refused, "{mode:o}");
        assert_eq!(open(&missing).unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn every_folder_on_the_way_through_links_is_checked() {
    let root = tempfile::tempdir().unwrap();
    let folders = ["first", "second", "third"].map(|name| root.path().join(name));
    let [first, second, _] = folders.each_ref().map(|folder| secret_in(folder));
    for (link, target) in [(&first, "../second/secret"), (&second, "../third/secret")] {
        fs::remove_file(link).unwrap();
        symlink(target, link).unwrap();
    }
    assert_eq!(refused(&first), None);
    for folder in &folders {
        chmod(folder, 0o777);
        assert!(refused(&first).unwrap().contains("chmod go-w"), "{}", folder.display());
        chmod(folder, 0o700);
    }
}

/// Only root can give a file away, so any other user checks the part of the rule that accepts root's folders.
#[test]
fn owner_must_be_this_user_or_root() {
    let root = tempfile::tempdir().unwrap();
    let home = root.path().join("home");
    let file = secret_in(&home);
    check_folder_of(Path::new("/no-such-secret")).unwrap();
    if fs::metadata(&file).unwrap().uid() != 0 {
        eprintln!("not run as root, so the refusal of another user's file is not checked");
        return;
    }
    for path in [&file, &home] {
        chown(path, Some(1), None).unwrap();
        assert!(refused(&file).unwrap().contains("belongs to user 1,"));
        chown(path, Some(0), None).unwrap();
    }
    assert_eq!(refused(&file), None);
}

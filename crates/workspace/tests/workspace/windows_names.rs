//! The names that the file tools refuse on Windows.

use keelwork_workspace::fs::WorkspacePath;

use crate::site::assert_has;

#[track_caller]
fn assert_refused(paths: &[&str], why: &str) {
    for path in paths {
        let error = WorkspacePath::new(path).unwrap().check_windows_names().expect_err(path);
        assert_eq!(error.code(), "fs.invalid_path");
        assert_has(error.message(), why);
    }
}

#[test]
fn streams_drives_separators_and_wildcards_are_refused() {
    let paths = [".env::$DATA", ".git:$I30:$INDEX_ALLOCATION/config", "a/C:b", r"a\..\.env", ".en?", ".e<", "a\tb"];
    assert_refused(&paths, "control character or one of");
}

#[test]
fn names_that_windows_would_trim_are_refused() {
    assert_refused(&[".env.", "keelwork.toml ", ".git. ./config", ".. /file"], "ends in a dot or a space");
}

#[test]
fn devices_are_refused_in_any_case_and_with_any_extension() {
    assert_refused(&["NUL", "src/con.rs", "aux .tar.gz", "Com1/file", "lpt²", "conin$"], "reserved for a device");
}

#[test]
fn short_names_are_refused() {
    assert_refused(&["ENV~1", "git~1/config", "KEELWO~1.TOM", "KE3F2A~1.TOM", "KEELW~10.TOM"], "short name");
}

#[test]
fn ordinary_names_that_resemble_those_are_accepted() {
    let paths = ["", ".gitignore", "a b/c.d.e", "null", "com10", "a.con", "notes~", "~draft", "release~12", "a~1.json"];
    for path in paths {
        assert_eq!(WorkspacePath::new(path).unwrap().check_windows_names(), Ok(()), "{path}");
    }
}

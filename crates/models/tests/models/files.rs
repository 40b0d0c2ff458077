//! The file-backed stores, beyond what their kits demand.

use std::fs;

use keelwork_models::{
    AuthStore, Credential, FileAuthStore, FileCatalog, FileSettingsStore, ModelCatalog, Settings, SettingsStore,
};

use crate::conversation::hello;
use crate::server::{Reply, Server, models};

#[cfg(unix)]
fn chmod(path: &std::path::Path, mode: u32) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn reading_creates_nothing() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Server::replying([Reply::text("Hi")]).await);
    let home = folder.path().join("home");
    models(server.endpoint()).home(&home).build().await.unwrap().reply(hello()).await.unwrap();
    assert!(!FileAuthStore::new(&home).remove("lab").await.unwrap());
    assert!(!home.exists());
}

#[cfg(unix)]
#[tokio::test]
async fn files_are_private_and_replaced_whole_through_a_link() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().join("new/home");
    let (store, file, elsewhere) = (FileAuthStore::new(&home), home.join("auth.json"), folder.path().join("dotfile"));
    store.set("a", Credential::api_key("one")).await.unwrap();
    assert_eq!([&home, &file].map(|path| fs::metadata(path).unwrap().mode() & 0o777), [0o700, 0o600]);

    fs::rename(&file, &elsewhere).unwrap();
    fs::set_permissions(&elsewhere, fs::Permissions::from_mode(0o400)).unwrap();
    chmod(folder.path(), 0o700);
    symlink(&elsewhere, &file).unwrap();
    fs::write(folder.path().join("dotfile.new"), "left by a crash").unwrap();
    let before = fs::File::open(&elsewhere).unwrap();
    store.set("b", Credential::api_key("two")).await.unwrap();
    assert!(!std::io::read_to_string(before).unwrap().contains("two"), "an open file was changed in place");
    assert!(file.is_symlink() && fs::read_to_string(&elsewhere).unwrap().contains("two"));
    assert_eq!(fs::metadata(&elsewhere).unwrap().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_damaged_file_is_reported_without_its_secrets_and_never_overwritten() {
    let home = tempfile::tempdir().unwrap();
    let huge = format!("{{}}{}", " ".repeat(8 << 20));
    let contents: [&[u8]; 5] =
        [br#"{"lab": {"key": "sk-secret"#, br#"{"lab": "sk-secret"}"#, b"[]", b"{\"\xff\": 1}", huge.as_bytes()];
    for content in contents {
        let files = ["auth.json", "settings.json", "models.json"].map(|name| home.path().join(name));
        files.iter().for_each(|file| fs::write(file, content).unwrap());
        #[cfg(unix)]
        for (path, mode) in [(home.path(), 0o700), (files[0].as_path(), 0o600)] {
            chmod(path, mode);
        }
        let errors = [
            FileAuthStore::new(&home).set("lab", Credential::api_key("new")).await.unwrap_err(),
            FileSettingsStore::new(&home).save(Settings::default()).await.unwrap_err(),
            FileCatalog::new(&home).put(Default::default()).await.unwrap_err(),
        ];
        assert!(!errors[0].message().contains("sk-secret"), "{}", errors[0]);
        for (error, file) in errors.iter().zip(&files) {
            assert!(error.code() == "config.damaged" && error.message().contains(file.to_str().unwrap()), "{error}");
            assert!(fs::read(file).unwrap() == content);
        }
    }
}

#[tokio::test]
async fn files_are_read_as_editors_save_them() {
    let (home, text) = (tempfile::tempdir().unwrap(), "\u{feff}{\r\n\t\"model\": \"lab:é\"\r\n}\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    for (content, model) in [
        (text.into(), Some("lab:é")),
        (utf16(u16::to_le_bytes), Some("lab:é")),
        (utf16(u16::to_be_bytes), Some("lab:é")),
        (b"\n".to_vec(), None),
    ] {
        fs::write(home.path().join("settings.json"), content).unwrap();
        assert_eq!(FileSettingsStore::new(&home).load().await.unwrap().model.as_deref(), model);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn credentials_that_others_can_read_or_replace_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().join("home");
    let file = home.join("auth.json");
    let store = FileAuthStore::new(&home);
    store.set("lab", Credential::api_key("one")).await.unwrap();
    for (path, loose, tight) in [(&file, 0o644, 0o600), (&home, 0o777, 0o700)] {
        chmod(path, loose);
        assert_eq!(store.all().await.unwrap_err().code(), "config.exposed");
        assert_eq!(store.set("lab", Credential::api_key("two")).await.unwrap_err().code(), "config.exposed");
        chmod(path, tight);
        assert_eq!(store.get("lab").await.unwrap(), Some(Credential::api_key("one")));
    }

    fs::remove_file(&file).unwrap();
    chmod(&home, 0o777);
    assert!(store.all().await.unwrap().is_empty());
    assert_eq!(store.set("lab", Credential::api_key("two")).await.unwrap_err().code(), "config.exposed");
    assert!(!file.exists());
}

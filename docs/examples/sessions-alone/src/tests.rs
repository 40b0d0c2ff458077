//! The database on a real file, and what it makes Cargo compile.

use std::process::Command;

use super::record;

#[tokio::test]
async fn each_owners_conversation_outlasts_the_store_being_closed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("chats.db");
    assert_eq!(record(&file, "ada", "Hello", "Hi").await.unwrap(), ["Hello", "Hi"]);
    assert_eq!(record(&file, "bob", "Hey", "Yes?").await.unwrap(), ["Hey", "Yes?"]);
    assert_eq!(record(&file, "ada", "Bye", "Go well").await.unwrap(), ["Hello", "Hi", "Bye", "Go well"]);
}

/// SQLite, with no network, model or agent.
#[test]
fn nothing_else_is_compiled() {
    let expected = "keelwork-core keelwork-sessions keelwork-sqlite \
        bitflags block-buffer bytes cfg-if cpufeatures crc32fast crypto-common digest dyn-clone \
        fallible-iterator fallible-streaming-iterator foldhash futures-core futures-task futures-util \
        getrandom hashbrown hashlink humantime hybrid-array imagesize itoa libc libsqlite3-sys lock_api \
        memchr parking_lot parking_lot_core pin-project-lite ref-cast rusqlite schemars scopeguard semver \
        serde serde_core serde_json serde_path_to_error sha2 slab smallvec tokio tracing tracing-core \
        typenum zmij";
    let tree = "tree --locked --target x86_64-unknown-linux-gnu --edges normal,no-proc-macro --prefix none";
    let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    assert!(listing.contains("keelwork-core"), "{}", String::from_utf8_lossy(&output.stderr));
    for name in listing.lines().skip(1).filter_map(|line| line.split(' ').next()) {
        assert!(expected.split(' ').any(|known| known == name), "`{name}` is in the tree");
    }
}

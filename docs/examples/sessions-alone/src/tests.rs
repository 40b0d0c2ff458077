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
    let expected = "keelwork-core keelwork-durable keelwork-sessions keelwork-sqlite keelwork-support \
        ahash aho-corasick allocator-api2 base64 bit-set bit-vec bitflags block-buffer borrow-or-share bytecount \
        bytes cfg-if cpufeatures crc32fast crypto-common data-encoding digest dyn-clone email_address equivalent \
        fallible-iterator fallible-streaming-iterator fancy-regex fastrand fluent-uri foldhash futures-core \
        futures-task futures-util getrandom hashbrown hashlink humantime hybrid-array imagesize itoa jsonschema \
        jsonschema-graph jsonschema-regex jsonschema-value libc libsqlite3-sys lock_api memchr micromap num-bigint \
        num-integer num-traits once_cell outref parking_lot parking_lot_core percent-encoding pin-project-lite \
        ref-cast referencing regex regex-automata regex-syntax rusqlite schemars scopeguard semver serde \
        serde_core serde_json serde_path_to_error sha2 slab smallvec strsim strum tokio tracing tracing-core \
        typenum unicode-general-category uuid-simd vsimd zerocopy zmij";
    let tree = "tree --locked --target x86_64-unknown-linux-gnu --edges normal,no-proc-macro --prefix none";
    let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    assert!(listing.contains("keelwork-core"), "{}", String::from_utf8_lossy(&output.stderr));
    for name in listing.lines().skip(1).filter_map(|line| line.split(' ').next()) {
        assert!(expected.split(' ').any(|known| known == name), "`{name}` is in the tree");
    }
}

//! What a backend and its tests make Cargo compile.

use std::process::Command;

/// The kits and the migration bring no other part of Keelwork.
#[test]
fn nothing_else_is_compiled() {
    let expected = "keelwork-conformance keelwork-core keelwork-durable \
        base64 bitflags block-buffer bytes cfg-if cpufeatures crypto-common digest dyn-clone fastrand foldhash \
        futures-core futures-task futures-util getrandom hashbrown hashlink humantime hybrid-array imagesize itoa libc \
        linux-raw-sys lock_api memchr once_cell parking_lot parking_lot_core pin-project-lite redb ref-cast rustix \
        schemars scopeguard semver serde serde_core serde_json serde_path_to_error sha2 slab smallvec \
        tempfile tokio tracing tracing-core typenum zmij";
    let tree = "tree --locked --target x86_64-unknown-linux-gnu --edges normal,dev,no-proc-macro --prefix none";
    let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    assert!(listing.contains("keelwork-core"), "{}", String::from_utf8_lossy(&output.stderr));
    for name in listing.lines().skip(1).filter_map(|line| line.split(' ').next()) {
        assert!(expected.split(' ').any(|known| known == name), "`{name}` is in the tree");
    }
}

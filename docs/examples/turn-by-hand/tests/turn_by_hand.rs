//! The turn with a scripted model, and what it makes Cargo compile.

use std::{process::Command, sync::Arc};

use example_turn_by_hand::Assistant;
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::{Result, SessionKey, tool::Tool};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

#[tokio::test]
async fn turn_runs_a_tool_and_its_repeat_calls_no_model() -> Result<()> {
    let model = ScriptedModel::new([Step::call("weather", json!({})), Step::text("Take a coat")]);
    let weather = Tool::new("weather", "Today's weather", |_: Value, _| async { Ok("3 °C") }).read_only();
    let assistant = Assistant::new(Arc::new(MemoryLog::new()), Arc::new(model.clone()), vec![weather])?;

    let session = SessionKey::new("ada", "chat")?;
    for _ in 0..2 {
        assert_eq!(assistant.answer(&session, "first", "What shall I wear?").await?.reply, "Take a coat");
    }
    assert_eq!(model.requests().len(), 2);
    assert_eq!(model.requests()[1].messages[2].parts().text(), "3 °C");
    Ok(())
}

/// No graph, network or database.
#[test]
fn nothing_else_is_compiled() {
    let expected = "keelwork-core keelwork-durable keelwork-loop keelwork-sessions keelwork-support keelwork-tools \
        ahash aho-corasick allocator-api2 base64 bit-set bit-vec block-buffer borrow-or-share bytecount bytes \
        cfg-if cpufeatures crypto-common data-encoding digest dyn-clone email_address equivalent fancy-regex \
        fastrand fluent-uri foldhash futures-core futures-task futures-util getrandom hashbrown hashlink humantime \
        hybrid-array imagesize itoa jsonschema jsonschema-graph jsonschema-regex jsonschema-value libc lock_api \
        memchr micromap num-bigint num-integer num-traits once_cell outref parking_lot parking_lot_core \
        percent-encoding pin-project-lite ref-cast referencing regex regex-automata regex-syntax schemars \
        scopeguard semver serde serde_core serde_json serde_path_to_error sha2 slab smallvec strsim strum tokio \
        tracing tracing-core typenum unicode-general-category uuid-simd vsimd zerocopy zmij";
    let tree = "tree --locked --target x86_64-unknown-linux-gnu --edges normal,no-proc-macro --prefix none";
    let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    assert!(listing.contains("keelwork-core"), "{}", String::from_utf8_lossy(&output.stderr));
    for name in listing.lines().skip(1).filter_map(|line| line.split(' ').next()) {
        assert!(expected.split(' ').any(|known| known == name), "`{name}` is in the tree");
    }
}

//! Running a script of `tests/node` against a server.

use std::{env, path::Path, process::Stdio};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::{client::TOKEN, site::Site};

/// Fails unless the script succeeds. `go_on` is called each time that the script asks for it.
pub(crate) async fn run(script: &str, site: &Site, go_on: impl Fn()) {
    run_against(script, &[site], go_on).await;
}

pub(crate) async fn run_against(script: &str, sites: &[&Site], go_on: impl Fn()) {
    assert!(
        env::var_os("KEELWORK_TEST_NPM").is_some_and(|folder| Path::new(&folder).join("node_modules").is_dir()),
        "this test needs Node packages; run it with `cargo xtask test`, which installs them and sets KEELWORK_TEST_NPM"
    );
    let mut node = Command::new("node");
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node").join(script));
    node.arg(TOKEN).args(sites.iter().map(|site| format!("http://{}", site.address)));
    node.stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = node.spawn().expect("Node is installed");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        if line == "go on" { go_on() } else { println!("{line}") }
    }
    assert!(child.wait().await.unwrap().success(), "{script} failed");
}

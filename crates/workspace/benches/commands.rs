//! What a sandboxed command costs in an unchanged tree of 100,000 files, with undo's copy and without it.
//!
//! Run it with `cargo bench -p keelwork-workspace --bench commands`.

mod clock;

use std::{error::Error, fs, time::Duration};

use clock::{median_ms, timed};
use keelwork_workspace::Workspace;
use keelwork_workspace::shell::{Bash, Command, Exit, SandboxedBash};
use serde_json::json;

const FILES: usize = 100_000;
const FILES_IN_A_FOLDER: usize = 100;
const ROUNDS: usize = 11;

fn report(what: &str, times: &[[Duration; 2]]) {
    println!("{what:<36} CPU {:7.1} ms  wall {:7.1} ms", median_ms(times, 1), median_ms(times, 0));
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let (tree, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for number in 0..FILES {
        let folder = tree.path().join(format!("crate{}/part{}", number / 10_000, number / FILES_IN_A_FOLDER));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file{number}.rs")), format!("// {number}\n").repeat(10))?;
    }
    let workspace = Workspace::at(tree.path()).home(home.path());
    let sandbox = SandboxedBash::new(&workspace);
    let mut alone = Vec::new();
    let mut further = Vec::new();
    for first in ["the first, which makes the copy", "the first of a later agent"] {
        let agent = keelwork::without_model().plugin(workspace.clone()).grant("shell.exec").build().await?;
        let session = agent.session("bench", "commands").await?;
        for round in 0..=ROUNDS {
            let (outcome, time) = timed(session.call("bash", json!({"command": "echo ok"}))).await;
            assert_eq!(outcome?.reply, "ok\n");
            match round {
                0 => report(first, &[time]),
                _ => further.push(time),
            }
            let (exit, time) = timed(sandbox.run(Command::new("echo ok"), &mut |_: &[u8]| ())).await;
            assert_eq!(exit?, Exit::Code(0));
            alone.push(time);
        }
        agent.shutdown(Duration::from_secs(10)).await?;
    }
    report("each further command", &further);
    report("the sandbox alone, with no undo", &alone);
    Ok(())
}

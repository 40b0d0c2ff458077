//! The `grep` tool, called through the gate, against `rg` on a generated tree of 10,000 files. Then what
//! the sandbox costs on that tree.
//!
//! Run it with `cargo bench -p keelwork-workspace`. The two take turns, so that a busy machine slows both alike.

mod clock;

use std::{error::Error, fs, path::Path, process::Command};

use clock::{median_ms, timed};
use keelwork_workspace::Workspace;
use serde_json::json;

const FILES: usize = 10_000;
const ROUNDS: usize = 31;
/// Each has under 100 matches, so that neither search can stop early.
const SEARCHES: [(&str, &str, bool); 3] =
    [("literal", "needle_marker", false), ("any case", "NEEDLE_Marker", true), ("regex", r"\w+_mark\w+\(\d+\)", false)];

/// Writes source-like files of 20 to 400 lines, three folders deep, and returns their total size.
fn generate(root: &Path) -> std::io::Result<usize> {
    let words: Vec<_> =
        "let value self return match index buffer result error config needle state = ( ) ;".split(' ').collect();
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), 0);
    fs::create_dir(root.join(".git"))?;
    fs::write(root.join(".gitignore"), "/target/\n*.log\nnode_modules/\n")?;
    for number in 0..FILES {
        let mut text = String::new();
        for _ in 0..random.usize(20..=400) {
            (0..random.usize(2..12)).for_each(|_| text.extend([words[random.usize(..words.len())], " "]));
            text.push('\n');
        }
        if number % 200 == 199 {
            text += &format!("needle_marker({number})\n");
        }
        let folder = root.join(format!("crate{}/module{}/part{}", number / 1000, number / 100 % 10, number / 10 % 10));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file{number}.rs")), &text)?;
        bytes += text.len();
    }
    Ok(bytes)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let tree = tempfile::tempdir()?;
    let bytes = generate(tree.path())?;
    let version = Command::new("rg").arg("--version").output().map_err(|cause| format!("install ripgrep: {cause}"))?;
    let version = String::from_utf8(version.stdout)?;
    println!("{FILES} files, {} MB; {}; medians of {ROUNDS}", bytes / 1_000_000, version.lines().next().unwrap_or(""));
    let agent = keelwork::without_model().plugin(Workspace::at(tree.path())).build().await?;
    let session = agent.session("bench", "grep").await?;
    for (name, pattern, any_case) in SEARCHES {
        let mut rg = Command::new("rg");
        rg.args(["--no-config", "-n", if any_case { "-i" } else { "-s" }, pattern, "."]).current_dir(tree.path());
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (outcome, our_time) =
                timed(session.call("grep", json!({"pattern": pattern, "ignore_case": any_case}))).await;
            let (output, their_time) = timed(async { rg.output() }).await;
            let printed = String::from_utf8(output?.stdout)?;
            let mut expected: Vec<_> = printed.lines().map(|line| line.trim_start_matches("./")).collect();
            expected.sort_unstable();
            assert!(expected.len() == FILES / 200 && outcome?.reply == expected.join("\n"), "the answers differ");
            ours.push(our_time);
            theirs.push(their_time);
        }
        for (which, clock) in ["wall", "CPU"].into_iter().enumerate() {
            let (ours, theirs) = (median_ms(&ours, which), median_ms(&theirs, which));
            println!("{name:<8} {clock:<4}  grep {ours:6.1} ms  rg {theirs:6.1} ms  ratio {:.2}", ours / theirs);
        }
    }
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let (outcome, time) = timed(session.call("bash", json!({"command": "echo ok"})).grant("shell.exec")).await;
        assert_eq!(outcome?.reply, "ok\n");
        times.push(time);
    }
    println!("an empty sandboxed command: wall {:.1} ms, CPU {:.1} ms", median_ms(&times, 0), median_ms(&times, 1));
    Ok(())
}

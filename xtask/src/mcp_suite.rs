//! Runs every client scenario of MCP's official conformance suite, and holds the manual's list of failures to the result.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use crate::{Result, none_of, npm, process};

const VERSIONS: [&str; 2] = ["0.1.16", "0.2.0-alpha.12"];
const MANUAL: &str = "docs/mcp.md";
const HEADING: &str = "## Conformance";

pub(crate) fn run() -> Result {
    let mut build = process::cargo("build --workspace --all-features --example suite-client");
    let client = process::executable(&mut build, "suite-client")?;
    let mut failed = BTreeSet::new();
    for version in VERSIONS {
        let pins = serde_json::json!({"private": true, "dependencies": {"@modelcontextprotocol/conformance": version}});
        let folder = npm::install(&pins.to_string())?;
        failed.extend(failures(version, &folder, &client)?);
    }
    let listed = listed_failures()?;
    let unlisted = failed.difference(&listed).map(|name| format!("`{name}` fails, and {MANUAL} does not list it"));
    let stale = listed.difference(&failed).map(|name| format!("`{name}` does not fail, and {MANUAL} lists it"));
    none_of(unlisted.chain(stale).collect())
}

fn failures(version: &str, folder: &Path, client: &str) -> Result<Vec<String>> {
    let listing = process::read(suite(folder).args(["list", "--client"]))?;
    let scenarios: Vec<&str> =
        listing.lines().filter_map(|line| line.strip_prefix("  - ")?.split(' ').next()).collect();
    let logs = process::root().join("target/mcp-suite").join(version);
    fs::create_dir_all(&logs)?;
    let mut failed = Vec::new();
    for scenario in &scenarios {
        let path = logs.join(scenario.replace('/', "-"));
        let log = fs::File::create(&path)?;
        let mut command = suite(folder);
        command.args(["client", "--command", client, "--scenario", scenario]).stdout(log.try_clone()?).stderr(log);
        // The suite also passes a scenario in which it could check nothing.
        if !command.status()?.success() || fs::read_to_string(path)?.contains("Passed: 0/0") {
            println!("{version}: {scenario} fails");
            failed.push((*scenario).to_owned());
        }
    }
    let score = format!("{} of {}", scenarios.len() - failed.len(), scenarios.len());
    println!("{version}: {score} pass; see {}", logs.display());
    if !fs::read_to_string(process::root().join(MANUAL))?.contains(&format!("{version}, {score}")) {
        return Err(format!("{MANUAL} does not say \"{version}, {score}\"").into());
    }
    Ok(failed)
}

/// The suite listens on every interface, so it runs in a network namespace that has only loopback.
fn suite(folder: &Path) -> Command {
    let mut command = process::command("bwrap");
    command.args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent", "node"]);
    command.arg("node_modules/@modelcontextprotocol/conformance/dist/index.js").current_dir(folder);
    command
}

/// The names in backticks in the first column of the table under [`HEADING`].
fn listed_failures() -> Result<BTreeSet<String>> {
    let manual = fs::read_to_string(process::root().join(MANUAL))?;
    let (_, section) = manual.split_once(HEADING).ok_or(format!("{MANUAL} has no heading `{HEADING}`"))?;
    let first_cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    Ok(first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect())
}

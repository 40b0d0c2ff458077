//! `cargo xtask test`: every test that this machine can run, and a list of those that it cannot.
//!
//! | Program | Its tests have in their path |
//! | --- | --- |
//! | `bubblewrap` | `sandboxed::`, `everything::over_http` |
//! | `chromium`, or the binary that `KEELWORK_CHROMIUM` names | `browser::` |
//! | `git` | `sandboxed::`, `confinement::git_`, `release::git::` |
//! | `node`, with npm | `agui::`, `browser::`, `everything::`, `openapi::typescript`, `use_chat::` |
//! | `openssl` | `private_keys::` |
//! | `pgbouncer` | `pgbouncer::` |
//! | `postgresql` 15 or later, with OpenSSL | `postgres::`, and all of `keelwork-postgres` |
//! | `python` 3.10 or later, with `ps` | `mcp_servers::`, `sandboxed::`, and all of `keelwork-mcp` |
//! | `smollm2`: the model SmolLM2-135M-Instruct, in the Hugging Face cache or within reach of `curl`. The tests download its 270 MB once | `smollm2::` |
//! | `tinyproxy` | `tinyproxy::` |

use std::{env, ffi::OsString, process::Stdio};

use xtask::{Cluster, Pooler};

use crate::{Result, npm, process};

/// Names the programs that the tests must do without, separated by commas.
const WITHOUT: &str = "KEELWORK_TEST_WITHOUT";

/// Gives tests the URL of a server that they may fill with schemas.
const POSTGRES_URL: &str = "KEELWORK_TEST_POSTGRES_URL";
const POSTGRES: &str = "postgresql";

/// Gives tests the folder whose `node_modules` holds the pinned packages.
const NPM_FOLDER: &str = "KEELWORK_TEST_NPM";
const NODE: &str = "node";

/// A program that some tests need.
struct Program {
    name: &'static str,
    /// Whether the program works here.
    works: fn() -> bool,
    /// What those tests have in their path.
    filters: &'static [&'static str],
    /// A package whose every test needs it.
    package: Option<&'static str>,
    install: &'static str,
}

const PROGRAMS: &[Program] = &[
    Program {
        name: "bubblewrap",
        // Being installed is not enough: some systems forbid the namespaces that it needs.
        works: || succeeds(&["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]),
        filters: &["sandboxed::", "everything::over_http"],
        package: None,
        install: "`apt-get install bubblewrap`, on Linux with user namespaces allowed",
    },
    Program {
        name: "chromium",
        works: || succeeds(&[&env::var("KEELWORK_CHROMIUM").unwrap_or("chromium".into()), "--version"]),
        filters: &["browser::"],
        package: None,
        install: "`apt-get install chromium`, or name its binary in KEELWORK_CHROMIUM",
    },
    Program {
        name: "git",
        works: || succeeds(&["git", "--version"]),
        filters: &["sandboxed::", "confinement::git_", "release::git::"],
        package: None,
        install: "`apt-get install git` or `brew install git`",
    },
    Program {
        name: NODE,
        works: || {
            succeeds(&["node", "--version"])
                && npm::install(npm::TEST_PINS).inspect_err(|error| eprintln!("{error}")).is_ok()
        },
        filters: &["agui::", "browser::", "everything::", "official_client", "openapi::typescript", "use_chat::"],
        package: None,
        install: "Node 20.19 or later with npm, which must reach its registry once",
    },
    Program {
        name: "openssl",
        works: || succeeds(&["openssl", "version"]),
        filters: &["private_keys::"],
        package: None,
        install: "`apt-get install openssl` or `brew install openssl`",
    },
    Program {
        name: "pgbouncer",
        works: Pooler::is_possible,
        filters: &["pgbouncer::"],
        package: None,
        install: "`apt-get install pgbouncer` or `brew install pgbouncer`",
    },
    Program {
        name: POSTGRES,
        // The tests of TLS make their certificates with OpenSSL.
        works: || Cluster::is_possible() && succeeds(&["openssl", "version"]),
        filters: &["postgres::"],
        package: Some("keelwork-postgres"),
        install: "release 15 or later: `apt-get install postgresql openssl` or `brew install postgresql`",
    },
    Program {
        name: "python",
        // The same tests look for leftover processes with `ps`.
        works: || {
            succeeds(&["python3", "-c", "import sys; assert sys.version_info >= (3, 10)"]) && succeeds(&["ps", "-A"])
        },
        filters: &["mcp_servers::", "sandboxed::"],
        package: Some("keelwork-mcp"),
        install: "3.10 or later, and `ps`: `apt-get install python3 procps`",
    },
    Program {
        name: "smollm2",
        works: model_is_at_hand,
        filters: &["smollm2::"],
        package: None,
        install: "a model of 270 MB, which the tests download once: be online, with `curl`, and unset HF_HUB_OFFLINE",
    },
    Program {
        name: "tinyproxy",
        works: || succeeds(&["tinyproxy", "-v"]),
        filters: &["tinyproxy::"],
        package: None,
        install: "`apt-get install tinyproxy-bin` or `brew install tinyproxy`",
    },
];

pub(crate) fn run(args: &[OsString]) -> Result {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    let missing = left_out(&env::var(WITHOUT).unwrap_or_default(), |program| (program.works)(), in_ci)?;
    let cluster = missing.iter().all(|program| program.name != POSTGRES).then(Cluster::new).transpose()?;

    // With no target named, cargo runs unit, integration and documentation tests, and builds the examples.
    let mut cargo = process::cargo("test --workspace --all-features --no-fail-fast");
    cargo.args(skipping(&missing)).args(args);
    match &cluster {
        Some(cluster) => cargo.env(POSTGRES_URL, cluster.url()),
        None => cargo.env_remove(POSTGRES_URL),
    };
    cargo.env(NPM_FOLDER, npm::folder(npm::TEST_PINS));
    if missing.is_empty() {
        cargo.env_remove(WITHOUT);
    } else {
        cargo.env(WITHOUT, missing.iter().map(|program| program.name).collect::<Vec<_>>().join(","));
    }
    let outcome = process::run(&mut cargo);
    if !missing.is_empty() {
        eprintln!("Some tests were left out:{}", describe(&missing));
    }
    outcome
}

/// Cargo's last arguments, and the test runner's first.
fn skipping(missing: &[&Program]) -> Vec<&'static str> {
    let packages = missing.iter().filter_map(|program| program.package).flat_map(|package| ["--exclude", package]);
    let filters = missing.iter().flat_map(|program| program.filters).flat_map(|filter| ["--skip", filter]);
    packages.chain(["--"]).chain(filters).collect()
}

/// Whether the model of the tests of `keelwork-local` is in the Hugging Face cache, or can be downloaded.
fn model_is_at_hand() -> bool {
    const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let caches = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ];
    let cache = caches.into_iter().find_map(|(name, rest)| Some(format!("{}/{rest}", variable(name)?)));
    let reference = format!("{}/models--{}/refs/main", cache.unwrap_or_default(), MODEL.replace('/', "--"));
    let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let config = format!("{}/{MODEL}/resolve/main/config.json", hub.trim_end_matches('/'));
    let may_download = variable("HF_HUB_OFFLINE").is_none_or(|value| value == "0");
    std::path::Path::new(&reference).exists() || may_download && succeeds(&["curl", "-fsILm", "60", &config])
}

fn succeeds(words: &[&str]) -> bool {
    let mut probe = process::command(words[0]);
    probe.args(&words[1..]).stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}

/// The programs whose tests are skipped: those that do not work, and those named in `unwanted`.
fn left_out(unwanted: &str, works: impl Fn(&Program) -> bool, in_ci: bool) -> Result<Vec<&'static Program>> {
    let is_unwanted = |program: &Program| unwanted.split(',').any(|name| name.trim() == program.name);
    let missing: Vec<_> = PROGRAMS.iter().filter(|program| is_unwanted(program) || !works(program)).collect();
    if in_ci && !missing.is_empty() {
        return Err(format!("under CI=true no test may be left out, but these would be:{}", describe(&missing)).into());
    }
    Ok(missing)
}

fn describe(missing: &[&Program]) -> String {
    let line = |Program { name, filters, package, install, .. }: &Program| {
        let by_path = (!filters.is_empty()).then(|| format!("those with `{}` in their path", filters.join("` or `")));
        let tests: Vec<_> = package.map(|package| format!("those of `{package}`")).into_iter().chain(by_path).collect();
        format!("\n  - {}, which need {name} ({install})", tests.join(" and "))
    };
    missing.iter().copied().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filters(unwanted: &str, absent: &str, in_ci: bool) -> Result<Vec<&'static str>> {
        let missing = left_out(unwanted, |program| program.name != absent, in_ci)?;
        Ok(skipping(&missing))
    }

    #[test]
    fn only_the_tests_of_a_missing_or_unwanted_program_are_left_out() {
        assert_eq!(
            filters("", "bubblewrap", false).unwrap(),
            ["--", "--skip", "sandboxed::", "--skip", "everything::over_http"]
        );
        assert_eq!(
            filters("", POSTGRES, false).unwrap(),
            ["--exclude", "keelwork-postgres", "--", "--skip", "postgres::"]
        );
        assert_eq!(
            filters("", "python", false).unwrap(),
            ["--exclude", "keelwork-mcp", "--", "--skip", "mcp_servers::", "--skip", "sandboxed::"]
        );
        assert_eq!(
            filters("", "git", false).unwrap(),
            ["--", "--skip", "sandboxed::", "--skip", "confinement::git_", "--skip", "release::git::"]
        );
        assert_eq!(filters("", "pgbouncer", false).unwrap(), ["--", "--skip", "pgbouncer::"]);
        assert_eq!(filters("other, tinyproxy", "", false).unwrap(), ["--", "--skip", "tinyproxy::"]);
        assert_eq!(filters("", "", true).unwrap(), ["--"]);
    }

    #[test]
    fn ci_refuses_to_leave_anything_out() {
        assert!(filters("", "tinyproxy", true).unwrap_err().to_string().contains("apt-get install tinyproxy-bin"));
        assert!(filters("bubblewrap", "", true).is_err());
    }

    #[test]
    fn program_that_is_absent_or_fails_does_not_work() {
        assert!(succeeds(&[env!("CARGO"), "--version"]));
        assert!(!succeeds(&[env!("CARGO"), "--no-such-flag"]));
        assert!(!succeeds(&["no-such-program-anywhere"]));
    }
}

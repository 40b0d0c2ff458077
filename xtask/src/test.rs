//! `cargo xtask test`: every test that this machine can run, and a list of those that it cannot.

use std::{env, ffi::OsString, process::Stdio};

use crate::{Result, process};

/// Names the programs that the tests must do without, separated by commas.
const WITHOUT: &str = "KEELWORK_TEST_WITHOUT";

/// A program that some tests need.
struct Program {
    name: &'static str,
    /// A command that succeeds if the program works here.
    probe: &'static [&'static str],
    /// What those tests have in their path.
    filter: &'static str,
    install: &'static str,
}

const PROGRAMS: &[Program] = &[
    Program {
        name: "bubblewrap",
        // Being installed is not enough: some systems forbid the namespaces that it needs.
        probe: &["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"],
        filter: "sandboxed::",
        install: "`apt-get install bubblewrap`, on Linux with user namespaces allowed",
    },
    Program {
        name: "tinyproxy",
        probe: &["tinyproxy", "-v"],
        filter: "tinyproxy::",
        install: "`apt-get install tinyproxy-bin` or `brew install tinyproxy`",
    },
];

pub(crate) fn run(args: &[OsString]) -> Result {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    let missing = left_out(&env::var(WITHOUT).unwrap_or_default(), works, in_ci)?;

    // With no target named, cargo runs unit, integration and documentation tests, and builds the examples.
    let mut cargo = process::cargo("test --workspace --all-features --no-fail-fast --");
    cargo.args(missing.iter().flat_map(|program| ["--skip", program.filter])).args(args);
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

fn works(program: &Program) -> bool {
    let mut probe = process::command(program.probe[0]);
    probe.args(&program.probe[1..]).stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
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
    let line = |Program { name, filter, install, .. }: &Program| {
        format!("\n  - those with `{filter}` in their path, which need {name} ({install})")
    };
    missing.iter().copied().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filters(unwanted: &str, absent: &str, in_ci: bool) -> Result<Vec<&'static str>> {
        let missing = left_out(unwanted, |program| program.name != absent, in_ci)?;
        Ok(missing.iter().map(|program| program.filter).collect())
    }

    #[test]
    fn only_the_tests_of_a_missing_or_unwanted_program_are_left_out() {
        assert_eq!(filters("", "bubblewrap", false).unwrap(), ["sandboxed::"]);
        assert_eq!(filters("other, tinyproxy", "", false).unwrap(), ["tinyproxy::"]);
        assert!(filters("", "", true).unwrap().is_empty());
    }

    #[test]
    fn ci_refuses_to_leave_anything_out() {
        assert!(filters("", "tinyproxy", true).unwrap_err().to_string().contains("apt-get install tinyproxy-bin"));
        assert!(filters("bubblewrap", "", true).is_err());
    }

    #[test]
    fn program_that_is_absent_or_fails_does_not_work() {
        let probed = |probe| works(&Program { probe, ..PROGRAMS[0] });
        assert!(probed(&[env!("CARGO"), "--version"]));
        assert!(!probed(&[env!("CARGO"), "--no-such-flag"]));
        assert!(!probed(&["no-such-program-anywhere"]));
    }
}

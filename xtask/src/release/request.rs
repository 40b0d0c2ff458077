//! What the command line asks for.

use std::ffi::OsString;

use super::version::Bump;
use crate::Result;

/// A check. They run in this order, the cheapest first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Clean,
    Versions,
    Graph,
    Package,
    Resolve,
    Generated,
    Compatibility,
    Consumer,
    InstallPackage,
    InstallGit,
    Features,
}

pub(super) const STEPS: [(Step, &str, &str); 11] = [
    (Step::Clean, "clean", "Everything is committed, and the lock file is current."),
    (Step::Versions, "versions", "Crates, plugins and the changelog have one version, and no other commit has it."),
    (Step::Graph, "graph", "The crates keep to their layers, and can be published in some order."),
    (Step::Package, "package", "Each crate is packaged, with its licences and within the size limit."),
    (
        Step::Resolve,
        "resolve",
        "Outside the repository, the examples and the command find all they need in the packages.",
    ),
    (Step::Generated, "generated", "The reference pages match the code."),
    (
        Step::Compatibility,
        "compatibility",
        "The last release's fixtures are unchanged, and each break has an upgrade step.",
    ),
    (Step::Consumer, "consumer", "Today's examples and the last release's programs pass their tests on the packages."),
    (Step::InstallPackage, "install-package", "The command installs from the packages, and runs."),
    (Step::InstallGit, "install-git", "The command installs from this repository's URL, and runs."),
    (Step::Features, "features", "Each package compiles with no feature, and with each on its own."),
];

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    DryRun,
    Only(Vec<Step>),
    Publish,
    Bump(Bump),
    Help,
}

pub(super) fn usage() -> String {
    let steps: String = STEPS.iter().map(|(_, name, meaning)| format!("\n  {name:<17}{meaning}")).collect();
    format!(
        "\
Usage: cargo xtask release [--publish | --bump LEVEL | --only STEP,...]

With no flag it is a dry run: it makes every check, and changes no file in the repository.

  --publish        After the checks, publish every crate and tag the commit. Run it again to finish a partial one.
  --bump LEVEL     Rewrite the shared version, for you to commit. LEVEL is patch, minor, major or X.Y.Z.
  --only STEP,...  Make only these checks.

Steps:{steps}"
    )
}

impl Request {
    pub(super) fn parse(args: &[OsString]) -> Result<Self> {
        let args: Vec<_> = args.iter().map(|arg| arg.to_string_lossy()).collect();
        let words: Vec<_> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
        Ok(match words[..] {
            [] => Self::DryRun,
            ["--publish"] => Self::Publish,
            ["--bump", level] => Self::Bump(level.parse()?),
            ["--only", names] => Self::Only(names.split(',').map(step).collect::<Result<_>>()?),
            ["--help" | "-h"] => Self::Help,
            _ => return Err(format!("give at most one of --publish, --bump and --only\n\n{}", usage()).into()),
        })
    }
}

fn step(name: &str) -> Result<Step> {
    let found = STEPS.iter().find(|(_, known, _)| *known == name);
    Ok(found.ok_or_else(|| format!("there is no step `{name}`; `cargo xtask release --help` lists them"))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Request> {
        Request::parse(&line.split_whitespace().map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn only_the_flag_publishes() {
        assert_eq!(parse("").unwrap(), Request::DryRun);
        assert_eq!(parse("--publish").unwrap(), Request::Publish);
        assert_eq!(parse("--bump=minor").unwrap(), Request::Bump(Bump::Minor));
        assert_eq!(parse("--only graph,clean").unwrap(), Request::Only(vec![Step::Graph, Step::Clean]));
    }

    #[test]
    fn publishing_can_neither_skip_checks_nor_take_an_uncommitted_version() {
        for line in ["--publish --only clean", "--only clean --publish", "--bump patch --publish", "--publish=no"] {
            assert!(parse(line).is_err(), "{line}");
        }
        assert!(parse("--only nothing").unwrap_err().to_string().contains("no step `nothing`"));
    }
}

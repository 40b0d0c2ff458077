//! `cargo xtask release`: checks that this commit can be released and, if asked, publishes it.
//!
//! To keep it short, packages get no verification build of their own, the installs are debug builds, and all but
//! `generated` build in `target/release-check`, which is kept.

mod compatibility;
mod features;
mod git;
mod install;
mod last;
mod outside;
mod package;
mod publish;
mod released;
mod request;
mod version;

use std::path::{Path, PathBuf};
use std::{cell::OnceCell, ffi::OsString, fs, process::Command, time::Instant};

use semver::Version;

use self::last::LastRelease;
use self::outside::Outside;
use self::request::{Request, STEPS, Step};
use self::version::Bump;
use crate::process::{self, cargo, root};
use crate::workspace::{self, Package, Workspace};
use crate::{Result, check, generate};

const CLI: &str = "keelwork-cli";
/// It is no example of use: it reads the manual from the repository.
const MANUAL: &str = "example-manual";

pub(crate) fn run(args: &[OsString]) -> Result {
    match Request::parse(args)? {
        Request::Help => println!("{}", request::usage()),
        Request::Bump(bump) => Release::new()?.bump(&bump)?,
        Request::Only(steps) => {
            Release::new()?.check(|step| steps.contains(&step))?;
            eprintln!("These steps passed. The others were not run.");
        }
        Request::DryRun => {
            let release = Release::new()?;
            release.check_all()?;
            eprintln!("The dry run of {} passed. Nothing was published; `--publish` does that.", release.version);
        }
        Request::Publish => Release::new()?.publish()?,
    }
    Ok(())
}

/// Cargo, building into `target` with one lean profile, so that every step shares what it can with the others.
fn cargo_into(target: &Path, words: &str) -> Command {
    let mut cargo = cargo(words);
    cargo.env("CARGO_TARGET_DIR", target).env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    cargo
}

struct Release {
    workspace: Workspace,
    version: Version,
    last: LastRelease,
    /// Where everything is built. It is kept from run to run.
    target: PathBuf,
    archives: OnceCell<Vec<PathBuf>>,
    outside: OnceCell<Outside>,
}

impl Release {
    fn new() -> Result<Self> {
        let workspace = Workspace::read()?;
        let version = workspace.package("keelwork")?.version.parse()?;
        let target = workspace.target_directory.join("release-check");
        let last = LastRelease::read(&version)?;
        Ok(Self { workspace, version, last, target, archives: OnceCell::new(), outside: OnceCell::new() })
    }

    /// Stops at the first step that fails, since the later ones are slow.
    fn check(&self, is_wanted: impl Fn(Step) -> bool) -> Result {
        let mut times = String::new();
        for (step, name, meaning) in STEPS.into_iter().filter(|(step, ..)| is_wanted(*step)) {
            eprintln!("== {name}: {meaning}");
            let started = Instant::now();
            self.step(step)
                .map_err(|error| format!("{error}\nThe step `{name}` failed; `--only {name}` runs it alone"))?;
            let seconds = started.elapsed().as_secs_f64();
            eprintln!("== {name} passed in {seconds:.1} s");
            times += &format!("{name:<17}{seconds:>8.1} s\n");
        }
        eprint!("\n{times}");
        Ok(())
    }

    /// Makes every check, and notes which commit passed.
    fn check_all(&self) -> Result {
        let commit = git::head()?;
        if self.passed().exists() {
            fs::remove_file(self.passed())?;
        }
        self.check(|_| true)?;
        git::ensure_clean()?;
        if git::head()? != commit {
            return Err("another commit was checked out during the checks; run them again".into());
        }
        Ok(fs::write(self.passed(), commit)?)
    }

    fn passed(&self) -> PathBuf {
        self.target.join("passed")
    }

    fn step(&self, step: Step) -> Result {
        match step {
            Step::Clean => git::ensure_clean().and_then(|()| process::run(&mut cargo("update --workspace --locked"))),
            Step::Versions => self.check_versions(),
            Step::Graph => check::graph(&self.workspace),
            Step::Package => self.archives().map(drop),
            Step::Resolve => self.outside().map(drop),
            Step::Generated => generate::check_docs(),
            Step::Compatibility => compatibility::check(&self.last),
            Step::Consumer => self.outside()?.test_examples(),
            Step::InstallPackage => self.outside()?.install(self.workspace.package(CLI)?),
            Step::InstallGit => install::from_git(self.workspace.package(CLI)?, &self.target),
            Step::Features => features::check(&self.crates()?, self.outside()?),
        }
    }

    fn crates(&self) -> Result<Vec<&Package>> {
        workspace::publishing_order(&self.workspace.packages)
    }

    fn archives(&self) -> Result<&Vec<PathBuf>> {
        once(&self.archives, || package::make(&self.crates()?, &self.target))
    }

    fn outside(&self) -> Result<&Outside> {
        once(&self.outside, || {
            Outside::new(&self.crates()?, self.archives()?, &self.examples(), &self.last, &self.target)
        })
    }

    fn examples(&self) -> Vec<&Package> {
        self.workspace.packages.iter().filter(|it| it.name.starts_with("example-") && it.name != MANUAL).collect()
    }

    fn check_versions(&self) -> Result {
        let Self { workspace, version, .. } = self;
        let mut faults = version::crate_faults(&workspace.packages, version);
        faults.extend(version::changelog_fault(&fs::read_to_string(root().join("CHANGELOG.md"))?, version));
        // The runtime's one plugin wraps the host's own services, which have no version.
        for package in workspace.packages.iter().filter(|it| it.is_published() && it.name != "keelwork-runtime") {
            let files = process::read(git::git("ls-files -z --").arg(package.folder().join("src")))?;
            for file in files.split('\0').filter(|file| file.ends_with(".rs")) {
                if version::sets_a_plugins_version(&fs::read_to_string(root().join(file))?) {
                    faults.push(format!("{file} gives a plugin a version of its own; use `manifest!`"));
                }
            }
        }
        let head = git::head()?;
        if let Some(commit) = self.released_from()?.filter(|commit| *commit != head) {
            faults.push(format!("{version} was released from {commit}; raise it with --bump"));
        }
        crate::none_of(faults)
    }

    /// The commit from which the present version was released, if it has been.
    fn released_from(&self) -> Result<Option<String>> {
        if self.version == self.last.version {
            return git::read(&format!("rev-parse {}", self.last.commit)).map(Some);
        }
        git::tagged(&version::tag(&self.version))
    }

    /// Starts from a clean tree and commits nothing, so `git diff` shows all that it did.
    fn bump(&self, bump: &Bump) -> Result {
        git::ensure_clean()?;
        let (current, next) = (&self.version, bump.apply(&self.version)?);
        let is_released = self.released_from()?.is_some();
        let rewrite = |file: &Path, change: &dyn Fn(&str) -> String| {
            fs::write(root().join(file), change(&fs::read_to_string(root().join(file))?))
        };
        let members = self.workspace.packages.iter().map(|package| &*package.manifest_path);
        for file in members.chain([Path::new("Cargo.toml")]) {
            rewrite(file, &|manifest| version::bump_manifest(manifest, current, &next))?;
        }
        rewrite(Path::new("CHANGELOG.md"), &|changelog| {
            version::bump_changelog(changelog, current, is_released, &next)
        })?;
        process::run(&mut cargo("update --workspace --quiet"))?;
        crate::none_of(version::crate_faults(&Workspace::read()?.packages, &next))?;
        eprintln!("{current} is now {next}. Finish its notes in CHANGELOG.md, commit, and run `cargo xtask release`.");
        Ok(())
    }

    fn publish(&self) -> Result {
        crate::none_of(publish::page_faults(&self.crates()?, &fs::read_to_string(root().join("README.md"))?))?;
        let (commit, tag) = (git::head()?, version::tag(&self.version));
        // A registry's limit on new crates can take many runs to get through.
        if fs::read_to_string(self.passed()).is_ok_and(|passed| passed == commit) {
            eprintln!("This commit has passed every check, so only those of the repository are made again.");
            self.check(|step| matches!(step, Step::Clean | Step::Versions))?;
        } else {
            self.check_all()?;
        }
        publish::upload_missing(&publish::CratesIo { target: &self.target }, &self.crates()?, &commit)?;
        if git::tagged(&tag)?.is_none() {
            process::run(git::git("tag --annotate --message").args([
                &format!("Keelwork {}", self.version),
                &tag,
                &commit,
            ]))?;
        }
        eprintln!("{} is published and tagged. Push the tag: `git push origin {tag}`.", self.version);
        Ok(())
    }
}

/// The value in `cell`, which `make` is asked for if there is none.
fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

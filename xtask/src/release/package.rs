//! Making the crates' archives, and checking what they hold.

use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use crate::Result;
use crate::process::{self, cargo};
use crate::workspace::Package;

/// Far below the registry's 10 MB, so that a file which was not meant to be there is noticed.
const MAX_BYTES: u64 = 1 << 20;

/// Packages `crates`, and gives their archives in the same order. Later steps compile them.
pub(super) fn make(crates: &[&Package], target: &Path) -> Result<Vec<PathBuf>> {
    let mut command = cargo("package --locked --no-verify --quiet");
    command.arg("--target-dir").arg(target).args(crates.iter().flat_map(|it| ["--package", &it.name]));
    process::run(&mut command)?;

    let (mut archives, mut found) = (Vec::new(), Vec::new());
    for package in crates {
        let archive = target.join("package").join(format!("{}.crate", package.stem()));
        let (bytes, listing) = (fs::metadata(&archive)?.len(), process::read(&mut tar("-tzf", &archive))?);
        eprintln!("{:<32}{:>4} files{:>6} KiB", package.stem(), listing.lines().count(), bytes.div_ceil(1024));
        found.extend(faults(&package.stem(), &listing, bytes));
        archives.push(archive);
    }
    crate::none_of(found).map(|()| archives)
}

/// Unpacks `archive` into `folder`, with the present as each file's time. An archive's own times never change, so cargo
/// would take an earlier build of the same version for current.
pub(super) fn unpack(archive: &Path, folder: &Path) -> Result {
    process::run(tar("-xzmf", archive).current_dir(folder))
}

fn tar(flags: &str, archive: &Path) -> Command {
    let mut tar = process::command("tar");
    tar.arg(flags).arg(archive);
    tar
}

fn faults(stem: &str, listing: &str, bytes: u64) -> Vec<String> {
    let holds = |file: &&str| listing.lines().any(|line| line == format!("{stem}/{file}"));
    let lacking = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"].into_iter().filter(|file| !holds(file));
    let mut faults: Vec<_> =
        lacking.map(|file| format!("{stem} has no {file}; link the root's into its folder")).collect();
    if bytes > MAX_BYTES {
        faults.push(format!("{stem} has {bytes} bytes and the limit is {MAX_BYTES}; `exclude` what it does not need"));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn archive_needs_its_own_licences_and_a_modest_size() {
        let whole = "a-1/README.md\na-1/LICENSE-APACHE\na-1/LICENSE-MIT\n";
        assert!(faults("a-1", whole, MAX_BYTES).is_empty());
        assert!(faults("a-1", whole, MAX_BYTES + 1)[0].contains("the limit is"));
        let misplaced = whole.replace("LICENSE-MIT", "tests/LICENSE-MIT");
        assert_eq!(faults("a-1", &misplaced, 1), ["a-1 has no LICENSE-MIT; link the root's into its folder"]);
    }
}

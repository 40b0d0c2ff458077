//! The npm packages that tests run against, installed once outside the tree.
//!
//! `cargo xtask test` installs the npm packages pinned in `.ci/test-packages/package.json`, once and with no install
//! scripts, under `~/.cache/keelwork`, and names that folder in `KEELWORK_TEST_NPM`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{env, fs, path::PathBuf};

use crate::{Result, process};

pub(crate) const TEST_PINS: &str = include_str!("../../.ci/test-packages/package.json");

/// Where the packages of `pins`, a `package.json`, go. Other pins get another folder.
pub(crate) fn folder(pins: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|cache| !cache.is_empty()).map(PathBuf::from);
    let cache =
        cache.or_else(|| Some(env::home_dir()?.join(".cache"))).unwrap_or_else(|| process::root().join("target"));
    let mut hasher = DefaultHasher::new();
    pins.hash(&mut hasher);
    cache.join(format!("keelwork/test-packages-{:016x}", hasher.finish()))
}

pub(crate) fn install(pins: &str) -> Result<PathBuf> {
    let folder = folder(pins);
    fs::create_dir_all(&folder)?;
    // Two checkouts may be tested at once.
    let lock = fs::File::create(folder.join("lock"))?;
    lock.lock()?;
    if !folder.join("complete").exists() {
        fs::write(folder.join("package.json"), pins)?;
        let mut npm = process::command("npm");
        process::run(npm.current_dir(&folder).args(["install", "--ignore-scripts", "--no-audit", "--no-fund"]))?;
        fs::write(folder.join("complete"), "")?;
    }
    Ok(folder)
}

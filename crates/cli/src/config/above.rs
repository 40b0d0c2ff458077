//! What the configurations above a workspace hide and protect. Commands can read the rest of the repository, so
//! starting in one of its folders must not uncover anything.

use std::path::{Path, PathBuf};

use keelwork::workspace::CONFIG_FILE;
use serde_json::{Value, json};

use super::Config;
use crate::failure::Failure;

impl Config {
    /// Adds the `hide` and `protect` of each configuration above `root` in its repository. They only restrict, so they
    /// need no trust.
    pub(crate) fn guard_as_above(&mut self, root: &Path, home: &Path) -> Result<(), Failure> {
        let is_in_repository = |folder: &&Path| folder.ancestors().any(|above| above.join(".git").exists());
        let folders = root.ancestors().skip(1).filter(|folder| folder.join(CONFIG_FILE).is_file());
        for folder in folders.filter(is_in_repository) {
            let mut above = Self::read(folder.join(CONFIG_FILE), home)?;
            above.restrictions()?;
            let list = |name: &str| -> Vec<PathBuf> {
                let entries = above.tables.get("workspace").and_then(|table| table.get(name)?.as_array());
                let entries = entries.into_iter().flatten().filter_map(Value::as_str);
                // Starting in a guarded folder is a choice to work there.
                entries.flat_map(|entry| absolute(entry, folder)).filter(|path| !root.starts_with(path)).collect()
            };
            let lists = json!({"hide": texts(&list("hide")), "protect": texts(&list("protect"))});
            above.tables = [("workspace".to_owned(), lists)].into_iter().collect();
            self.impose(above.restrictions()?);
        }
        Ok(())
    }
}

/// The patterns that match from any workspace what `entry` matches from `folder`.
fn absolute(entry: &str, folder: &Path) -> Vec<PathBuf> {
    let path = Path::new(entry);
    match entry.strip_prefix('/') {
        // A leading slash may also mean the top of the disk.
        Some(rest) if path.iter().take(2).collect::<PathBuf>().exists() => vec![folder.join(rest), path.into()],
        Some(rest) => vec![folder.join(rest)],
        None if path.starts_with("~") => vec![path.into()],
        None if entry.trim_end_matches('/').contains('/') => vec![folder.join(path).components().collect()],
        None => vec![folder.join("**").join(path)],
    }
}

fn texts(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

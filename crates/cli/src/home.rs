//! The folder that holds all state.

use std::fs;
use std::path::{Path, PathBuf};

use keelwork::workspace::CONFIG_FILE;
use keelwork_support::private_file;

use crate::failure::Failure;

/// The absolute path of the home, which need not exist.
pub(crate) fn locate(flag: Option<&Path>) -> Result<PathBuf, Failure> {
    let variable = std::env::var_os("KEELWORK_HOME").filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = absolute(flag.or(variable.as_deref()).unwrap_or(Path::new("~/.keelwork")))?;
    if home.exists() && !home.is_dir() {
        let message = format!("the home {} is not a folder; name a folder with --home", home.display());
        return Err(Failure::usage("input.invalid_path", message));
    }
    Ok(home)
}

/// Creates the home with mode 0700. One that was made by hand for a configuration file is given that mode, but a folder
/// with other content is the user's own affair: what we put there is private file by file.
pub(crate) fn create(home: &Path) -> Result<(), Failure> {
    private_file::folder_builder().recursive(true).create(home).map_err(|cause| {
        let message = format!("cannot create the home {}: {cause}; name another with --home", home.display());
        Failure::usage("input.invalid_path", message)
    })?;
    let unused =
        fs::read_dir(home).is_ok_and(|entries| entries.flatten().all(|entry| entry.file_name() == CONFIG_FILE));
    if unused {
        // A mounted volume may belong to someone else.
        let _ = private_file::restrict_folder(home);
    }
    Ok(())
}

/// Where the MCP servers of the home's configuration start: beside the home, and not in it.
pub(crate) fn servers_folder(home: &Path) -> PathBuf {
    let mut name = real(home).into_os_string();
    name.push("-mcp");
    name.into()
}

/// Creates that folder. If it cannot be, a server that needs it fails to start, and names it.
pub(crate) fn create_servers_folder(home: &Path) {
    let _ = private_file::folder_builder().create(servers_folder(home));
}

/// Whether `path` is `folder` or lies in it, whatever links lead to either.
pub(crate) fn holds(folder: &Path, path: &Path) -> bool {
    real(path).starts_with(real(folder))
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.components().collect())
}

/// `path` from the current folder, with a leading `~` replaced. Paths go into JSON, so they must be UTF-8.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    let refuse = |cause: &str| Failure::usage("input.invalid_path", format!("the path {} {cause}", path.display()));
    let expanded = match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().ok_or_else(|| refuse("needs HOME; set it, or give the full path"))?.join(rest),
        Err(_) => path.to_owned(),
    };
    let absolute = std::path::absolute(expanded).map_err(|cause| refuse(&format!("cannot be resolved: {cause}")))?;
    if absolute.to_str().is_none() { Err(refuse("is not UTF-8 in full; rename it")) } else { Ok(absolute) }
}

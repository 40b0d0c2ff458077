//! Which of a workspace's own files the command uses.

use std::path::Path;

use keelwork::workspace::CONFIG_FILE;
use keelwork::workspace::skills::{Folder, Trust};

use crate::config::Config;
use crate::failure::Failure;

/// The workspace as it is now. A file that its configuration names can start programs, so it is part of that.
pub(crate) fn read(root: &Path) -> Folder {
    let mut folder = Folder::workspace(root);
    let file = root.join(CONFIG_FILE);
    let config = folder.config().and_then(|text| Config::default().overlaid(file.clone(), text.to_owned()).ok());
    config
        .iter()
        .flat_map(Config::sources)
        .filter(|source| *source != file)
        .for_each(|it| folder.include_in_config(it));
    folder
}

/// What `keelwork trust` has accepted of the workspace, and has not changed since.
pub(crate) fn accepted(root: &Path, home: &Path) -> Result<Option<Folder>, Failure> {
    Ok(Some(Trust::in_home(home).filter(read(root))?))
}

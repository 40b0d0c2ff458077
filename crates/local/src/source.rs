//! What a model's name points to.

use std::path::{Path, PathBuf};

use keelwork_core::{Error, Result};

use crate::folder::is_plain_name;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Source<'a> {
    /// The id of a repository on the hub.
    Hub(&'a str),
    Folder(PathBuf),
}

impl<'a> Source<'a> {
    /// The name alone decides. Otherwise a folder in an untrusted checkout could stand in for a model of the hub.
    pub(crate) fn of(name: &'a str) -> Result<Self> {
        let rest = name.strip_prefix("local:").unwrap_or_default();
        let in_home = rest.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        if let Some(folder) = in_home {
            Ok(Self::Folder(folder))
        } else if rest.starts_with('.') || Path::new(rest).is_absolute() {
            Ok(Self::Folder(rest.into()))
        } else if rest.splitn(2, '/').all(is_plain_name) && !rest.contains("--") {
            Ok(Self::Hub(rest))
        } else {
            let remedy = "write `local:OWNER/NAME` for a model on Hugging Face, or `local:./FOLDER`";
            Err(Error::new("config.invalid", format!("{name:?} is not a valid local model name; {remedy}")))
        }
    }
}

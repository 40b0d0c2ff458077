//! What undo tells its caller, the journal and the model.

use std::fmt;

use keelwork_core::{Error, TurnNumber};
use serde::{Deserialize, Serialize};

use crate::{fs::WorkspacePath, snapshot::gap::Gap};

/// The most paths of each kind that the model is told of by name.
const NAMED: usize = 30;

/// What [`undo`](super::undo) did. It is stored as the event `workspace.undone`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UndoReport {
    /// The turn that was undone, if the session has had one.
    #[serde(rename = "of_turn")]
    pub turn: Option<TurnNumber>,
    /// The files that the turn changed, by path. Empty if there was nothing to undo.
    pub files: Vec<UndoneFile>,
    /// What the turn's commands changed that cannot be taken back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncovered: Vec<Uncovered>,
    /// The latest turn before this one that has changes left to undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_turn: Option<TurnNumber>,
}

/// What became of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UndoneFile {
    /// The file.
    pub path: WorkspacePath,
    /// What was done with it.
    pub outcome: Undone,
    /// Why it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// What undo did with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undone {
    /// It has its content from before the turn again.
    Restored,
    /// The turn had created it, and it is gone.
    Removed,
    /// There was nothing to do: it is as it was before the turn, or an earlier undo dealt with it.
    Unchanged,
    /// It was left as it is. The error is `undo.changed` if something else has changed it since.
    Refused,
}

/// A change by a command that undo cannot take back. It prints as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Uncovered {
    /// The file or folder, as it prints. `None` if it is not known which.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Why.
    pub reason: Gap,
}

impl fmt::Display for Uncovered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            Gap::Ignored => "a command changed or removed it, and ignored files are not copied",
            Gap::TooLarge => "a command changed it, and files over 16 MiB are not copied",
            Gap::Secret => "a command changed it, and files that hold a known secret are not copied",
            Gap::NoRoom => "a command changed it, and the copy of the workspace had no room for it",
            Gap::Unreadable => "a command changed it, and no copy of it could be read",
            Gap::Name => "a command changed it, and its name is not UTF-8",
            Gap::MovedIn => "a command moved it here from a place that undo does not cover, so it was left in place",
            Gap::SetAside => {
                "undo saved the files that the commands wrote in this new folder. They may be all that is left of a removed file; check the folder, then delete it"
            }
            Gap::Kept => "this folder has the old content of the files that could not be put back",
            Gap::TooMany => "a command changed more files than are recorded",
            Gap::NotRecorded => "a command's changes were not recorded, so check what it created or changed",
        };
        match &self.path {
            Some(path) => write!(f, "`{path}`: {reason}"),
            None => f.write_str(reason),
        }
    }
}

impl UndoReport {
    pub(super) const KIND: &str = "workspace.undone";

    /// Whether no file was refused, and nothing is known to be uncovered.
    pub fn is_complete(&self) -> bool {
        self.uncovered.is_empty() && self.files.iter().all(|file| file.outcome != Undone::Refused)
    }

    /// What the model reads before its next step.
    pub(super) fn note(&self, turn: TurnNumber) -> String {
        let with =
            |outcome| self.files.iter().filter(move |file| file.outcome == outcome).map(|it| it.path.to_string());
        let left = with(Undone::Refused).chain(self.uncovered.iter().filter_map(|it| it.path.clone()));
        let lists: [(_, Vec<_>); 3] = [
            ("Restored to what they held before it", with(Undone::Restored).collect()),
            ("Removed", with(Undone::Removed).collect()),
            ("Left as they are", left.collect()),
        ];
        let mut note = format!("The user undid the changes that turn {turn} of this conversation made to files.");
        for (heading, paths) in lists.into_iter().filter(|(_, paths)| !paths.is_empty()) {
            let more = if paths.len() > NAMED { format!(" and {} more", paths.len() - NAMED) } else { String::new() };
            note += &format!(" {heading}: `{}`{more}.", paths[..paths.len().min(NAMED)].join("`, `"));
        }
        note
    }
}

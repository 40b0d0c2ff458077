//! The reasons for which a file has no copy that undo could restore.

use serde::{Deserialize, Serialize};

/// Why a change cannot be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Gap {
    /// An ignored file or folder was changed or removed.
    Ignored,
    /// The file is or was over 16 MiB, in a turn of an earlier version, which did not copy those.
    TooLarge,
    /// The file holds a secret that the agent knows, of which no copy is made.
    Secret,
    /// The copy of the workspace had reached `max_undo_mib`, or its disk was too full.
    NoRoom,
    /// The file, or the copy of it, could not be read.
    Unreadable,
    /// Its name is not UTF-8.
    Name,
    /// It was moved here from a place that undo does not cover, so removing it could lose it.
    MovedIn,
    /// A command removed something that is not copied, so what the turn's commands wrote may be all that is left of it.
    /// Before undo took that back, it copied it to this new folder.
    SetAside,
    /// This folder in the Keelwork home has the old content of files that undo could not put back.
    Kept,
    /// The command changed more than is recorded.
    TooMany,
    /// A command ran whose changes were not recorded: its process was killed, or no copy could be made.
    NotRecorded,
}

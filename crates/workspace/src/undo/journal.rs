//! What a session's journal says each turn changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use keelwork_core::event::{Custom, EventBody};
use keelwork_core::{CallId, Result, Seq, SessionKey, TurnNumber, log::Read, sessions::Sessions};

use super::change::{FileChange, WriteRecord};
use super::command::CommandRecord;
use super::report::{Uncovered, UndoReport, Undone};
use crate::{fs::WorkspacePath, snapshot::store::Checkpoint};

/// The changes of one turn.
#[derive(Default)]
pub(super) struct TurnChanges {
    pub(super) workspaces: BTreeSet<PathBuf>,
    /// For each file, the changes that no undo has dealt with, oldest first.
    pub(super) files: BTreeMap<WorkspacePath, Vec<FileChange>>,
    /// For each folder that was created or removed, whether it existed before the turn.
    pub(super) folders: BTreeMap<WorkspacePath, bool>,
    /// The files that a command changed.
    pub(super) by_commands: BTreeSet<WorkspacePath>,
    /// Whether a command removed something of which there is no copy.
    pub(super) removed_uncopied: bool,
    pub(super) uncovered: Vec<Uncovered>,
    pub(super) interrupted: Vec<Interrupted>,
}

/// A command whose record is not complete.
pub(super) struct Interrupted {
    call: CallId,
    /// `None` if there never was a copy, or an undo has used it.
    pub(super) snapshot: Option<Checkpoint>,
    /// The files whose changes were recorded after it began.
    pub(super) recorded: BTreeSet<WorkspacePath>,
}

impl TurnChanges {
    pub(super) fn has_files_to_undo(&self) -> bool {
        self.files.values().any(|chain| !chain.is_empty())
    }

    fn add_file(&mut self, change: FileChange) {
        for command in &mut self.interrupted {
            command.recorded.insert(change.path.clone());
        }
        self.files.entry(change.path.clone()).or_default().push(change);
    }

    fn add_folders(&mut self, folders: Vec<WorkspacePath>, existed: bool) {
        for folder in folders {
            self.folders.entry(folder).or_insert(existed);
        }
    }

    fn add_write(&mut self, change: WriteRecord) {
        self.add_file(change.of_file());
        self.add_folders(change.folders, false);
        self.workspaces.insert(change.workspace);
    }

    fn add_command(&mut self, record: CommandRecord) {
        if record.complete {
            self.interrupted.retain(|command| command.call != record.call);
        } else if self.interrupted.iter().all(|command| command.call != record.call) {
            self.interrupted.push(Interrupted {
                call: record.call,
                snapshot: record.snapshot,
                recorded: BTreeSet::new(),
            });
        }
        self.removed_uncopied |= record.removed_uncopied;
        self.by_commands.extend(record.files.iter().map(|change| change.path.clone()));
        record.files.into_iter().for_each(|change| self.add_file(change));
        self.add_folders(record.created_folders, false);
        self.add_folders(record.removed_folders, true);
        for uncovered in record.uncovered {
            if !self.uncovered.contains(&uncovered) {
                self.uncovered.push(uncovered);
            }
        }
        self.workspaces.insert(record.workspace);
    }

    fn add_undo(&mut self, report: UndoReport) {
        if report.files.iter().all(|file| file.outcome != Undone::Refused) {
            self.folders.clear();
        }
        for file in report.files.into_iter().filter(|file| file.outcome != Undone::Refused) {
            self.files.entry(file.path).or_default().clear();
        }
        self.interrupted.iter_mut().for_each(|command| command.snapshot = None);
    }
}

/// The changes that `event` records, if it is of such a kind.
pub(crate) fn changes_in(event: &Custom) -> Vec<FileChange> {
    match event.kind() {
        WriteRecord::KIND => event.data().iter().map(WriteRecord::of_file).collect(),
        CommandRecord::KIND => event.data().map(|record: CommandRecord| record.files).unwrap_or_default(),
        _ => Vec::new(),
    }
}

pub(super) async fn changes(
    sessions: &dyn Sessions,
    session: &SessionKey,
) -> Result<BTreeMap<TurnNumber, TurnChanges>> {
    let mut turns = BTreeMap::new();
    let mut after = Seq(0);
    loop {
        let events = sessions.events(Read::new(session.clone(), after)).await?;
        let Some(last) = events.last().and_then(|event| event.seq) else { return Ok(turns) };
        after = last;
        for event in events {
            if let EventBody::Custom(custom) = &event.body {
                apply(&mut turns, event.turn, custom)?;
            }
        }
    }
}

fn apply(turns: &mut BTreeMap<TurnNumber, TurnChanges>, turn: Option<TurnNumber>, event: &Custom) -> Result<()> {
    match (event.kind(), turn) {
        (WriteRecord::KIND, Some(turn)) => turns.entry(turn).or_default().add_write(event.data()?),
        (CommandRecord::KIND, Some(turn)) => turns.entry(turn).or_default().add_command(event.data()?),
        (UndoReport::KIND, _) => {
            let report: UndoReport = event.data()?;
            if let Some(turn) = report.turn {
                turns.entry(turn).or_default().add_undo(report);
            }
        }
        _ => {}
    }
    Ok(())
}

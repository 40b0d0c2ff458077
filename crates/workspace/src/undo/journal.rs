//! What a session's journal says each turn changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use keelwork_core::event::{Custom, EventBody};
use keelwork_core::{BoxFuture, CallId, Result, Seq, SessionId, SessionKey, Timestamp, TurnNumber};
use keelwork_core::{log::Read, sessions::Sessions};

use super::change::{FileChange, WriteRecord};
use super::command::CommandRecord;
use super::report::{Uncovered, UndoReport, Undone};
use crate::{fs::WorkspacePath, snapshot::gap::Gap, snapshot::store::Checkpoint};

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

/// Something that undo must know of, from a session or from one that it delegated to.
struct Entry {
    at: Timestamp,
    /// The turn that it belongs to, or that delegated the work.
    turn: TurnNumber,
    record: Record,
}

enum Record {
    Write(WriteRecord),
    Command(CommandRecord),
    Undo(UndoReport),
    /// A delegated session has been removed, and its records with it.
    Lost,
}

pub(super) async fn changes(
    sessions: &dyn Sessions,
    session: &SessionKey,
) -> Result<BTreeMap<TurnNumber, TurnChanges>> {
    let mut entries = entries(sessions, session).await?;
    // Delegated turns run at the same time, and may change the same file.
    entries.sort_by_key(|entry| entry.at);
    let mut turns = BTreeMap::<_, TurnChanges>::new();
    for Entry { turn, record, .. } in entries {
        let changes = turns.entry(turn).or_default();
        match record {
            Record::Write(write) => changes.add_write(write),
            Record::Command(command) => changes.add_command(command),
            Record::Undo(report) => changes.add_undo(report),
            Record::Lost => changes.uncovered.push(Uncovered { path: None, reason: Gap::NotRecorded }),
        }
    }
    Ok(turns)
}

fn entries<'a>(sessions: &'a dyn Sessions, session: &'a SessionKey) -> BoxFuture<'a, Result<Vec<Entry>>> {
    Box::pin(async move {
        let mut found = Vec::new();
        let mut after = Seq(0);
        let mut at = Timestamp::default();
        loop {
            let events = sessions.events(Read::new(session.clone(), after)).await?;
            let Some(last) = events.last().and_then(|event| event.seq) else { return Ok(found) };
            after = last;
            for event in events {
                // The journal's order holds even if the store's clock was set back.
                at = at.max(event.at.unwrap_or_default());
                match (&event.body, event.turn) {
                    (EventBody::Custom(custom), turn) => found.extend(entry_of(custom, turn, at, &session.id)?),
                    (EventBody::Delegated(delegated), Some(turn)) => {
                        match entries(sessions, &session.sibling(delegated.child.clone())).await {
                            Ok(below) => {
                                found.extend(below.into_iter().map(|it| Entry { turn, at: at.max(it.at), ..it }))
                            }
                            Err(error) if error.code() == "session.not_found" => {
                                found.push(Entry { at, turn, record: Record::Lost });
                            }
                            Err(error) => return Err(error),
                        }
                    }
                    _ => {}
                }
            }
        }
    })
}

fn entry_of(event: &Custom, turn: Option<TurnNumber>, at: Timestamp, session: &SessionId) -> Result<Option<Entry>> {
    let (turn, record) = match event.kind() {
        WriteRecord::KIND => (turn, Record::Write(event.data()?)),
        CommandRecord::KIND => {
            let mut command: CommandRecord = event.data()?;
            command.call = command.call.in_session(session);
            (turn, Record::Command(command))
        }
        UndoReport::KIND => {
            let report: UndoReport = event.data()?;
            (report.turn, Record::Undo(report))
        }
        _ => return Ok(None),
    };
    Ok(turn.map(|turn| Entry { at, turn, record }))
}

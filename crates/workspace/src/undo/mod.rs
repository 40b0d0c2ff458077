//! Taking back what a turn did to the workspace's files.

mod aside;
pub(crate) mod change;
pub(crate) mod command;
mod journal;
mod kept;
mod recover;
mod report;
mod restore;
mod uncopied;

use std::collections::BTreeMap;
use std::sync::Arc;

use journal::TurnChanges;
pub(crate) use journal::changes_in;
use keelwork_core::event::{Custom, Settlement, ToolReconciled};
use keelwork_core::sessions::{RecordEvent, Sessions, Settle};
use keelwork_core::{CallId, Error, Result, SessionKey, TurnNumber, Unique};
pub use report::{Uncovered, UndoReport, Undone, UndoneFile};

use crate::blocking;
use crate::fs::{FileSystem, Kind, WorkspacePath};
use crate::snapshot::gap::Gap;

/// Takes back the last turn of `session`, as [`undo_turn`] does. A repeat does not go back another turn.
///
/// # Errors
///
/// As for [`undo_turn`].
pub async fn undo(sessions: &dyn Sessions, session: &SessionKey, fs: Arc<dyn FileSystem>) -> Result<UndoReport> {
    let last = sessions.state(session).await?.last_turn().map(|turn| turn.number);
    match last {
        Some(turn) => undo_turn(sessions, session, fs, turn).await,
        None => Ok(UndoReport::default()),
    }
}

/// Restores the files that `turn` changed with `write`, `edit` and `bash`, and removes those that it created. That
/// includes the work of the named agents that it delegated to.
///
/// A file that anything else has changed since, a later turn included, is refused with the code `undo.changed`, and the
/// others are still restored. What a command changed beyond undo's reach is listed in [`UndoReport::uncovered`]. Each
/// file is replaced atomically, so an undo that is killed can be run again. If a command removed something that undo
/// cannot restore, what the commands wrote is [set aside](Gap::SetAside) first.
///
/// The turn's new folders are removed too, if they are empty. A turn whose process was killed can be undone. Undo does
/// not keep a new turn from starting. The report is stored as `workspace.undone`, and the model is told of it.
///
/// # Errors
///
/// With nothing touched, it is `turn.busy` while a turn runs, `undo.no_turn` if the session has no such turn, and
/// `undo.other_workspace` if the turn worked elsewhere.
///
/// # What is not covered
///
/// A file that you save while a command is running counts as that command's change.
///
/// | Not covered | Why |
/// | --- | --- |
/// | An ignored file or folder that a command changed or removed | Ignored files are not copied |
/// | A file that a command moved out of an ignored place | It is left, since removing it would lose it |
/// | A file without a copy that a command created, or changed outside the sandbox | There is nothing to restore it from |
/// | More than 20,000 files in one command, a name that is not UTF-8, or a file whose new content cannot be copied | The journal cannot record it. The old content is kept in a folder that undo names |
/// | A command during which the host was killed | Files that are gone come back. One that differs is left, with its old content beside it as `NAME.before-…` |
///
/// If a command removed something that is not covered, what the commands wrote may be all that is left of it, as after
/// `gzip ignored.log`. Undo then first copies those files to a new folder `.undone-…` in the workspace, and names it.
///
/// Undo leaves the ignored files that a command created. It does not look at hidden files, inside `.git` or inside
/// ignored folders that tools generate, such as `target` and `node_modules`, and watches at most 20,000 other ignored
/// files.
///
/// # Files without a copy
///
/// Files over 1 MiB get at most three quarters of `max_undo_mib`.
///
/// In the sandbox such a file is read-only, and a command that fails on it is told why. If there are over 100, their
/// folders are read-only instead. If that is still too many, or no copy can be kept at all, commands are refused with
/// `undo.unavailable`. What a command had created when it was killed for time or disk space stays writable, so that it
/// can be removed.
///
/// # Where old content is kept
///
/// Old content is stored in the journal: as `workspace.pre_image` before a write, and as `workspace.command` after a
/// command. Files over 16 MiB, and whatever passes 256 MiB in one command, go under `undo/` in the Keelwork home
/// instead, until the session is removed or has added none for 30 days.
///
/// To know what a command overwrote, Keelwork keeps a copy of the files that are not ignored under `cache/` in the
/// Keelwork home. The first command in a workspace makes the copy, and the first of each later process checks every
/// file's size and time. After that, inotify says which files to look at. On macOS, on a network file system, or with
/// over 50,000 folders, every command checks every file.
///
/// `cache/` can be deleted whenever no command runs. A workspace's part is removed once the workspace is gone or has
/// not been used for 30 days.
pub async fn undo_turn(
    sessions: &dyn Sessions,
    session: &SessionKey,
    fs: Arc<dyn FileSystem>,
    turn: TurnNumber,
) -> Result<UndoReport> {
    let state = sessions.state(session).await?;
    let Some(last) = state.turn(turn).and(state.last_turn()) else {
        let last = state.last_turn().map_or("it has had none".into(), |last| format!("its last is {}", last.number));
        return Err(Error::new("undo.no_turn", format!("the session has no turn {turn}; {last}")));
    };
    if last.ended.is_none() {
        ensure_abandoned(sessions, session).await?;
    }
    let mut turns = journal::changes(sessions, session).await?;
    let changes = turns.remove(&turn).unwrap_or_default();
    if let Some(there) = changes.workspaces.iter().find(|workspace| *workspace != fs.root()) {
        let there = there.display();
        let here = fs.root().display();
        let message = format!("turn {turn} changed files in `{there}`, not in `{here}`; undo it in that workspace");
        return Err(Error::new("undo.other_workspace", message));
    }
    let earlier = turns.range(..turn).rfind(|(_, changes)| changes.has_files_to_undo());
    let mut report = UndoReport {
        turn: Some(turn),
        files: Vec::new(),
        uncovered: changes.uncovered.clone(),
        earlier_turn: earlier.map(|(number, _)| *number),
    };
    if !changes.interrupted.is_empty() {
        report.uncovered.push(Uncovered { path: None, reason: Gap::NotRecorded });
    }
    if changes.removed_uncopied || turns.range(turn..).any(|(_, later)| later.removed_uncopied) {
        let disk = fs.clone();
        let written = changes.files.iter().filter(|(path, _)| changes.by_commands.contains(path));
        let written: Vec<_> = written.map(|(_, chain)| chain.clone()).collect();
        let folder = blocking(move || aside::copy(&*disk, turn, &written)).await?;
        report.uncovered.extend(folder.map(|it| Uncovered { path: Some(it.to_string()), reason: Gap::SetAside }));
    }
    for (path, outcome) in take_back(sessions, session, &fs, changes).await? {
        report.files.push(UndoneFile {
            path,
            outcome: *outcome.as_ref().unwrap_or(&Undone::Refused),
            error: outcome.err(),
        });
    }
    if report.files.iter().any(|file| matches!(file.outcome, Undone::Restored | Undone::Removed)) {
        let event = Custom::new(UndoReport::KIND, &report)?.with_note(report.note(turn));
        sessions.record(RecordEvent::new(session.clone(), event)).await?;
    }
    Ok(report)
}

/// What the turn created goes first, since it may stand where something else has to return.
async fn take_back(
    sessions: &dyn Sessions,
    session: &SessionKey,
    fs: &Arc<dyn FileSystem>,
    TurnChanges { files, folders, interrupted, .. }: TurnChanges,
) -> Result<BTreeMap<WorkspacePath, Result<Undone>>> {
    let disk = fs.clone();
    let recover = move || Ok(interrupted.iter().rev().flat_map(|command| recover::files(&*disk, command)).collect());
    let mut outcomes: BTreeMap<_, _> = blocking(recover).await?;
    let mut restore_all = async |files: Vec<(WorkspacePath, Vec<_>)>| {
        for (path, chain) in files {
            let outcome = restore::file(sessions, session, fs, &path, &chain).await;
            let earlier = outcomes.remove(&path).filter(|_| !matches!(outcome, Ok(Undone::Restored | Undone::Removed)));
            outcomes.insert(path, earlier.unwrap_or(outcome));
        }
    };
    let (created, others) =
        files.into_iter().partition(|(_, chain)| chain.first().is_some_and(|it| it.before.is_none()));
    restore_all(created).await;
    let disk = fs.clone();
    blocking(move || {
        restore_folders(&*disk, &folders);
        Ok(())
    })
    .await?;
    restore_all(others).await;
    Ok(outcomes)
}

/// A new folder that has gained other files stays.
fn restore_folders(fs: &dyn FileSystem, folders: &BTreeMap<WorkspacePath, bool>) {
    for (folder, existed) in folders.iter().rev() {
        let _ = match (existed, fs.kind(folder), fs.on_disk()) {
            (false, Ok(Some(Kind::Folder)), _) => fs.remove(folder),
            (true, Ok(None), Some(disk)) => disk.create_folder(folder),
            _ => Ok(()),
        };
    }
}

/// An open turn may be one whose process was killed, which is when undo is wanted most. Settling a call that does not
/// exist changes nothing, and is `turn.busy` only if the turn's holder is alive.
async fn ensure_abandoned(sessions: &dyn Sessions, session: &SessionKey) -> Result<()> {
    let nothing = ToolReconciled::new(CallId::from(Unique::random().to_string()), Settlement::did_not_happen(""));
    match sessions.settle(Settle::new(session.clone(), nothing)).await {
        Err(error) if error.code() != "call.not_unknown" => Err(error),
        _ => Ok(()),
    }
}

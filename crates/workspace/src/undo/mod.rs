//! Taking back what a turn's `write` and `edit` calls did.

pub(crate) mod change;

use std::collections::BTreeMap;
use std::sync::Arc;

use change::Change;
use keelwork_core::event::{Custom, EventBody, Settlement, ToolReconciled};
use keelwork_core::log::Read;
use keelwork_core::sessions::{RecordEvent, Sessions, Settle};
use keelwork_core::{CallId, Digest, Error, Result, Seq, SessionKey, TurnNumber, Unique};
use serde::{Deserialize, Serialize};

use crate::blocking;
use crate::fs::{self, Fault, FileSystem, WorkspacePath};

/// What [`undo`] did. It is stored as the event `workspace.undone`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UndoReport {
    /// The session's last turn, if it has had one.
    #[serde(rename = "of_turn")]
    pub turn: Option<TurnNumber>,
    /// The files that the turn changed, by path. Empty if there was nothing to undo.
    pub files: Vec<UndoneFile>,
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
#[non_exhaustive]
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

impl UndoReport {
    const KIND: &str = "workspace.undone";

    /// Whether no file was refused.
    pub fn is_complete(&self) -> bool {
        self.files.iter().all(|file| file.outcome != Undone::Refused)
    }
}

/// Restores the files that the last turn of `session` changed with `write` and `edit`, and removes those that it
/// created. What the shell did is not undone.
///
/// A file that anything else has changed since is refused, and the others are still restored. Each file is replaced
/// atomically, so an undo that is killed can be run again. A repeat does not go back another turn.
///
/// The turn's new folders are removed too, if they are empty. A refused file has the code `undo.changed`. A turn whose
/// process was killed can be undone. Undo does not keep a new turn from starting. The report is stored as
/// `workspace.undone`, and the model is not told.
///
/// # Errors
///
/// With nothing touched, it is `turn.busy` while a turn runs and `undo.other_workspace` if the turn worked elsewhere.
pub async fn undo(sessions: &dyn Sessions, session: &SessionKey, fs: Arc<dyn FileSystem>) -> Result<UndoReport> {
    let Some(last) = sessions.state(session).await?.last_turn().cloned() else { return Ok(UndoReport::default()) };
    if last.ended.is_none() {
        ensure_abandoned(sessions, session).await?;
    }
    let changes = changes_of(sessions, session, last.number).await?;
    if let Some(change) = changes.values().flatten().find(|change| change.workspace != fs.root()) {
        let (there, here) = (change.workspace.display(), fs.root().display());
        let message = format!("the last turn changed files in `{there}`, not in `{here}`; undo it in that workspace");
        return Err(Error::new("undo.other_workspace", message));
    }
    let mut report = UndoReport { turn: Some(last.number), files: Vec::new() };
    for (path, chain) in &changes {
        let (outcome, error) = match restore(sessions, session, &fs, path, chain).await {
            Ok(outcome) => (outcome, None),
            Err(error) => (Undone::Refused, Some(error)),
        };
        report.files.push(UndoneFile { path: path.clone(), outcome, error });
    }
    let mut folders: Vec<_> = changes.into_values().flatten().flat_map(|change| change.folders).collect();
    folders.sort_unstable_by(|a, b| b.cmp(a));
    blocking(move || {
        // One that has gained other files stays.
        let still_folders = folders.iter().filter(|folder| fs.kind(folder) == Ok(Some(fs::Kind::Folder)));
        still_folders.for_each(|folder| drop(fs.remove(folder)));
        Ok(())
    })
    .await?;
    if report.files.iter().any(|file| matches!(file.outcome, Undone::Restored | Undone::Removed)) {
        sessions.record(RecordEvent::new(session.clone(), Custom::new(UndoReport::KIND, &report)?)).await?;
    }
    Ok(report)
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

/// For each file that `turn` changed, the changes that no undo has dealt with, oldest first.
async fn changes_of(
    sessions: &dyn Sessions,
    session: &SessionKey,
    turn: TurnNumber,
) -> Result<BTreeMap<WorkspacePath, Vec<Change>>> {
    let (mut changes, mut after) = (BTreeMap::<_, Vec<_>>::new(), Seq(0));
    loop {
        let events = sessions.events(Read::new(session.clone(), after)).await?;
        let Some(last) = events.last().and_then(|event| event.seq) else { return Ok(changes) };
        after = last;
        for event in events {
            let EventBody::Custom(custom) = &event.body else { continue };
            if custom.kind() == Change::KIND && event.turn == Some(turn) {
                let change: Change = custom.data()?;
                changes.entry(change.path.clone()).or_default().push(change);
            } else if custom.kind() == UndoReport::KIND {
                let report: UndoReport = custom.data()?;
                let done =
                    report.files.iter().filter(|file| report.turn == Some(turn) && file.outcome != Undone::Refused);
                done.for_each(|file| changes.entry(file.path.clone()).or_default().clear());
            }
        }
    }
}

/// Steps back through `chain` in memory, then writes the file once.
async fn restore(
    sessions: &dyn Sessions,
    session: &SessionKey,
    fs: &Arc<dyn FileSystem>,
    path: &WorkspacePath,
    chain: &[Change],
) -> Result<Undone> {
    let Some(first) = chain.first() else { return Ok(Undone::Unchanged) };
    let (reader, file) = (fs.clone(), path.clone());
    let (mut content, found) = blocking(move || current(&*reader, &file)).await?;
    if found == first.digest_before() {
        return Ok(Undone::Unchanged);
    }
    let mut digest = found;
    for change in chain.iter().rev() {
        // A change that was recorded and never made is passed over.
        let Some(after) = content.take_if(|_| digest == Some(change.after)) else { continue };
        digest = change.digest_before();
        let Some(before) = change.before.clone() else { continue };
        let blob = sessions.blob(&session.owner, before.blob).await?;
        let lost = Error::new("store.corrupt", format!("the stored copy of `{path}` is damaged; restore it by hand"));
        content = Some(blocking(move || blob.and_then(|blob| before.rebuild(&blob, &after)).ok_or(lost)).await?);
    }
    if digest != first.digest_before() {
        return Err(changed(path));
    }
    let (fs, path) = (fs.clone(), path.clone());
    blocking(move || match content {
        _ if current(&*fs, &path)?.1 != found => Err(changed(&path)),
        Some(content) => fs.write(&path, &content).map(|()| Undone::Restored),
        None => fs.remove(&path).map(|()| Undone::Removed),
    })
    .await
}

/// The file's content and its digest, if it exists.
fn current(fs: &dyn FileSystem, path: &WorkspacePath) -> Result<(Option<Vec<u8>>, Option<Digest>)> {
    let replaced = [Fault::Link, Fault::IsFolder, Fault::NotFolder, Fault::Special].map(Fault::code);
    let content = fs::read_to_change(fs, path).map_err(|error| {
        if replaced.contains(&error.code()) || error.code() == "fs.too_large" { changed(path) } else { error }
    })?;
    let digest = content.as_deref().map(Digest::of);
    Ok((content, digest))
}

fn changed(path: &WorkspacePath) -> Error {
    Error::new("undo.changed", format!("`{path}` was also changed by something else; restore it by hand"))
}

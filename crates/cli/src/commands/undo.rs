//! `keelwork undo`.

use std::sync::Arc;

use keelwork::workspace::{self, Undone, fs::LocalFileSystem};
use keelwork::{SessionId, TurnNumber};

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};
use crate::{host::Host, store::Store};

pub(super) async fn undo(
    id: &SessionId,
    turn: Option<TurnNumber>,
    host: &Host,
    console: &mut Console,
) -> Result<Status, Failure> {
    host.store().await?.close_after(async |store| restore(id, turn, store, host, console).await).await
}

pub(super) async fn restore(
    id: &SessionId,
    turn: Option<TurnNumber>,
    store: &Store,
    host: &Host,
    console: &mut Console,
) -> Result<Status, Failure> {
    let session = store.session(id).await?;
    let files = Arc::new(LocalFileSystem::new(host.workspace(store.past(&session).await?.workspace.as_deref())?)?);
    let sessions = &**store.agent().steps().sessions();
    let report = match turn {
        Some(turn) => workspace::undo_turn(sessions, session.key(), files, turn).await?,
        None => workspace::undo(sessions, session.key(), files).await?,
    };
    for file in &report.files {
        match (file.outcome, &file.error) {
            _ if console.is_json() => console.record("file", file),
            (_, Some(error)) => console.print(Tone::Bad, &format!("refused   {}", error.message())),
            (Undone::Restored, None) => console.print(Tone::Plain, &format!("restored  {}", file.path)),
            (Undone::Removed, None) => console.print(Tone::Plain, &format!("removed   {}", file.path)),
            (Undone::Refused, None) => console.print(Tone::Bad, &format!("refused   {}", file.path)),
            (Undone::Unchanged, None) => console.print(Tone::Quiet, &format!("unchanged {}", file.path)),
        }
    }
    for uncovered in &report.uncovered {
        match console.is_json() {
            true => console.record("uncovered", uncovered),
            false => console.print(Tone::Bad, &format!("uncovered {uncovered}")),
        }
    }
    if report.is_complete() && report.files.iter().all(|file| file.outcome == Undone::Unchanged) {
        let which = turn.map_or("the last turn".into(), |turn| format!("turn {turn}"));
        let earlier = report
            .earlier_turn
            .map(|turn| format!(" Turn {turn} has changes to undo: `keelwork undo {id} --turn {turn}`."));
        let note = format!("Nothing to undo: {which} has no remaining changes (ignored files are not checked).");
        console.note(Tone::Plain, &(note + &earlier.unwrap_or_default()));
    }
    Ok(if report.is_complete() { Status::Completed } else { Status::Failed })
}

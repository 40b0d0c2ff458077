//! `keelwork undo`.

use std::sync::Arc;

use keelwork::SessionId;
use keelwork::workspace::{self, Undone, fs::LocalFileSystem};

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};
use crate::{host::Host, store::Store};

pub(super) async fn undo(id: &SessionId, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    host.store().await?.close_after(async |store| restore(id, store, host, console).await).await
}

pub(super) async fn restore(
    id: &SessionId,
    store: &Store,
    host: &Host,
    console: &mut Console,
) -> Result<Status, Failure> {
    let session = store.session(id).await?;
    let files = LocalFileSystem::new(host.workspace(store.past(&session).await?.workspace.as_deref())?)?;
    let report = workspace::undo(&**store.agent().steps().sessions(), session.key(), Arc::new(files)).await?;
    if report.files.is_empty() {
        console.note(
            Tone::Plain,
            "Nothing to undo: the last turn wrote and edited no file. Shell commands are not undone.",
        );
    }
    for file in &report.files {
        match (file.outcome, &file.error) {
            _ if console.is_json() => console.record("file", file),
            (_, Some(error)) => console.print(Tone::Bad, &format!("refused   {}", error.message())),
            (Undone::Restored, _) => console.print(Tone::Plain, &format!("restored  {}", file.path)),
            (Undone::Removed, _) => console.print(Tone::Plain, &format!("removed   {}", file.path)),
            _ => console.print(Tone::Quiet, &format!("unchanged {}", file.path)),
        }
    }
    Ok(if report.is_complete() { Status::Completed } else { Status::Failed })
}

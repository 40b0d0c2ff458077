//! The second step of a migration: converting the sessions' contents, through the port.

use std::thread;

use keelwork_core::{Error, Result};
use keelwork_durable::migration::convert_format_1;
use tokio::{runtime, sync::oneshot};

use crate::SqliteLog;
use crate::fault::Fault;
use crate::tables::format::NoteConversion;

/// It runs on a thread of its own, because it needs Tokio's timers and the store's callers need not use Tokio.
pub(crate) async fn contents(log: &SqliteLog) -> Result<()> {
    let (done, outcome) = oneshot::channel();
    let converted = log.clone();
    let convert = move || {
        let runtime = runtime::Builder::new_current_thread().enable_time().build();
        let _ = done.send(runtime.map(|runtime| runtime.block_on(convert_format_1(&converted))));
    };
    let name = &log.0.shared.name;
    let not_started = |error| Fault::Io(error).explain(name);
    thread::Builder::new().name("keelwork-convert".into()).spawn(convert).map_err(not_started)?;
    let outcome =
        outcome.await.map_err(|_| Error::panicked("store.failed", format_args!("the migration of {name}")))?;
    let report = outcome.map_err(not_started)??;
    tracing::info!(converted = report.converted, damaged = report.skipped, "migrated {name} to format 2");
    Ok(log.0.write(NoteConversion, false).await?)
}

//! `keelwork notes`: what the agent remembers across sessions.

use clap::Subcommand;
use keelwork::log::SessionLog;
use keelwork::notes::{Note, Notebook, NotesOptions};

use crate::failure::{Failure, Status};
use crate::host::Host;
use crate::store::{OWNER, Store};
use crate::terminal::{Console, Tone, table};

pub(super) const EXAMPLES: &str = "\
Examples:
  keelwork notes
  keelwork notes edit n3 'Prefers tabs'
  keelwork notes erase n3";

#[derive(Debug, Subcommand)]
pub(crate) enum NotesCommand {
    /// Replace a note's text
    #[command(after_help = "Examples:\n  keelwork notes edit n3 'Prefers tabs'")]
    Edit {
        /// The note's id
        id: String,
        /// Its new text
        text: String,
    },
    /// Erase a note
    #[command(after_help = "Examples:\n  keelwork notes erase n3")]
    Erase {
        /// The note's id
        id: String,
    },
}

pub(super) async fn manage(
    mut command: Option<NotesCommand>,
    host: &Host,
    console: &mut Console,
) -> Result<Status, Failure> {
    let options: NotesOptions = host.config.options("notes")?;
    if let Some(NotesCommand::Edit { text, .. }) = &mut command {
        *text = host.redact(std::mem::take(text)).await?;
    }
    let run = async |store: &Store| {
        let log = store.agent().port::<dyn SessionLog>().expect("sessions have a store");
        let notebook = Notebook::new(log, options);
        match &command {
            None => notebook.list(OWNER).await,
            Some(NotesCommand::Edit { id, text }) => notebook.edit(OWNER, id, text).await.map(|note| vec![note]),
            Some(NotesCommand::Erase { id }) => notebook.erase(OWNER, id).await.map(|note| vec![note]),
        }
    };
    let notes = host.store().await?.close_after(run).await?;
    match command {
        _ if console.is_json() => notes.iter().for_each(|note| console.record("note", note)),
        None => list(&notes, console),
        Some(NotesCommand::Edit { id, .. }) => console.note(Tone::Plain, &format!("Changed the note {id}.")),
        Some(NotesCommand::Erase { id }) => console.note(Tone::Plain, &format!("Erased the note {id}.")),
    }
    Ok(Status::Completed)
}

fn list(notes: &[Note], console: &mut Console) {
    if notes.is_empty() {
        return console
            .note(Tone::Plain, "There are no notes. To let the agent keep notes, add `[notes]` to keelwork.toml.");
    }
    let row = |note: &Note| {
        [note.id.clone(), note.session.as_ref().map(ToString::to_string).unwrap_or_default(), note.text.clone()]
    };
    let rows: Vec<_> = [["ID", "SESSION", "NOTE"].map(String::from)].into_iter().chain(notes.iter().map(row)).collect();
    table(&rows).iter().for_each(|line| console.print(Tone::Plain, line));
}

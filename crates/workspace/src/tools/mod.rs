//! The tools, and what they share: short schemas, bounded listings and a blocking thread.

pub(crate) mod bash;
mod find;
mod grep;
mod ls;
mod read;
mod staleness;
mod write;

use std::{fmt::Write, io, sync::Arc};

use keelwork_core::tool::{IntoToolOutput, Tool, ToolArguments, ToolContext, ToolDefinition, ToolError};
use keelwork_core::{Cancellation, Error, Result, json};
use serde_json::Value;

use crate::files::{Files, walk::Skipped};
use crate::fs::Kind;
use crate::{shell::Bash, undo::command::Recorder};

/// The most text in one result.
const MAX_BYTES: usize = 50 << 10;
/// How many of the ignored entries a search names.
const NAMED_IGNORED: usize = 5;

/// Every tool, in the order in which a model is shown them.
pub(crate) fn all(files: &Arc<Files>, shell: Arc<dyn Bash>, recorder: Recorder) -> Vec<Tool> {
    let acting = |tool: Tool, grant: &str| tool.needs_grant(grant).in_workspace(files.fs.root().to_string_lossy());
    vec![
        reading(files, "read", "Read a file: text, image, PDF or audio.", read::read),
        reading(files, "ls", "List a folder.", ls::ls),
        reading(files, "find", "Find files by name, with a glob such as *.md.", find::find),
        reading(files, "grep", "Search inside files for a regex.", grep::grep),
        acting(write::write(files), "fs.write"),
        acting(write::edit(files), "fs.write"),
        acting(bash::bash(shell, files, recorder), "shell.exec"),
    ]
}

fn reading<A, O>(files: &Arc<Files>, name: &str, about: &str, run: fn(&Files, A, &ToolContext) -> Result<O>) -> Tool
where
    A: ToolArguments + Send + 'static,
    O: IntoToolOutput + Send + 'static,
{
    let files = files.clone();
    let run = move |arguments, call| on_thread(&files, move |files| run(files, arguments, &call));
    Tool::from_definition(definition::<A>(name, about), run).read_only()
}

/// Runs `work` on a blocking thread. Its error must mean that nothing happened.
fn on_thread<T, W>(files: &Arc<Files>, work: W) -> impl Future<Output = Result<T, ToolError>> + use<T, W>
where
    T: Send + 'static,
    W: FnOnce(&Files) -> Result<T> + Send + 'static,
{
    let files = files.clone();
    async move { crate::blocking(move || Ok(work(&files))).await?.map_err(failed) }
}

fn failed(error: Error) -> ToolError {
    ToolError::failed(error.message())
}

/// The definition for arguments `A`, less the keywords that cost a model tokens and tell it nothing.
fn definition<A: ToolArguments>(name: &str, about: &str) -> ToolDefinition {
    let mut schema = json::schema_for::<A>();
    let properties = schema["properties"].as_object_mut().into_iter().flat_map(|all| all.values_mut());
    for property in properties.filter_map(Value::as_object_mut) {
        property.retain(|keyword, _| keyword != "format" && keyword != "minimum");
    }
    ToolDefinition::new(name, about, schema)
}

/// Small models send 0, or -1, for a number that they mean to leave out.
fn positive(number: Option<i64>) -> Option<usize> {
    number.and_then(|number| usize::try_from(number).ok()).filter(|number| *number > 0)
}

/// At most `limit` of `items`, one to a line, and within [`MAX_BYTES`]. If any is left out, a note gives `advice`.
fn bounded(items: impl IntoIterator<Item = String>, limit: usize, noun: &str, advice: &str) -> String {
    let mut text = String::new();
    for (shown, item) in items.into_iter().enumerate() {
        if shown == limit || text.len() + item.len() >= MAX_BYTES {
            note(&mut text, format_args!("Cut at {shown} {noun}; there are more. {advice}"));
            break;
        }
        text.extend([if shown == 0 { "" } else { "\n" }, &item]);
    }
    text
}

/// Adds a line that is the tool's own, not the file's or the command's.
fn note(text: &mut String, note: impl std::fmt::Display) {
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let _ = write!(text, "{gap}[{note}]");
}

/// Ends a search's result: it is never empty, and it says what was not searched.
fn conclude(mut text: String, nothing: &str, skipped: &Skipped, call: &ToolContext) -> Result<String> {
    still_wanted(call)?;
    if text.is_empty() {
        text.push_str(nothing);
    }
    if !skipped.ignored.is_empty() {
        // Files first: one that fits the pattern is the likeliest to be wanted.
        let (folders, files): (Vec<_>, Vec<_>) = skipped.ignored.iter().partition(|(_, kind)| *kind == Kind::Folder);
        let names =
            files.iter().map(|(path, _)| path.to_string()).chain(folders.iter().map(|(path, _)| format!("{path}/")));
        let names = names.take(NAMED_IGNORED).collect::<Vec<_>>().join(", ");
        let more = if skipped.ignored.len() > NAMED_IGNORED { " and more" } else { "" };
        note(&mut text, format_args!("Skipped as ignored: {names}{more}. To search one, give it as the path."));
    }
    note_hidden(&mut text, skipped);
    if skipped.unreadable > 0 {
        note(&mut text, format_args!("{} files or folders could not be read.", skipped.unreadable));
    }
    Ok(text)
}

fn note_hidden(text: &mut String, skipped: &Skipped) {
    if skipped.hidden > 0 {
        note(text, format_args!("Hidden as private or as credentials: {} files or folders.", skipped.hidden));
    }
}

fn still_wanted(call: &ToolContext) -> Result<()> {
    match call.cancellation().reason() {
        Some(_) => Err(Error::new("workspace.cancelled", "the call was stopped before it finished")),
        None => Ok(()),
    }
}

/// A file that ends when the call is given up, so that a huge one does not hold a thread.
struct Stoppable<'a, R>(R, &'a Cancellation);

impl<R: io::Read> io::Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Ok(0) } else { self.0.read(buffer) }
    }
}

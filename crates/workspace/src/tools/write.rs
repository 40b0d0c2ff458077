//! The `write` and `edit` tools: work out the new content, journal the old, then replace the file.

use std::sync::Arc;

use keelwork_core::event::{Custom, Settlement};
use keelwork_core::tool::{Tool, ToolContext, ToolError, ToolOutput};
use keelwork_core::{Digest, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{definition, failed, on_thread, staleness, still_wanted};
use crate::FileDiff;
use crate::edit::{self, Edit};
use crate::files::Files;
use crate::fs::{MAX_CHANGED_BYTES, WorkspacePath, read_to_change};
use crate::redaction::Redact;
use crate::text::Document;
use crate::undo::change::{PreImage, WriteRecord};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteArguments {
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditArguments {
    path: String,
    edits: Vec<Edit>,
}

pub(super) fn write(files: &Arc<Files>) -> Tool {
    let writer = files.clone();
    let reader = files.clone();
    let run = move |WriteArguments { path, content }, call| {
        change(writer.clone(), call, path, move |files, path, before, call| {
            if let Some(before) = before {
                staleness::check(files, path, before, call)?;
            }
            Ok(Draft { content: rewritten(path, before, content)?, near_misses: 0 })
        })
    };
    let look_up = move |WriteArguments { path, content }, _| {
        on_thread(&reader, move |files| {
            let path = files.writable(&path)?;
            let found = read_to_change(&*files.fs, &path)?;
            let has_content = found.is_some() && rewritten(&path, found.as_deref(), content).ok() == found;
            Ok(has_content.then(|| Settlement::happened("The file has that content.")))
        })
    };
    let definition = definition::<WriteArguments>("write", "Create a file, or replace all of one.");
    let previewer = files.clone();
    let describe = move |WriteArguments { path, content }, call| {
        preview(&previewer, call, path, move |_, path, before, _| rewritten(path, before, content))
    };
    Tool::from_definition(definition, run).reconcile(look_up).preview(describe)
}

pub(super) fn edit(files: &Arc<Files>) -> Tool {
    let previewer = files.clone();
    let describe = move |EditArguments { path, edits }, call| {
        preview(&previewer, call, path, move |files, path, before, call| {
            let before = before.ok_or_else(|| files.not_found(path))?;
            Ok(edited(path, before, &edits, &|text| call.redact(text))?.content)
        })
    };
    let files = files.clone();
    let run = move |EditArguments { path, edits }, call| {
        change(files.clone(), call, path, move |files, path, before, call| {
            edited(path, before.ok_or_else(|| files.not_found(path))?, &edits, &|text| call.redact(text))
        })
    };
    let about = "Replace text in a file. Each `old` must occur exactly once in the file as it is now.";
    Tool::from_definition(definition::<EditArguments>("edit", about), run).preview(describe)
}

/// The diff between the file and the `content` that it would get.
fn preview<C>(
    files: &Arc<Files>,
    call: ToolContext,
    given: String,
    content: C,
) -> impl Future<Output = Result<String, ToolError>> + use<C>
where
    C: FnOnce(&Files, &WorkspacePath, Option<&[u8]>, &ToolContext) -> Result<Vec<u8>> + Send + 'static,
{
    let files = files.clone();
    let compare = move |files: &Files| {
        let path = files.writable(&given)?;
        let before = read_to_change(&*files.fs, &path)?;
        let after = content(files, &path, before.as_deref(), &call)?;
        let FileDiff { diff, cut, .. } = FileDiff::between(&path, before.as_deref(), &after, &|text| call.redact(text));
        Ok(if cut { format!("{diff}\n@@ the rest was cut @@\n") } else { diff })
    };
    async move { on_thread(&files, compare).await }
}

/// What a file is to become.
struct Draft {
    content: Vec<u8>,
    near_misses: usize,
}

/// `text` in the form of the file that it replaces: with its byte order mark, line endings and encoding.
fn rewritten(path: &WorkspacePath, before: Option<&[u8]>, text: String) -> Result<Vec<u8>> {
    match before.and_then(Document::decode) {
        Some(document) => document.rewritten(&text).ok_or_else(|| does_not_fit(path, &document)),
        None => Ok(text.into_bytes()),
    }
}

fn edited(path: &WorkspacePath, before: &[u8], edits: &[Edit], redact: Redact<'_>) -> Result<Draft> {
    let document = Document::decode(before).ok_or_else(|| refuse(path, "is a binary file, and cannot be edited"))?;
    if !document.is_reversible() {
        let cause = format!("has {} that an edit would alter; convert it to UTF-8 first", document.encoding.name());
        return Err(refuse(path, &cause));
    }
    let edited = edit::apply(&document.text, edits, redact)?;
    if document.is_mixed && edits.iter().any(|edit| !edit.new.is_ascii()) {
        return Err(refuse(
            path,
            "is only partly UTF-8 and cannot hold the new text; use ASCII, or replace the whole file with write",
        ));
    }
    let content = document.edited(&edited.text).ok_or_else(|| does_not_fit(path, &document))?;
    Ok(Draft { content, near_misses: edited.near_misses })
}

fn does_not_fit(path: &WorkspacePath, document: &Document<'_>) -> Error {
    let encoding = document.encoding.name();
    let remedy = "use other characters, or have the file converted to UTF-8";
    refuse(path, &format!("is stored as {encoding}, which cannot hold the new text; {remedy}"))
}

fn refuse(path: &WorkspacePath, cause: &str) -> Error {
    Error::new("edit.encoding", format!("Nothing was changed. `{path}` {cause}"))
}

/// A change that is worked out and not yet made.
struct Plan {
    change: WriteRecord,
    content: Vec<u8>,
}

async fn change(
    files: Arc<Files>,
    call: ToolContext,
    given: String,
    draft: impl FnOnce(&Files, &WorkspacePath, Option<&[u8]>, &ToolContext) -> Result<Draft> + Send + 'static,
) -> Result<ToolOutput, ToolError> {
    let context = call.clone();
    let planning = on_thread(&files, move |files| {
        let redact = |text| context.redact(text);
        let path = files.writable(&given)?;
        let before = read_to_change(&*files.fs, &path)?;
        let draft = draft(files, &path, before.as_deref(), &context)?;
        plan(files, path, before.as_deref(), draft, &redact)
    });
    // Up to the write itself, any failure leaves the file as it was.
    let planned = call.cancellation().guard(planning).await.map_err(|_| ToolError::failed("Nothing was changed."))?;
    let (output, plan) = planned.map_err(ToolError::failed)?;
    if let Some((plan, event)) = plan {
        call.record(event).await.map_err(failed)?;
        on_thread(&files, move |files| replace(files, &plan, &call)).await?;
    }
    Ok(output)
}

fn plan(
    files: &Files,
    path: WorkspacePath,
    before: Option<&[u8]>,
    Draft { content, near_misses }: Draft,
    redact: Redact<'_>,
) -> Result<(ToolOutput, Option<(Plan, Custom)>)> {
    if content.len() > MAX_CHANGED_BYTES {
        let message = format!("`{path}` would be over the limit of {} MiB; use the shell", MAX_CHANGED_BYTES >> 20);
        return Err(Error::new("fs.too_large", message));
    }
    if before == Some(&content) {
        return Ok((ToolOutput::new(format!("`{path}` has this content already; nothing was changed.")), None));
    }
    let (pre_image, blob) = before.map(|before| PreImage::new(before, &content, redact)).transpose()?.unzip();
    let mut folders = path.folders();
    folders.retain(|folder| files.fs.kind(folder) == Ok(None));
    let workspace = files.fs.root().into();
    let after = Digest::of(&content);
    let change = WriteRecord { workspace, path, before: pre_image, after, folders };
    // This fails for a path that is not UTF-8, which the diff's JSON below could not hold either.
    let event = change.event(blob)?;

    let diff = FileDiff::between(&change.path, before, &content, redact);
    let verb = if diff.created { "Created" } else { "Changed" };
    let mut summary = format!("{verb} `{}` (+{} -{} lines).", diff.path, diff.added, diff.removed);
    if near_misses > 0 {
        summary += &format!(" {near_misses} of the edits matched only with different white space or quotes.");
    }
    let output = ToolOutput::new(summary).with_details(serde_json::to_value(diff).unwrap_or_default());
    Ok((output, Some((Plan { change, content }, event))))
}

fn replace(files: &Files, Plan { change, content }: &Plan, call: &ToolContext) -> Result<()> {
    let _writing = files.writing.lock();
    // The journal's commit took time, and what was stored must be what is replaced.
    if read_to_change(&*files.fs, &change.path)?.as_deref().map(Digest::of) != change.of_file().digest_before() {
        let message = format!("`{}` changed during the call and was left alone; read it again", change.path);
        return Err(Error::new("workspace.changed", message));
    }
    still_wanted(call)?;
    files.fs.write(&change.path, content)
}

//! The tools `remember` and `forget`, and the rule for approving a note.

use keelwork_core::Error;
use keelwork_core::hook::{CallRequest, HookError, Verdict};
use keelwork_core::tool::{Tool, ToolContext, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Notebook;
use crate::record::{TurnId, one_line};

const REMEMBER: &str = "remember";

#[derive(Deserialize, JsonSchema)]
struct Remember {
    /// One fact, in a sentence that is clear without this conversation.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Forget {
    /// The note's id, such as `n3`.
    id: String,
}

pub(crate) fn remember(notebook: Notebook) -> Tool {
    let description = format!(
        "Keep a lasting fact about the user, such as a preference, for later conversations. At most {} characters.",
        notebook.options.max_chars
    );
    Tool::new(REMEMBER, description, move |asked: Remember, call: ToolContext| {
        let notebook = notebook.clone();
        async move {
            let text = one_line(&call.redact(asked.text), notebook.options.max_chars).map_err(for_the_model)?;
            let turn = TurnId { incarnation: call.incarnation().0, number: call.turn() };
            let added = notebook.change(call.session().owner.as_str(), |record| {
                let source = Some((call.session().id.clone(), turn));
                record.once(call.idempotency_key(), |record| record.add(&text, source, notebook.options.max_notes))
            });
            Ok(format!("Kept as the note {}.", added.await.map_err(for_the_model)?))
        }
    })
    .idempotent()
}

pub(crate) fn forget(notebook: Notebook) -> Tool {
    let description = "Delete a note that is wrong or out of date, or that the user wants forgotten.";
    Tool::new("forget", description, move |asked: Forget, call: ToolContext| {
        let notebook = notebook.clone();
        async move {
            let removed = notebook.change(call.session().owner.as_str(), |record| {
                record.once(call.idempotency_key(), |record| record.remove(&asked.id))
            });
            Ok(format!("Forgot the note {}.", removed.await.map_err(for_the_model)?))
        }
    })
    .idempotent()
}

/// A note carries a stranger's words into sessions that are not marked. So it needs approval even where the host lets
/// other calls go on after untrusted content.
pub(crate) async fn policy(call: CallRequest) -> Result<Verdict, HookError> {
    let is_suspect = call.after_untrusted && *call.tool == *REMEMBER;
    Ok(if is_suspect { Verdict::Ask("every later session will read this note".into()) } else { Verdict::Allow })
}

/// After an error of the store, the change may have been made.
fn for_the_model(error: Error) -> ToolError {
    let is_refusal = error.code().starts_with("note.") || error.code().starts_with("input.");
    if is_refusal { ToolError::failed(error.message()) } else { ToolError::unknown(error.message()) }
}

//! The tool that pages and searches the session's messages as they were stored.

use keelwork_core::message::{Media, Message, Part};
use keelwork_core::tool::{Tool, ToolContext, ToolError, ToolOutput};
use keelwork_core::{Role, state::SessionState};
use keelwork_support::estimate::{head, tail, tokens};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::compactor::Views;
use crate::stand_in::{FRAME, guard, readable, result_of, speaker};

/// The tokens of a page before any request has shown what fits.
const LEAST_PAGE: u64 = 100;
/// The tokens shown on either side of a match.
const CONTEXT: u64 = 30;
const MAX_QUERY_BYTES: usize = 200;

#[derive(Deserialize, JsonSchema)]
struct Recall {
    /// The message. Omit it to search all.
    id: Option<usize>,
    /// The byte to start at.
    offset: Option<usize>,
    /// Text to find.
    query: Option<String>,
}

impl Recall {
    /// The images and files that come with the first page of a message.
    fn media(&self, state: &SessionState) -> Vec<Media> {
        let is_first_page = self.offset.unwrap_or(0) == 0 && self.query.as_ref().is_none_or(String::is_empty);
        let message = self.id.filter(|_| is_first_page).and_then(|id| state.history().get(id));
        message.into_iter().flat_map(|message| message.parts().media()).cloned().collect()
    }
}

pub(crate) fn tool(name: &str, views: Views) -> Tool {
    let description = "Read or search earlier messages and results that were shortened or left out.";
    let own = name.to_owned();
    let run = move |asked: Recall, call: ToolContext| {
        let media = call.with_state(|state| asked.media(state));
        let text = call.with_state(|state| recall(state, views, &own, asked));
        async move {
            let mut parts = vec![Part::text(text?)];
            for file in media {
                call.load(&file).await?;
                parts.push(Part::Media(file));
            }
            Ok::<_, ToolError>(ToolOutput::new(parts))
        }
    };
    // It shows only messages of the conversation, which any turn's request may hold.
    Tool::new(name, description, run)
        .read_only()
        .least_role(Role::Guest)
        .offered_to(keelwork_core::tool::OfferedTo::All)
}

fn recall(state: &SessionState, views: Views, tool: &str, asked: Recall) -> Result<String, ToolError> {
    // A page that passed the limit for a result would itself be shortened.
    let room = views.of(state).result_tokens.saturating_sub(FRAME).max(LEAST_PAGE);
    let history = state.history();
    let offset = asked.offset.unwrap_or(0);
    let missing = |id| ToolError::failed(format!("there is no message {id}; ids are below {}", history.len()));
    let named =
        asked.id.map(|id| history.get(id).map(|message| (id, message)).ok_or_else(|| missing(id))).transpose()?;
    // Models fill an optional field with an empty string.
    match (named, asked.query.filter(|query| !query.is_empty())) {
        (_, Some(query)) if query.len() > MAX_QUERY_BYTES => {
            Err(ToolError::failed(format!("the query is over {MAX_QUERY_BYTES} bytes; search for a part of it")))
        }
        (Some((id, message)), None) => page(id, message, offset, room),
        (Some(named), Some(query)) => Ok(search([named].into_iter(), &query, offset, room)),
        (None, Some(query)) => {
            let others = history.iter().enumerate().rev().filter(|(_, message)| !is_echo(message, tool));
            Ok(search(others, &query, 0, room))
        }
        (None, None) => Err(ToolError::failed("give an `id` to read, a `query` to search for, or both")),
    }
}

/// Earlier searches hold the query too, and would crowd out what they found.
fn is_echo(message: &Message, tool: &str) -> bool {
    result_of(message).is_some_and(|result| *result.tool == *tool)
        || message.parts().calls().any(|call| *call.name == *tool)
}

fn page(id: usize, message: &Message, offset: usize, room: u64) -> Result<String, ToolError> {
    let text = readable(message);
    if offset > text.len() {
        return Err(ToolError::failed(format!("message {id} has {} bytes; use a smaller offset", text.len())));
    }
    let start = text.floor_char_boundary(offset);
    let shown = head(&text[start..], room);
    let end = start + shown.len();
    let length = text.len();
    let next = if end < length { format!("Go on with offset {end}.") } else { "That is the end.".into() };
    Ok(format!("{}\n[{}: bytes {start} to {end} of {length}. {next}]", guard(message, shown), speaker(message)))
}

/// The matches of `query`, whatever their ASCII case, until `room` is used.
fn search<'a>(messages: impl Iterator<Item = (usize, &'a Message)>, query: &str, offset: usize, room: u64) -> String {
    let query = query.to_ascii_lowercase();
    let mut found = Vec::new();
    let mut used = 0;
    for (id, message) in messages {
        let text = readable(message);
        let folded = text.to_ascii_lowercase();
        let mut from = text.ceil_char_boundary(offset);
        while let Some(at) = folded[from..].find(&query).map(|at| from + at) {
            let start = at - tail(&text[..at], CONTEXT).len();
            from = at + query.len() + head(&text[at + query.len()..], CONTEXT).len();
            let hit = format!("id {id} ({}) at {at}:\n{}", speaker(message), guard(message, &text[start..from]));
            used += tokens(&hit) + 1;
            if used > room && !found.is_empty() {
                return format!("{}\n[More match, from id {id} at offset {at}.]", found.join("\n"));
            }
            found.push(hit);
        }
    }
    if found.is_empty() { "Nothing matches.".into() } else { found.join("\n") }
}

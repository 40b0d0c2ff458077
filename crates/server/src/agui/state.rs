//! A page's shared state: its own members, the session's surfaces, and a bookmark of the server's.

use std::collections::HashMap;

use keelwork_core::message::{Part, fence};
use keelwork_core::{Error, Result, TurnNumber};
use keelwork_render::Surface;
use serde_json::{Map, Value, json};

use super::input::Context;
use crate::chat::Chat;

/// The member that has the last turn which the page was shown. It tells an edit from a tab that is out of date.
const BOOKMARK: &str = "keelwork";
/// The most bytes of context and state that go with one message.
const MAX_NOTE: usize = 64 << 10;

pub(super) struct SharedState {
    value: Value,
    /// The session's incarnation. A bookmark of another says nothing of it.
    session: String,
    /// The latest version of each surface that this run has met.
    versions: HashMap<String, u64>,
}

impl SharedState {
    pub(super) fn new(value: Value, chat: Option<&Chat>) -> Self {
        let value = if value.is_null() { json!({}) } else { value };
        Self { value, session: chat.map(Chat::incarnation).unwrap_or_default(), versions: HashMap::new() }
    }

    /// `None` unless it is an object, since the server has no place in any other value.
    pub(super) fn snapshot(&self) -> Option<Value> {
        self.value.is_object().then(|| self.value.clone())
    }

    pub(super) fn seen(&self) -> Option<TurnNumber> {
        let bookmark = &self.value[BOOKMARK];
        bookmark["turn"].as_u64().map(|turn| TurnNumber(if bookmark["session"] == self.session { turn } else { 0 }))
    }

    pub(super) fn set_seen(&mut self, turn: TurnNumber) {
        self.set(BOOKMARK.to_owned(), json!({ "session": self.session, "turn": turn }));
    }

    pub(super) fn set_surface(&mut self, surface: Surface) {
        let version = self.versions.entry(surface.name.clone()).or_default();
        if surface.version > *version {
            *version = surface.version;
            self.set(surface.name, surface.content);
        }
    }

    fn set(&mut self, name: String, value: Value) {
        if let Some(members) = self.value.as_object_mut() {
            members.insert(name, value);
        }
    }

    /// What the model is told of the page. It does not see `surfaces`, unless the page has changed them.
    pub(super) fn note(&self, context: &[Context], surfaces: &[Surface]) -> Result<Option<Part>> {
        let mut lines: Vec<_> = context.iter().map(|item| format!("{}: {}", item.description, item.value)).collect();
        let mut state = self.value.clone();
        if let Some(members) = state.as_object_mut() {
            let is_surface =
                |name: &str, value: &Value| surfaces.iter().any(|it| it.name == name && it.content == *value);
            members.retain(|name, value| name != BOOKMARK && !is_surface(name, value));
        }
        if !state.as_object().is_some_and(Map::is_empty) {
            lines.push(format!("State: {state}"));
        }
        let text = lines.join("\n");
        if text.len() > MAX_NOTE {
            let message =
                format!("`context` and `state` have {} bytes, and the limit is {MAX_NOTE}; send less", text.len());
            return Err(Error::new("request.too_large", message));
        }
        let note = || Part::note("page", format!("\n\nThe user's application reports:\n{}", fence(&text)));
        Ok((!text.is_empty()).then(note))
    }
}

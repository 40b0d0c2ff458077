//! An event or a result, as the JSON that a client gets.

use std::time::SystemTime;

use serde_json::Value;

/// A time as events write it. Such strings sort in order of time.
pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// A field of a JSON object, or nothing if it is not a string.
pub(crate) fn text_of<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Event(pub(crate) Value);

impl Event {
    pub(crate) fn field(&self, name: &str) -> &str {
        text_of(&self.0, name)
    }

    pub(crate) fn is(&self, kind: &str) -> bool {
        self.field("type") == kind
    }

    /// Only a stored event has one.
    pub(crate) fn seq(&self) -> Option<u64> {
        self.0["seq"].as_u64()
    }

    pub(crate) fn turn(&self) -> Option<u64> {
        self.0["turn"].as_u64()
    }

    /// The text of a message, with a line break between its parts.
    pub(crate) fn text(&self) -> String {
        let parts = self.0["parts"].as_array().into_iter().flatten();
        parts.filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
    }

    /// Whether it says that nobody knows if the model's task was stored, as when the database was lost during the write.
    pub(crate) fn is_unknown_start(&self) -> bool {
        self.is("tool.result") && self.field("tool") == "start_task" && self.field("status") == "unknown"
    }

    /// Whether it is an ending or a result with this outcome.
    pub(crate) fn has_outcome(&self, outcome: &str) -> bool {
        (self.is("turn.ended") || self.is("result")) && self.field("outcome") == outcome
    }
}

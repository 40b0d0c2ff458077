//! The JSON Schema of events, derived from their payloads.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{Event, EventBody};

/// How to describe one kind of event. See [`Event::schema_with`].
#[derive(Clone, Copy, Debug)]
pub struct EventSchema {
    kind: &'static str,
    is_stored: bool,
    payload: fn(&mut SchemaGenerator) -> Schema,
}

impl EventSchema {
    /// A stored event of `kind`, with the fields of `T`.
    pub fn stored<T: JsonSchema>(kind: &'static str) -> Self {
        Self { kind, is_stored: true, payload: T::json_schema }
    }

    pub(super) fn live<T: JsonSchema>(kind: &'static str) -> Self {
        Self { is_stored: false, ..Self::stored::<T>(kind) }
    }

    fn describe(&self, generator: &mut SchemaGenerator) -> Value {
        let mut schema = (self.payload)(generator).to_value();
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        let properties = &mut schema["properties"];
        properties["type"] = json!({ "type": "string", "const": self.kind });
        properties["session"] = json!({ "type": "string" });
        properties["turn"] = json!({ "type": "integer" });
        required.extend([json!("type"), json!("session")]);
        if self.is_stored {
            properties["seq"] = json!({ "type": "integer" });
            properties["at"] = json!({ "type": "string", "format": "date-time" });
            required.extend([json!("seq"), json!("at")]);
        }
        schema["required"] = required.into();
        schema["title"] = self.kind.into();
        schema
    }
}

impl Event {
    /// The schema of an event, which also types these `custom` kinds.
    pub fn schema_with(generator: &mut SchemaGenerator, custom: &[EventSchema]) -> Schema {
        let kinds = [&EventBody::schemas(), custom].concat();
        let names: Vec<_> = kinds.iter().map(|known| known.kind).collect();
        let mut choices: Vec<_> = kinds.iter().map(|known| known.describe(generator)).collect();
        // It declares no `properties`, so that a generated union can still be narrowed by `type`.
        choices.push(json!({
            "description": "An event of the host, of another plugin or of a later release. Ignore those that you do not know.",
            "type": "object",
            "required": ["type", "session"],
            "not": { "properties": { "type": { "enum": names } } },
        }));
        json_schema!({ "description": "Something that happened in a session.", "oneOf": choices })
    }
}

impl JsonSchema for Event {
    fn schema_name() -> Cow<'static, str> {
        "Event".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Self::schema_with(generator, &[])
    }
}

//! Typed output. Servers silently ignore schemas, so the model is told in words and its reply is validated here.

use std::sync::Arc;

use keelwork_core::{Result, turn::Turn};
use keelwork_support::reply::{find_json, find_json_text, without_reasoning};
use keelwork_support::schema::Validator;
use serde_json::Value;

/// How the tags and tokens begin that end a model's reasoning.
const CLOSERS: [&str; 3] = ["</", "[/", "<|"];
/// How many brackets after a code block are tried as the start of another answer.
const MAX_STARTS: usize = 32;

pub(crate) fn instruction(schema: &Value) -> String {
    format!("When you are ready to answer, reply with only JSON that fits this JSON Schema:\n{schema}")
}

/// The turn's output schema, compiled. Whoever admitted the turn may have compiled it already.
pub(crate) fn validator(turn: &Turn) -> Result<Option<Arc<Validator>>> {
    let Some(schema) = turn.info().started.settings.output_schema.as_deref() else { return Ok(None) };
    match turn.ports().get::<Validator>().filter(|validator| validator.schema() == schema) {
        Some(validator) => Ok(Some(validator.clone())),
        None => Ok(Some(Arc::new(Validator::with_formats(schema)?))),
    }
}

/// A reply's JSON, which fits the schema.
pub(crate) struct Output {
    pub(crate) value: Arc<Value>,
    /// The model's own text, unless the value had to be repaired.
    pub(crate) json: String,
}

impl Output {
    /// The output in `reply`, or why it has none that fits the schema.
    pub(crate) fn read(validator: &Validator, reply: &str) -> Result<Self, String> {
        let json = find_json_text(reply)?;
        let value = find_json(&json)?;
        if json != reply.trim() && may_be_a_draft(validator, reply, &json, &value) {
            return Err("it goes on after its code block, so that may be only a draft".into());
        }
        if validator.is_valid(&value) {
            return Ok(Self { value: Arc::new(value), json });
        }
        match validator.repair(&value) {
            Some(repaired) => Ok(Self { json: repaired.to_string(), value: Arc::new(repaired) }),
            None => Err(validator.violations(&value).iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")),
        }
    }
}

/// Whether `json`, which spells `value`, is from a code block that is followed by the end of reasoning or by a different
/// answer.
fn may_be_a_draft(validator: &Validator, reply: &str, json: &str, value: &Value) -> bool {
    let answer = without_reasoning(reply);
    let Some((_, after)) = answer.rsplit_once("```").filter(|_| answer != json) else { return false };
    let starts = after.match_indices(['{', '[']).take(MAX_STARTS);
    let mut later =
        starts.filter_map(|(at, _)| serde_json::Deserializer::from_str(&after[at..]).into_iter().next()?.ok());
    CLOSERS.iter().any(|closer| after.contains(closer))
        || later.any(|other: Value| other != *value && validator.is_valid(&other))
}

//! Typed output. Servers silently ignore schemas, so the model is told in words and its reply is validated here.

use std::sync::Arc;

use keelwork_core::{Result, json};
use keelwork_support::schema::Validator;
use serde_json::Value;

pub(crate) fn instruction(schema: &Value) -> String {
    format!("When you are ready to answer, reply with only JSON that fits this JSON Schema:\n{schema}")
}

/// A reply's JSON, which fits the schema.
pub(crate) struct Output {
    pub(crate) value: Arc<Value>,
    /// The model's own text, unless the value had to be repaired.
    pub(crate) json: String,
}

impl Output {
    /// The output in `reply`, or why it has none that fits `schema`. It fails only if the schema is invalid.
    pub(crate) fn read(schema: &Value, reply: &str) -> Result<Result<Self, String>> {
        Validator::with_formats(schema).map(|validator| Self::checked(&validator, reply))
    }

    fn checked(validator: &Validator, reply: &str) -> Result<Self, String> {
        let json = json::find_text(reply)?;
        let value = json::find(&json)?;
        if validator.is_valid(&value) {
            return Ok(Self { value: Arc::new(value), json });
        }
        match validator.repair(&value) {
            Some(repaired) => Ok(Self { json: repaired.to_string(), value: Arc::new(repaired) }),
            None => Err(validator.violations(&value).iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")),
        }
    }
}

//! Typed output. Servers silently ignore schemas, so the model is told in words and its reply is validated here.

use keelwork_core::{Result, json};
use keelwork_support::schema::Validator;
use serde_json::Value;

pub(crate) fn instruction(schema: &Value) -> String {
    format!("When you are ready to answer, reply with only JSON that fits this JSON Schema:\n{schema}")
}

pub(crate) fn correction(mismatch: &str) -> String {
    format!("That reply does not fit the schema: {mismatch}. Reply again with only the corrected JSON.")
}

/// Why `reply` does not fit `schema`, if it does not.
pub(crate) fn mismatch(schema: &Value, reply: &str) -> Result<Option<String>> {
    let validator = Validator::with_formats(schema)?;
    Ok(match json::find(reply) {
        Err(cause) => Some(cause),
        Ok(value) => {
            validator.violations(&value).iter().map(ToString::to_string).reduce(|all, next| all + "; " + &next)
        }
    })
}

//! Mending the slips of weaker models, only where the schema rejects a value and the meaning is certain.

use std::collections::HashSet;

use keelwork_core::json;
use serde_json::{Map, Value};

use super::Validator;
use super::fault::{Cause, Fault};

/// A repair can uncover more slips, as in a list that is a string and holds numbers that are strings.
const MAX_ROUNDS: usize = 8;
/// The keys under which other agents' tools take a remark on why a call is made.
const REMARKS: [&str; 8] =
    ["description", "explanation", "justification", "purpose", "rationale", "reason", "reasoning", "thought"];

pub(super) fn repair(validator: &Validator, value: &Value) -> Option<Value> {
    if json::is_too_deep(value) || validator.is_valid(value) {
        return None;
    }
    let mut declared = HashSet::new();
    collect_property_names(&validator.schema, &mut declared);
    let mut value = value.clone();
    for _ in 0..MAX_ROUNDS {
        let mut changed = false;
        for fault in validator.faults(&value) {
            changed |= unquote(&mut value, &fault).or_else(|| leave_out(&mut value, &fault, &declared)).is_some();
        }
        if !changed || json::is_too_deep(&value) {
            return None;
        }
        if validator.is_valid(&value) {
            return Some(value);
        }
    }
    None
}

/// Replaces a string that is not allowed by the JSON value that it spells.
fn unquote(value: &mut Value, fault: &Fault) -> Option<()> {
    if !matches!(fault.cause, Cause::Type(_) | Cause::Values(_) | Cause::Form(_)) {
        return None;
    }
    let part = value.pointer_mut(&fault.at)?;
    let text = part.as_str()?.trim();
    *part = match serde_json::from_str(text) {
        // Python's spelling.
        Err(_) if text == "True" => true.into(),
        Err(_) if text == "False" => false.into(),
        Err(_) | Ok(Value::String(_)) => return None,
        // An integer too large for 64 bits would lose digits.
        Ok(Value::Number(number)) if number.is_f64() && !text.contains(['.', 'e', 'E']) => return None,
        Ok(spelt) => spelt,
    };
    Some(())
}

/// Removes a field that says nothing.
fn leave_out(value: &mut Value, fault: &Fault, declared: &HashSet<&str>) -> Option<()> {
    let (parent, key) = fault.parent_and_key()?;
    let object = value.pointer_mut(parent)?.as_object_mut()?;
    let says_nothing = match (object.get(&key)?, &fault.cause) {
        (Value::Null, Cause::UnknownKey(_)) => true,
        // In a map, whose keys the schema does not declare, a null may be a request to delete the entry.
        (Value::Null, _) => declared.contains(key.as_str()),
        (Value::String(_), Cause::UnknownKey(known)) => parent.is_empty() && is_remark(&key, object, known),
        _ => false,
    };
    says_nothing.then(|| object.retain(|other, _| *other != key))
}

/// Whether the text under the unknown `key` is about the call, and not content for one of the `known` fields.
fn is_remark(key: &str, object: &Map<String, Value>, known: &[(String, Value)]) -> bool {
    let takes_text = |types: &Value| match types {
        Value::Array(types) => types.iter().any(|it| it == "string"),
        only => only.is_null() || only == "string",
    };
    let has_unset_text = known.iter().any(|(name, types)| takes_text(types) && !object.contains_key(name));
    REMARKS.contains(&key) && (object.contains_key("command") || !has_unset_text)
}

fn collect_property_names<'a>(schema: &'a Value, names: &mut HashSet<&'a str>) {
    names.extend(schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str));
    let fields = schema.as_object().into_iter().flat_map(Map::values);
    for inner in fields.chain(schema.as_array().into_iter().flatten()) {
        collect_property_names(inner, names);
    }
}

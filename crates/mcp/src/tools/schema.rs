//! Making a server's input schema one that providers and the gate accept.
//!
//! What cannot be kept is loosened. The server still checks its arguments, so a looser schema costs only a later error.

use std::collections::BTreeSet;

use keelwork_core::json;
use keelwork_support::schema::Validator;
use serde_json::{Map, Value, json};

use crate::text::bounded;

type Object = Map<String, Value>;

const MAX_BYTES: usize = 64 << 10;
/// The most subschemas that are merged into the top level. References can form cycles.
const MAX_MERGED: usize = 128;
const MAX_OUTLINE_DESCRIPTION_BYTES: usize = 200;
/// Providers refuse these at the top level.
const REFUSED: [&str; 11] = ["anyOf", "oneOf", "allOf", "$ref", "not", "enum", "const", "if", "then", "else", "$id"];

pub(super) fn acceptable(given: &Value) -> Value {
    let mut given = given.clone();
    if is_small(&given) {
        drop_unusable_patterns(&mut given);
    }
    let given = &given;
    let mut schema = given.as_object().cloned().unwrap_or_default();
    // A schema that is too large to be kept is not worth copying many times.
    let fields = Fields::of(given, given, &mut if is_small(given) { MAX_MERGED } else { 2 });
    if ["anyOf", "oneOf", "allOf", "$ref"].iter().any(|key| schema.contains_key(*key)) {
        schema.remove("unevaluatedProperties");
    }
    schema.retain(|key, _| !REFUSED.contains(&key.as_str()) && key != "required");
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), fields.properties.clone().into());
    if !fields.required.is_empty() {
        schema.insert("required".into(), json!(fields.required));
    }
    let schema = Value::Object(schema);
    if is_usable(&schema) {
        return schema;
    }
    // Mend only the properties that are at fault, and if that is not enough, all of them.
    let mend = |keeps: &dyn Fn(&Value) -> bool| {
        let each = |(name, field): (&String, &Value)| {
            (name.clone(), if keeps(field) { field.clone() } else { outline(field) })
        };
        let properties: Object = fields.properties.iter().map(each).collect();
        Some(json!({"type": "object", "properties": properties, "required": fields.required})).filter(is_usable)
    };
    let mended = is_small(&schema).then(|| mend(&is_usable)).flatten();
    mended.or_else(|| mend(&|_| false)).unwrap_or_else(|| json!({"type": "object"}))
}

/// Schemas made from JavaScript often have look-ahead in the patterns of addresses and dates.
fn drop_unusable_patterns(schema: &mut Value) {
    match schema {
        Value::Object(fields) => fields.retain(|key, field| {
            if !["const", "enum", "default", "examples"].contains(&key.as_str()) {
                drop_unusable_patterns(field);
            }
            key != "pattern" || field.as_str().is_none_or(is_portable)
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_unusable_patterns),
        _ => {}
    }
}

/// Whether providers take `pattern`. Some refuse look-around, back-references and Unicode classes.
fn is_portable(pattern: &str) -> bool {
    const REFUSED: [&str; 8] = ["(?=", "(?!", "(?<=", "(?<!", r"\1", r"\k<", r"\p{", r"\P{"];
    !REFUSED.iter().any(|syntax| pattern.contains(syntax)) && is_usable(&json!({"pattern": pattern}))
}

fn is_small(schema: &Value) -> bool {
    !json::is_too_deep(schema) && schema.to_string().len() <= MAX_BYTES
}

fn is_usable(schema: &Value) -> bool {
    is_small(schema) && Validator::new(schema).is_ok()
}

/// A property's type and the start of its description.
fn outline(field: &Value) -> Value {
    let is_known = |name: &&str| ["string", "number", "integer", "boolean", "array", "object"].contains(name);
    let kind = field["type"].as_str().filter(is_known).map(|name| ("type", name.to_owned()));
    let words = field["description"].as_str().map(|text| ("description", bounded(text, MAX_OUTLINE_DESCRIPTION_BYTES)));
    kind.into_iter().chain(words).collect()
}

/// The properties of an object, wherever in its branches they are declared.
#[derive(Default)]
struct Fields {
    properties: Object,
    required: BTreeSet<String>,
}

impl Fields {
    fn of(schema: &Value, root: &Value, budget: &mut usize) -> Self {
        let Some(left) = budget.checked_sub(1) else { return Self::default() };
        *budget = left;
        let items = |key: &str| schema[key].as_array().into_iter().flatten();
        let mut fields = Self {
            properties: schema["properties"].as_object().cloned().unwrap_or_default(),
            required: items("required").filter_map(Value::as_str).map(Into::into).collect(),
        };
        let referred = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
        for part in referred.into_iter().chain(items("allOf")) {
            fields.and(Self::of(part, root, budget));
        }
        for key in ["anyOf", "oneOf"] {
            let branches = items(key).filter(|branch| branch["type"] != "null");
            let either = branches.map(|branch| Self::of(branch, root, budget)).reduce(Self::or);
            fields.and(either.unwrap_or_default());
        }
        fields
    }

    fn and(&mut self, other: Self) {
        self.required.extend(other.required);
        for (name, field) in other.properties {
            self.properties.entry(name).or_insert(field);
        }
    }

    fn or(mut self, other: Self) -> Self {
        self.required.retain(|name| other.required.contains(name));
        for (name, field) in other.properties {
            let merged = match self.properties.remove(&name) {
                Some(Value::Object(mut own)) if own.len() == 1 && own.get("anyOf").is_some_and(Value::is_array) => {
                    let forms = own["anyOf"].as_array_mut().filter(|forms| !forms.contains(&field));
                    forms.into_iter().for_each(|forms| forms.push(field.clone()));
                    own.into()
                }
                Some(own) if own != field => json!({"anyOf": [own, field]}),
                _ => field,
            };
            self.properties.insert(name, merged);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_schema_is_left_alone() {
        let schema = json!({
            "$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "additionalProperties": false,
            "properties": {"at": {"$ref": "#/definitions/pair"}}, "required": ["at"],
            "definitions": {"pair": {"items": [{"type": "number"}, {"type": "number"}]}},
        });
        assert_eq!(acceptable(&schema), schema);
    }

    #[test]
    fn anything_that_says_nothing_becomes_an_open_object() {
        for schema in
            [json!(null), json!(true), json!({}), json!({"$ref": "#"}), json!({"properties": [], "required": 1})]
        {
            assert_eq!(acceptable(&schema), json!({"type": "object", "properties": {}}), "{schema}");
        }
    }

    #[test]
    fn branches_are_merged_and_only_what_all_require_is_required() {
        let branch = |op, key: &str| json!({"properties": {"op": {"const": op}, key: {}}, "required": ["op", key]});
        let given = json!({
            "oneOf": [branch(1, "a"), {"$ref": "#/$defs/b"}, branch(3, "a"), {"type": "null"}],
            "$defs": {"b": branch(2, "b")},
        });
        let schema = acceptable(&given);
        let ops = json!({"anyOf": [{"const": 1}, {"const": 2}, {"const": 3}]});
        assert_eq!(schema["properties"], json!({"op": ops, "a": {}, "b": {}}));
        assert_eq!((&schema["required"], schema.get("oneOf")), (&json!(["op"]), None));
    }

    #[test]
    fn only_the_invalid_properties_are_loosened() {
        let schema = acceptable(&json!({"properties": {
            "good": {"enum": ["x"]},
            "old": {"type": "string", "required": true},
            "odd": {"type": "file", "description": "A file"},
        }}));
        let expected = json!({"good": {"enum": ["x"]}, "old": {"type": "string"}, "odd": {"description": "A file"}});
        assert_eq!(schema["properties"], expected);
    }

    #[test]
    fn pattern_that_cannot_be_checked_is_all_that_is_lost() {
        let to = |address| json!({"to": {"items": address}, "pattern": {"pattern": "^a"}});
        let schema = acceptable(&json!({"properties": to(json!({"type": "string", "pattern": "^(?!-).+@"}))}));
        assert_eq!(schema["properties"], to(json!({"type": "string"})));
    }

    #[test]
    fn huge_schema_keeps_its_outline() {
        let schema = acceptable(&json!({"properties": {"a": {"type": "string", "title": "x".repeat(MAX_BYTES)}}}));
        assert_eq!(schema["properties"], json!({"a": {"type": "string"}}));
    }
}

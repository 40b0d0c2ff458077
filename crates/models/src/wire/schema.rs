//! JSON Schemas in the forms that providers take. The caller validates against the original.

use std::collections::BTreeMap;

use keelwork_core::tool::ToolDefinition;
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// The one property of a [`wrapped`] schema.
const WRAPPER: &str = "final_answer";
const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// The keywords that every provider's constrained decoding knows.
const STRUCTURAL: [&str; 10] =
    ["type", "properties", "required", "items", "enum", "const", "anyOf", "$ref", "$defs", "description"];

fn for_each_subschema(schema: &mut Object, visit: &mut dyn FnMut(&mut Value)) {
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => named.values_mut().for_each(&mut *visit),
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter_mut().for_each(&mut *visit);
            }
            ("items", schema) | ("additionalProperties", schema @ Value::Object(_)) => visit(schema),
            _ => {}
        }
    }
}

fn has_type(schema: &Object, name: &str) -> bool {
    schema
        .get("type")
        .is_some_and(|given| given == name || given.as_array().is_some_and(|all| all.contains(&name.into())))
}

/// `schema` with no `$schema`, no bare `true`, and `items` for every array.
pub(super) fn tidy(schema: &Value) -> Value {
    fn visit(schema: &mut Value) {
        if *schema == Value::Bool(true) {
            *schema = json!({});
        }
        let Some(schema) = schema.as_object_mut() else { return };
        schema.remove("$schema");
        if has_type(schema, "array") {
            schema.entry("items").or_insert_with(|| json!({}));
        }
        for_each_subschema(schema, &mut visit);
    }
    let mut schema = schema.clone();
    visit(&mut schema);
    schema
}

/// A tool's parameters with a plain object at the root. The properties of an enum's variants are offered side by side.
pub(super) fn parameters(schema: &Value) -> Value {
    let Value::Object(mut root) = tidy(schema) else { return json!({"type": "object", "properties": {}}) };
    let mut choices = BTreeMap::<String, Vec<Value>>::new();
    for keyword in COMBINATORS {
        let Some(Value::Array(branches)) = root.remove(keyword) else { continue };
        for (name, form) in branches.iter().filter_map(|branch| branch["properties"].as_object()).flatten() {
            let forms = choices.entry(name.clone()).or_default();
            if !forms.contains(form) {
                forms.push(form.clone());
            }
        }
    }
    root.insert("type".into(), "object".into());
    if let Value::Object(properties) = root.entry("properties").or_insert_with(|| json!({})) {
        for (name, mut forms) in choices {
            properties.entry(name).or_insert(if forms.len() == 1 { forms.remove(0) } else { json!({"anyOf": forms}) });
        }
    }
    root.into()
}

/// A tool's parameters, and whether they are in strict form. They are if that is `wanted` and `close` finds one.
pub(super) fn for_tool(tool: &ToolDefinition, wanted: bool, close: fn(&Value) -> Option<Value>) -> (Value, bool) {
    match wanted.then(|| close(tool.parameters())).flatten() {
        Some(closed) => (closed, true),
        None => (parameters(tool.parameters()), false),
    }
}

/// Whether the root is an object and nothing else, as OpenAI and Anthropic demand of an output schema.
pub(super) fn is_plain_object(schema: &Value) -> bool {
    schema["type"] == "object" && COMBINATORS.iter().all(|keyword| schema.get(keyword).is_none())
}

/// An object whose one property fits `schema`, which may be that of an enum or a list. `None` if it is an object
/// already, or refers to its own root.
pub(super) fn wrapped(schema: &Value) -> Option<Value> {
    let mut inner = tidy(schema);
    let refers_to_root = |schema: &Object| {
        schema.get("$ref").and_then(Value::as_str).is_some_and(|place| !place.starts_with("#/$defs/"))
    };
    if is_plain_object(&inner) || count(&mut inner, refers_to_root) > 0 {
        return None;
    }
    let definitions = inner.as_object_mut()?.remove("$defs");
    let mut outer = json!({"type": "object", "properties": {WRAPPER: inner}, "required": [WRAPPER]});
    if let Some(definitions) = definitions {
        outer["$defs"] = definitions;
    }
    Some(outer)
}

/// Where the value begins in an answer to a [`wrapped`] schema. `None` if it has not begun, or the answer is not in that
/// form.
pub(super) fn wrapped_value_start(answer: &str) -> Option<usize> {
    let key = answer.trim_start().strip_prefix('{')?.trim_start().strip_prefix('"')?;
    let value = key.strip_prefix(WRAPPER)?.strip_prefix('"')?.trim_start().strip_prefix(':')?.trim_start();
    (!value.is_empty()).then(|| answer.len() - value.len())
}

/// Turns each `enum` whose `type` is a list into a union with a branch for each type, which is how Anthropic takes it.
pub(super) fn split_mixed_enums(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    for_each_subschema(schema, &mut split_mixed_enums);
    let (Some(Value::Array(types)), Some(Value::Array(values))) = (schema.get("type"), schema.get("enum")) else {
        return;
    };
    let branches = types.iter().filter_map(|name| {
        let values: Vec<_> = values.iter().filter(|value| is_of_type(value, name)).collect();
        let branch = if name == "null" { json!({"type": name}) } else { json!({"type": name, "enum": values}) };
        (!values.is_empty()).then_some(branch)
    });
    let branches = branches.collect();
    schema.retain(|keyword, _| keyword == "description");
    schema.insert("anyOf".into(), branches);
}

fn is_of_type(value: &Value, name: &Value) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && !number.is_f64()),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

/// `schema` for strict decoding: objects closed, every property required, and bounds and formats left out. `None` if
/// that would shut out answers that matter, as it would for a map, a tuple, a value of any type, or a property that may
/// be absent but not null.
pub(super) fn strict(schema: &Value) -> Option<Value> {
    fn close(schema: &mut Value) -> bool {
        let Some(schema) = schema.as_object_mut() else { return false };
        if let Some(branches) = schema.remove("oneOf") {
            schema.insert("anyOf".into(), branches);
        }
        let is_object = has_type(schema, "object");
        let is_open = match schema.get("additionalProperties") {
            Some(rest) => *rest != false,
            None => is_object && !schema.contains_key("properties"),
        };
        let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.contains_key(*keyword));
        if is_open
            || has_property_that_needs_absence(schema)
            || has(&["allOf", "prefixItems", "patternProperties", "definitions"])
            || !has(&["type", "enum", "const", "anyOf", "$ref"])
            || (is_object && has(&["anyOf"]))
        {
            return false;
        }
        let is_reference = has(&["$ref"]);
        schema
            .retain(|keyword, _| if is_reference { keyword == "$ref" } else { STRUCTURAL.contains(&keyword.as_str()) });
        if is_object && !is_reference {
            let properties = schema.entry("properties").or_insert_with(|| json!({}));
            let names: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).cloned().collect();
            schema.insert("required".into(), names.into());
            schema.insert("additionalProperties".into(), false.into());
        }
        let mut closed = true;
        for_each_subschema(schema, &mut |inner| closed &= close(inner));
        closed
    }
    let mut schema = tidy(schema);
    (is_plain_object(&schema) && close(&mut schema)).then_some(schema)
}

fn has_property_that_needs_absence(schema: &Object) -> bool {
    let required = schema.get("required").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let required: std::collections::HashSet<_> = required.iter().filter_map(Value::as_str).collect();
    let mut properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    properties.any(|(name, property)| !required.contains(name.as_str()) && !is_nullable(property))
}

fn is_nullable(schema: &Value) -> bool {
    let Some(fields) = schema.as_object() else { return false };
    let mut branches = ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    match schema["enum"].as_array() {
        Some(values) => values.contains(&Value::Null),
        None => has_type(fields, "null") || branches.any(is_nullable),
    }
}

/// The `name`, `schema` and `strict` of OpenAI's `json_schema` format, if it can carry `schema` at all.
pub(super) fn openai_format(schema: &Value) -> Option<Value> {
    let (strict, schema) = match strict(schema) {
        Some(closed) => (true, closed),
        None if is_plain_object(schema) => (false, parameters(schema)),
        None => return None,
    };
    Some(json!({"name": "output", "strict": strict, "schema": schema}))
}

/// How many schemas `test` holds for, among `schema` and those within it.
pub(super) fn count(schema: &mut Value, test: fn(&Object) -> bool) -> usize {
    let Some(schema) = schema.as_object_mut() else { return 0 };
    let mut found = usize::from(test(schema));
    for_each_subschema(schema, &mut |inner| found += count(inner, test));
    found
}

/// `schema` for Gemini, which knows no `const` and allows nothing beside a `$ref`.
pub(super) fn for_gemini(schema: &Value) -> Value {
    fn visit(schema: &mut Value) {
        let Some(schema) = schema.as_object_mut() else { return };
        if let Some(only) = schema.remove("const").filter(|only| only.is_string() || only.is_number()) {
            schema.insert("enum".into(), json!([only]));
        }
        if schema.contains_key("$ref") {
            schema.retain(|keyword, _| keyword.starts_with('$'));
        }
        for_each_subschema(schema, &mut visit);
    }
    let mut schema = tidy(schema);
    visit(&mut schema);
    schema
}

//! A call's arguments, whole and exact, in a form that a person can read.

use serde_json::Value;

use crate::terminal::shield;

/// A line for each value, and a block for text that JSON would clutter with escapes. Only a block's lines begin with a
/// bar, so no value can pass for another argument.
pub(super) fn exact(arguments: &Value) -> String {
    let mut lines = Vec::new();
    add(&mut lines, "", arguments);
    lines.join("\n")
}

fn add(lines: &mut Vec<String>, path: &str, value: &Value) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            // Short values lead, such as a path before its content, and what is replaced precedes what replaces it.
            let mut fields: Vec<_> = fields.iter().collect();
            fields
                .sort_by_key(|(key, value)| (*key == "new", value.is_array() || value.is_object() || is_block(value)));
            for (key, value) in fields {
                let is_word = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                let key = if is_word { key.clone() } else { json(&key.as_str().into()) };
                add(lines, &if path.is_empty() { key } else { format!("{path}.{key}") }, value);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().for_each(|(index, item)| add(lines, &format!("{path}[{index}]"), item));
        }
        Value::String(text) if is_block(value) => {
            lines.push(format!("  {path}:"));
            lines.extend(text.split_inclusive('\n').map(block_line));
        }
        _ if path.is_empty() => lines.push(format!("  {}", json(value))),
        _ => lines.push(format!("  {path}: {}", json(value))),
    }
}

fn is_block(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains(['\n', '"', '\\']))
}

/// The line as it is, with its end marked. One that a terminal would not show as it is has another bar, and is JSON.
fn block_line(line: &str) -> String {
    let body = line.strip_suffix('\n').unwrap_or(line);
    if body.contains('↵') || shield::text(body) != body || shield::json(body) != body {
        format!("    ┆ {}", json(&line.into()))
    } else {
        format!("    │ {}", line.replace('\n', "↵"))
    }
}

fn json(value: &Value) -> String {
    shield::json(&value.to_string())
}

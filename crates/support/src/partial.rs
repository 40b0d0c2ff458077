//! Reading JSON whose end has not been written yet.

use serde_json::Value;

use crate::reply::without_reasoning;

/// The value that an unfinished `reply` holds so far, if it has begun one. It may be in a code fence, and follow
/// reasoning.
///
/// Objects and arrays have the members that have begun, and a string has the characters that are whole. A number is
/// left out until it ends, since `1` may become `15`. So a later value only adds to an earlier one.
///
/// ```
/// use keelwork_support::partial::partial_json;
///
/// let so_far = partial_json(r#"{"tags": ["a", "b"], "name": "Ad"#);
/// assert_eq!(so_far, Some(serde_json::json!({"tags": ["a", "b"], "name": "Ad"})));
/// ```
pub fn partial_json(reply: &str) -> Option<Value> {
    let is_json = |text: &str| text.starts_with(['{', '[', '"']) && !text.starts_with("[THINK]");
    let answer = if is_json(reply.trim_start()) { reply.trim_start().into() } else { without_reasoning(reply) };
    let json = if is_json(&answer) { &answer } else { answer.split_once("```")?.1.split_once('\n')?.1.trim_start() };
    serde_json::from_str(&closed(json)).ok()
}

/// The longest start of `json` that can be closed, closed.
fn closed(json: &str) -> String {
    // The closing bracket of each open object and array. Every change to it is also a place to cut.
    let mut closers = Vec::new();
    let mut end = 0;
    let mut quote = "";
    let mut expects_key = false;
    let mut at = 0;
    while let Some(&byte) = json.as_bytes().get(at) {
        at += 1;
        match byte {
            b'{' | b'[' => {
                closers.push(if byte == b'{' { '}' } else { ']' });
                expects_key = byte == b'{';
                end = at;
            }
            b'}' | b']' => {
                closers.pop();
                end = at;
            }
            b',' => {
                expects_key = closers.last() == Some(&'}');
                end = at - 1;
            }
            b':' => expects_key = false,
            b'"' => {
                let (length, is_whole) = string_length(&json[at..]);
                at += length;
                if !expects_key {
                    end = at;
                    quote = if is_whole { "" } else { "\"" };
                }
                if !is_whole {
                    break;
                }
            }
            _ => {}
        }
        if closers.is_empty() {
            break;
        }
    }
    json[..end].chars().chain(quote.chars()).chain(closers.into_iter().rev()).collect()
}

/// The bytes of the string whose content begins `rest`, and whether its closing quote is among them. An escape that is
/// cut short does not count, and nor does half a surrogate pair.
fn string_length(rest: &str) -> (usize, bool) {
    let bytes = rest.as_bytes();
    let mut at = 0;
    loop {
        let step = match &bytes[at..] {
            [] => return (at, false),
            [b'"', ..] => return (at + 1, true),
            [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..] => 12,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
        if step > 1 && !rest.is_char_boundary(at + step) {
            return (at, false);
        }
        at += step;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether `later` has all that `earlier` has, unchanged.
    fn extends(later: &Value, earlier: &Value) -> bool {
        match (later, earlier) {
            (Value::String(later), Value::String(earlier)) => later.starts_with(earlier),
            (Value::Array(later), Value::Array(earlier)) => {
                later.len() >= earlier.len() && later.iter().zip(earlier).all(|(a, b)| extends(a, b))
            }
            (Value::Object(later), Value::Object(earlier)) => {
                earlier.iter().all(|(key, b)| later.get(key).is_some_and(|a| extends(a, b)))
            }
            _ => later == earlier,
        }
    }

    #[test]
    fn every_start_of_a_reply_has_a_value_that_the_next_only_adds_to() {
        let json =
            r#"{"a\"}": [15, -2.5e3, true, null, {}, [], "x]"], "é": {"s": "é\n\u00e9\ud83d\ude00\\"}, "n": 70 }"#;
        for (before, after) in [("", ""), ("Here:\n```json\n", "\n```"), ("<think>{\"no\": 1}</think>\n", " bye")] {
            let reply = format!("{before}{json}{after}");
            let mut last = json!({});
            for end in (0..=reply.len()).filter(|end| reply.is_char_boundary(*end)) {
                let value = partial_json(&reply[..end]);
                assert_eq!(value.is_some(), end > before.len(), "{}", &reply[..end]);
                if let Some(value) = value {
                    assert!(extends(&value, &last), "{value} after {last}");
                    last = value;
                }
            }
            assert_eq!(last, serde_json::from_str::<Value>(json).unwrap());
        }
    }

    #[test]
    fn what_is_not_json_has_no_value() {
        for reply in ["", "Hello", "{oops}", "12", "]", &"[".repeat(10_000)] {
            assert_eq!(partial_json(reply), None, "{reply}");
        }
        assert_eq!(partial_json(r#"{"a": "\ué€€"}"#), Some(json!({"a": ""})));
        assert_eq!(partial_json(r#""a wor"#), Some(json!("a wor")));
    }
}

//! A server's request for input as a question, and the answer as the server expects it.

use keelwork_core::tool::Question;
use keelwork_support::http::Url;
use serde_json::{Map, Value, json};

use crate::{link::Link, oauth::is_private_channel};

const MAX_TEXT_BYTES: usize = 4096;

/// The parameters of an `elicitation/create`.
pub(super) struct Form<'a>(pub(super) &'a Value);

impl Form<'_> {
    /// One field is asked for by itself, and several as an object. With none, or with a page, the answer is yes or no.
    pub(super) fn question(&self, link: &Link) -> Result<Question, String> {
        let mut words = self.0["message"].as_str().unwrap_or_default().to_owned();
        for (name, field) in self.fields() {
            let about = field["description"].as_str().or(field["title"].as_str()).or(field["type"].as_str());
            words += &format!("\n- {name}: {}", about.unwrap_or_default());
            words.extend(choices(field).map(|choices| format!(" (from {choices})")));
            words.extend(field.get("default").map(|default| format!(" (by default {default})")));
        }
        let mut question =
            Question::new(format!("The MCP server {:?} asks: {}", link.name, link.clean(words, MAX_TEXT_BYTES)));
        question.schema = match self.fields().collect::<Vec<_>>()[..] {
            [] => json!({ "type": "boolean" }),
            [(_, field)] => with_plain_choices(field),
            _ => self.object_schema(),
        };
        if let Some(url) = self.0["url"].as_str() {
            let url = Url::parse(url).ok().filter(|url| is_private_channel(url) && url.scheme().starts_with("http"));
            let url = url.ok_or("it asked the user to open a page that is not an https address")?;
            question.text += &format!("\nOpen {url} first.");
            question.url = Some(url.into());
        }
        question.text += match question.schema["type"].as_str() {
            Some("boolean") => "\nAnswer true or false.",
            Some("object") => "\nAnswer with a JSON object that has these fields.",
            Some("array") => "\nAnswer with a JSON list.",
            _ => "",
        };
        Ok(question)
    }

    /// The `ElicitResult` for `answer`, which fits the question's schema. A field that it leaves out gets its default.
    pub(super) fn result(&self, answer: Option<&Value>) -> Value {
        let Some(answer) = answer else { return json!({ "action": "cancel" }) };
        let mut content = match self.fields().collect::<Vec<_>>()[..] {
            [] if *answer != true => return json!({ "action": "decline" }),
            [] if self.0["url"].is_string() => return json!({ "action": "accept" }),
            [] => Map::new(),
            [(name, _)] => Map::from_iter([(name.clone(), answer.clone())]),
            _ => answer.as_object().cloned().unwrap_or_default(),
        };
        for (name, default) in self.fields().filter_map(|(name, field)| Some((name, field.get("default")?))) {
            content.entry(name).or_insert_with(|| default.clone());
        }
        json!({ "action": "accept", "content": content })
    }

    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0["requestedSchema"]["properties"].as_object().into_iter().flatten()
    }

    fn object_schema(&self) -> Value {
        let properties = &self.0["requestedSchema"]["properties"];
        let required = self.0["requestedSchema"]["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let required: Vec<_> = required.filter(|name| properties[name].get("default").is_none()).collect();
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }
}

/// The only values that `field`, or each of its items, may have. A titled choice is a `const` in a list of schemas.
fn choices(field: &Value) -> Option<Value> {
    let field = field.get("items").unwrap_or(field);
    let titled = field["oneOf"].as_array().or(field["anyOf"].as_array());
    let titled = titled.map(|choices| choices.iter().map(|choice| choice["const"].clone()).collect());
    field.get("enum").cloned().or(titled)
}

/// `field` with its choices as an `enum`, which every front end shows as options.
fn with_plain_choices(field: &Value) -> Value {
    match choices(field).filter(|_| field["type"] == "string") {
        Some(choices) => json!({ "type": "string", "enum": choices }),
        None => field.clone(),
    }
}

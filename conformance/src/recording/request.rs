//! A request in the form in which it is stored and compared.

use std::{collections::BTreeMap, sync::Arc};

use keelwork_core::message::{Media, Message, MessageBody};
use keelwork_core::model::ModelRequest;
use serde_json::{Value, json};

use super::scrub::Scrubber;

/// JSON text with sorted keys, so that equal values are equal texts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Canonical(Arc<str>);

impl Canonical {
    pub(super) fn new(mut value: Value) -> Self {
        value.sort_all_objects();
        Self(value.to_string().into())
    }

    pub(super) fn value(&self) -> Value {
        // Only what is nested too deeply for the parser fails, and that is still compared as text.
        serde_json::from_str(&self.0).unwrap_or_else(|_| Value::from(&*self.0))
    }
}

/// What a model is shown. In this order, a conversation's requests follow each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Request {
    pub(super) messages: Vec<Canonical>,
    /// The system prompt, the tools, the settings and the output schema, by name.
    pub(super) context: BTreeMap<String, Canonical>,
}

impl Request {
    pub(super) fn of(request: &ModelRequest, scrubber: &Scrubber) -> Self {
        Self::with(request, &|value| Canonical::new(scrubber.request(value)))
    }

    pub(super) fn empty() -> Self {
        Self::with(&ModelRequest::default(), &Canonical::new)
    }

    /// How many messages the two start with alike.
    pub(super) fn shared_with(&self, other: &Self) -> usize {
        self.messages.iter().zip(&other.messages).take_while(|(ours, theirs)| ours == theirs).count()
    }

    fn with(request: &ModelRequest, store: &dyn Fn(Value) -> Canonical) -> Self {
        let mut settings = json!(request.settings);
        if !request.hosted_tools.is_empty() {
            settings["hosted_tools"] = json!(request.hosted_tools);
        }
        let context = [
            ("system", json!(request.system)),
            ("tools", json!(request.tools)),
            ("settings", settings),
            ("output_schema", json!(request.output_schema)),
        ];
        Self {
            messages: request.messages.iter().map(shown).map(store).collect(),
            context: context.into_iter().map(|(name, value)| (name.to_owned(), store(value))).collect(),
        }
    }
}

/// What no model reads is left out: usage, inbox keys, and a result's details for the host.
fn shown(message: &Message) -> Value {
    let parts = message.parts().map_media(Media::without_size);
    match message.body() {
        MessageBody::User(_) => json!({ "user": parts }),
        MessageBody::Assistant(_) => json!({ "assistant": parts }),
        MessageBody::Tool(result) => {
            json!({"tool": {"call": result.call, "name": result.tool, "status": result.status, "parts": parts}})
        }
    }
}

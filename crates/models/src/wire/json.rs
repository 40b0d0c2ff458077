//! Writing JSON text piece by piece.

use base64::Engine;
use keelwork_core::message::{Image, ToolCall};
use serde::Serialize;

/// JSON text under construction.
#[derive(Default)]
pub(super) struct Json(Vec<u8>);

impl Json {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// Adds text that is already JSON.
    pub(super) fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    /// Starts an item of a list with `json`, after a comma unless it is the first.
    pub(super) fn item(&mut self, json: &str) -> &mut Self {
        if !matches!(self.0.last(), None | Some(b'[')) {
            self.0.push(b',');
        }
        self.raw(json)
    }

    pub(super) fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).expect("strings and JSON values can be written to memory");
        self
    }

    /// Adds `,"name":value` unless the value is null.
    pub(super) fn optional(&mut self, name: &str, value: &serde_json::Value) -> &mut Self {
        if value.is_null() { self } else { self.raw(",\"").raw(name).raw("\":").value(value) }
    }

    /// Adds a call's arguments as an object, which providers insist on whatever the model wrote.
    pub(super) fn arguments(&mut self, call: &ToolCall) -> &mut Self {
        if call.arguments.is_object() {
            self.value(&call.arguments)
        } else {
            self.raw(r#"{"invalid_arguments":"#).value(&call.arguments).raw("}")
        }
    }

    /// Adds a string that holds [`Json::arguments`].
    pub(super) fn quoted_arguments(&mut self, call: &ToolCall) -> &mut Self {
        self.value(&String::from_utf8_lossy(&Self::with_capacity(128).arguments(call).0))
    }

    /// Adds an image's bytes as a string in base64.
    pub(super) fn base64(&mut self, image: &Image) -> &mut Self {
        self.raw("\"").encoded(image).raw("\"")
    }

    /// Adds an image as a string that holds a `data:` URL.
    pub(super) fn data_url(&mut self, image: &Image) -> &mut Self {
        self.raw("\"data:").raw(image.format().media_type()).raw(";base64,").encoded(image).raw("\"")
    }

    fn encoded(&mut self, image: &Image) -> &mut Self {
        let bytes = image.content().map_or(&[][..], |blob| blob.bytes());
        self.raw(&base64::engine::general_purpose::STANDARD.encode(bytes))
    }

    pub(super) fn finish(self) -> Box<[u8]> {
        self.0.into()
    }
}

//! Writing JSON text piece by piece.

use base64::Engine;
use keelwork_core::message::{Media, ToolCall};
use serde::Serialize;

/// JSON text under construction.
#[derive(Default)]
pub(super) struct Json {
    buffer: Vec<u8>,
    /// What lies before this is another text's.
    start: usize,
}

impl Json {
    /// A text that is written at the end of `buffer`.
    pub(super) fn after(buffer: Vec<u8>) -> Self {
        Self { start: buffer.len(), buffer }
    }

    pub(super) fn len(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Where the next byte goes in the whole buffer. No two places in a conversation have the same.
    pub(super) fn offset(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.buffer.truncate(self.start + length);
    }

    /// Adds text that is already JSON.
    pub(super) fn raw(&mut self, json: &str) -> &mut Self {
        self.buffer.extend_from_slice(json.as_bytes());
        self
    }

    /// Starts an item of a list with `json`, after a comma unless it is the first.
    pub(super) fn item(&mut self, json: &str) -> &mut Self {
        if !matches!(self.buffer[self.start..].last(), None | Some(b'[')) {
            self.buffer.push(b',');
        }
        self.raw(json)
    }

    pub(super) fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.buffer, value).expect("strings and JSON values can be written to memory");
        self
    }

    /// Adds a string as [`Json::value`] would, but copies each run that needs no escape whole.
    pub(super) fn text(&mut self, mut text: &str) -> &mut Self {
        const RUN: usize = 32;
        let is_special = |byte: &u8| (*byte < 0x20) | (*byte == b'"') | (*byte == b'\\');
        let is_plain = |run: &&[u8; RUN]| !run.iter().fold(false, |any, byte| any | is_special(byte));
        self.raw("\"");
        loop {
            let clear = text.as_bytes().as_chunks().0.iter().take_while(is_plain).count() * RUN;
            let Some(at) = text.as_bytes()[clear..].iter().position(is_special).map(|at| clear + at) else {
                return self.raw(text).raw("\"");
            };
            self.raw(&text[..at]);
            match text.as_bytes()[at] {
                b'"' => self.raw("\\\""),
                b'\\' => self.raw("\\\\"),
                b'\n' => self.raw("\\n"),
                b'\r' => self.raw("\\r"),
                b'\t' => self.raw("\\t"),
                0x08 => self.raw("\\b"),
                0x0c => self.raw("\\f"),
                control => self.raw(&format!("\\u{control:04x}")),
            };
            text = &text[at + 1..];
        }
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
        self.text(&String::from_utf8_lossy(&Self::after(Vec::with_capacity(128)).arguments(call).buffer))
    }

    /// Adds a file's bytes as a string in base64.
    pub(super) fn base64(&mut self, media: &Media) -> &mut Self {
        self.raw("\"").encoded(media).raw("\"")
    }

    /// Adds a file as a string that holds a `data:` URL.
    pub(super) fn data_url(&mut self, media: &Media) -> &mut Self {
        self.raw("\"data:").raw(&media.media_type().to_string()).raw(";base64,").encoded(media).raw("\"")
    }

    fn encoded(&mut self, media: &Media) -> &mut Self {
        let bytes = media.content().map_or(&[][..], |blob| blob.bytes());
        self.raw(&base64::engine::general_purpose::STANDARD.encode(bytes))
    }

    pub(super) fn finish(self) -> Box<[u8]> {
        self.buffer.into()
    }

    /// The buffer that it was written [after](Self::after), with the text at its end.
    pub(super) fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_as_serde_escapes_it_wherever_the_character_lies() {
        for character in ('\0'..='\u{80}').chain(['é', '😀']) {
            for before in 0..70 {
                let text = format!("{}{character}{}{character}", "a".repeat(before), "é".repeat(20));
                assert_eq!(Json::default().text(&text).buffer, serde_json::to_vec(&text).unwrap());
            }
        }
    }
}

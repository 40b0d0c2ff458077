//! A reply while it is written: its text is given out as soon as it is sure to be text, and its calls at the end.

use keelwork_core::Unique;
use keelwork_core::message::{Part, Parts, ToolCall};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{grammar::Calls, prompt::OPEN_CALLS};

pub(super) struct Draft {
    calls: Calls,
    text: String,
    /// What is not yet given out: part of a character, what may become the opening tag, or the calls.
    held: Vec<u8>,
}

impl Draft {
    pub(super) fn new(calls: Calls) -> Self {
        Self { calls, text: String::new(), held: Vec::new() }
    }

    /// Adds a token's bytes, and gives the new text.
    pub(super) fn push(&mut self, bytes: &[u8]) -> String {
        self.held.extend(bytes);
        let may_open = |place: &usize| self.held[*place..].iter().zip(OPEN_CALLS.as_bytes()).all(|(a, b)| a == b);
        let places = match self.calls {
            Calls::Anywhere => self.held.len(),
            Calls::AtTheStart if self.text.is_empty() => 1,
            Calls::AtTheStart | Calls::Nowhere => 0,
        };
        let end = (0..places).find(may_open).unwrap_or_else(|| self.held.len() - unfinished(&self.held));
        self.release(end)
    }

    /// The last of the text, and the whole reply. A call that is not whole is left out.
    pub(super) fn finish(mut self) -> (String, Parts) {
        let (last, calls) = match self.held.strip_prefix(OPEN_CALLS.as_bytes()) {
            Some(list) => (String::new(), whole_calls(list)),
            None if self.calls == Calls::AtTheStart && self.text.is_empty() => Default::default(),
            None => (self.release(self.held.len() - unfinished(&self.held)), Vec::new()),
        };
        let text = (!self.text.is_empty()).then(|| Part::text(self.text));
        (last, text.into_iter().chain(calls.into_iter().map(Part::ToolCall)).collect())
    }

    fn release(&mut self, end: usize) -> String {
        let new = String::from_utf8_lossy(&self.held[..end]).into_owned();
        self.held.drain(..end);
        self.text.push_str(&new);
        new
    }
}

/// How many bytes at the end are the start of a character.
fn unfinished(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(tail).is_err_and(|cause| cause.error_len().is_none()) { tail.len() } else { 0 }
}

fn whole_calls(mut list: &[u8]) -> Vec<ToolCall> {
    #[derive(Deserialize)]
    struct Written {
        name: String,
        arguments: Box<RawValue>,
    }

    let mut calls = Vec::new();
    while let [b'[' | b',', rest @ ..] = list {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<Written>();
        let Some(Ok(call)) = values.next() else { break };
        calls.push(ToolCall::parse(format!("call_{}", Unique::random()), call.name, call.arguments.get()));
        list = &rest[values.byte_offset()..];
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text and the number of calls, which must be the same however `reply` is cut into tokens.
    fn read(calls: Calls, reply: &[u8]) -> (String, usize) {
        let outcomes = (1..=reply.len()).map(|size| {
            let mut draft = Draft::new(calls);
            let heard: String = reply.chunks(size).map(|token| draft.push(token)).collect();
            let (last, parts) = draft.finish();
            assert_eq!(heard + &last, parts.text());
            (parts.text().into_owned(), parts.calls().count())
        });
        outcomes.reduce(|first, next| (first == next).then_some(first).expect("the cut changed the reply")).unwrap()
    }

    #[test]
    fn text_and_calls_are_told_apart_however_they_are_cut() {
        let one = r#"<tool_call>[{"name": "a", "arguments": {"b": "]</tool_call>"}}"#;
        let check = |calls, reply: &str, text: &str, count| {
            assert_eq!(read(calls, reply.as_bytes()), (text.to_owned(), count), "{reply}");
        };
        check(Calls::Anywhere, &format!("é <<tool 🙂<{one}]</tool_call>"), "é <<tool 🙂<", 1);
        check(Calls::Anywhere, "a <tool_c", "a <tool_c", 0);
        check(Calls::Anywhere, &format!(r#"{one}, {{"name": "a", "arguments": {{"#), "", 1);
        check(Calls::AtTheStart, r#""<tool_call>""#, r#""<tool_call>""#, 0);
        check(Calls::AtTheStart, "<tool_c", "", 0);
        check(Calls::Nowhere, one, one, 0);
    }

    #[test]
    fn bytes_that_are_no_character_are_replaced_and_a_cut_character_is_dropped() {
        assert_eq!(read(Calls::Nowhere, b"a\x80b\xf0\x9f"), ("a\u{fffd}b".to_owned(), 0));
    }
}

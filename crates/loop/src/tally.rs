//! What a turn's messages say about whether it is getting anywhere.
//!
//! It is a fold of the history, so a resumed turn counts on from where it was.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher};

use keelwork_core::message::{Message, MessageBody, Part, Refusal, ToolCall, ToolResult};

/// The sources of the notes that the loop adds to a conversation.
pub(crate) mod note {
    pub(crate) const NUDGE: &str = "loop.repeat";
    pub(crate) const SCHEMA: &str = "loop.schema";
    pub(crate) const MISMATCH: &str = "loop.mismatch";
    pub(crate) const REJECTED: &str = "loop.rejected";
    pub(crate) const NO_ANSWER: &str = "loop.no_answer";
    pub(crate) const COMPLETION: &str = "loop.completion";
    pub(crate) const DATA: &str = "loop.data";
    pub(crate) const DATE: &str = "loop.date";
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// How much of the turn has been read.
    read: usize,
    /// Every call with its result that the turn has had.
    seen: HashSet<u64>,
    /// Those since the last that was new, with how many replies have made each.
    recent: Vec<(u64, u32)>,
    pub(crate) nudged: bool,
    /// Replies in a row whose calls were all malformed.
    pub(crate) invalid_steps: u32,
    /// Replies that met the turn's limit of calls.
    pub(crate) steps_over_call_limit: u32,
    pub(crate) schema_given: bool,
    /// The last typed output had the wrong form, which no tool can help with.
    pub(crate) is_correcting_form: bool,
    /// Typed outputs that were sent back.
    pub(crate) wrong_outputs: u32,
    /// Replies that were sent back as empty or as a call in text, since the last real call.
    pub(crate) missing_answers: u32,
    /// Replies that a completion hook sent back.
    pub(crate) completion_refusals: u32,
}

impl Tally {
    /// Reads those of the turn's `messages` that are new.
    pub(crate) fn read(&mut self, messages: &[Message]) {
        for (index, message) in messages.iter().enumerate().skip(self.read) {
            match message.body() {
                MessageBody::User(message) => self.note(message.parts.first()),
                MessageBody::Assistant(reply) => {
                    let results = messages[index + 1..].iter().map_while(|message| match message.body() {
                        MessageBody::Tool(result) => Some(result),
                        _ => None,
                    });
                    self.batch(&reply.parts.calls().zip(results).collect::<Vec<_>>());
                }
                MessageBody::Tool(_) => {}
            }
        }
        self.read = messages.len();
    }

    /// The most replies that have made one call and had one result, with nothing new in between.
    pub(crate) fn repeats(&self) -> u32 {
        self.recent.iter().map(|(_, count)| *count).max().unwrap_or(0)
    }

    fn note(&mut self, part: Option<&Part>) {
        let source = if let Some(Part::Text(text)) = part { text.source.as_deref() } else { None };
        match source {
            Some(note::NUDGE) => self.nudged = true,
            Some(note::SCHEMA) => self.schema_given = true,
            Some(note::MISMATCH | note::REJECTED) => {
                self.wrong_outputs += 1;
                self.is_correcting_form = source == Some(note::MISMATCH);
            }
            Some(note::NO_ANSWER) => {
                self.missing_answers += 1;
                self.is_correcting_form = false;
            }
            Some(note::COMPLETION) => {
                self.completion_refusals += 1;
                self.is_correcting_form = false;
            }
            Some(_) => {}
            // A person has spoken, so the model starts afresh.
            None => {
                self.forget_repeats();
                self.invalid_steps = 0;
                self.is_correcting_form = false;
            }
        }
    }

    fn forget_repeats(&mut self) {
        self.recent.clear();
        self.nudged = false;
    }

    fn batch(&mut self, batch: &[(&ToolCall, &ToolResult)]) {
        if !batch.is_empty() {
            self.missing_answers = 0;
        }
        let all_invalid = !batch.is_empty() && batch.iter().all(|(_, result)| result.invalid);
        self.invalid_steps = if all_invalid { self.invalid_steps + 1 } else { 0 };
        self.steps_over_call_limit +=
            u32::from(batch.iter().any(|(_, result)| result.reason == Some(Refusal::CallLimit)));

        let mut marks: Vec<_> = batch.iter().map(|(call, result)| fingerprint(call, result)).collect();
        marks.sort_unstable();
        marks.dedup();
        if marks.iter().any(|mark| !self.seen.contains(mark)) {
            self.forget_repeats();
        }
        for mark in marks {
            self.seen.insert(mark);
            match self.recent.iter_mut().find(|(recent, _)| *recent == mark) {
                Some((_, count)) => *count += 1,
                None => self.recent.push((mark, 1)),
            }
        }
    }
}

fn fingerprint(call: &ToolCall, result: &ToolResult) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    (&call.name, &call.arguments, result.status, result.parts.text()).hash(&mut hasher);
    result.parts.media().for_each(|media| media.blob().hash(&mut hasher));
    hasher.finish()
}

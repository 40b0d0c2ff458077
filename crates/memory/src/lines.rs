//! The lines that stand for turns which are left out. They quote the user in full for as long as there is room.

use std::ops::Range;

use keelwork_core::message::{Message, MessageBody, UserMessage, fence};
use keelwork_support::estimate::{excerpt, fair_share, head, tokens};

use crate::stand_in::result_of;

/// The tokens that are quoted of a reply, or of a note that began a turn.
const GIST: u64 = 20;
/// A line is given up before the user's words in it are cut to fewer tokens than this, or than a quarter of the room.
const LEAST_WORDS: u64 = 256;
/// The most tools that a line names.
const MAX_TOOLS: usize = 4;
/// The most tokens that a line's end, an excerpt's gap and rounding add.
const SLACK: u64 = 8;

/// One turn in brief. It quotes no result.
pub(crate) struct Line {
    place: usize,
    /// All that the user said, as JSON strings.
    words: String,
    is_untrusted: bool,
    /// The tools that were used, and the start of the reply.
    outcome: String,
    word_tokens: u64,
    frame_tokens: u64,
}

impl Line {
    pub(crate) fn of(history: &[Message], turn: &Range<usize>) -> Self {
        let messages = &history[turn.clone()];
        let inputs = || {
            messages.iter().filter_map(|it| if let MessageBody::User(input) = it.body() { Some(input) } else { None })
        };
        let said: Vec<_> = inputs().filter(|input| !input.is_note()).map(|input| quoted(&words(input))).collect();
        let words = if said.is_empty() { gist(messages.first()) } else { said.join(", then ") };

        let results = messages.iter().filter_map(result_of).filter(|result| !result.invalid);
        let mut tools: Vec<_> = results.map(|result| &*result.tool).collect();
        tools.sort_unstable();
        tools.dedup();
        tools.truncate(MAX_TOOLS);
        let tools = if tools.is_empty() { String::new() } else { format!(", tools {}", tools.join(" ")) };
        let reply = messages.iter().rfind(|message| matches!(message.body(), MessageBody::Assistant(_)));

        let mut line = Self {
            place: turn.start,
            is_untrusted: inputs().any(|input| input.untrusted && !input.is_note()),
            outcome: format!("{tools}, reply {}", gist(reply)),
            word_tokens: tokens(&words),
            frame_tokens: 0,
            words,
        };
        line.frame_tokens = tokens(&line.around("")) + SLACK;
        line
    }

    /// The most tokens that it takes with the user's words whole.
    pub(crate) fn tokens(&self) -> u64 {
        self.frame_tokens + self.word_tokens
    }

    fn around(&self, words: &str) -> String {
        let words = if self.is_untrusted { &fence(words) } else { words };
        format!("id {}: user {words}{}", self.place, self.outcome)
    }
}

/// The lines for `turns` that fit in `room` tokens, oldest first.
///
/// The first turn comes first, since it usually sets the task, and then the latest. Only the longest quotes are cut.
pub(crate) fn within(history: &[Message], turns: &[Range<usize>], mut room: u64) -> Vec<String> {
    let Some((first, later)) = turns.split_first() else { return Vec::new() };
    let least_words = LEAST_WORDS.min(room / 4);
    let mut free = room;
    let mut lines = Vec::new();
    for turn in [first].into_iter().chain(later.iter().rev()) {
        let line = Line::of(history, turn);
        let Some(left) = free.checked_sub(line.frame_tokens + line.word_tokens.min(least_words)) else { break };
        free = left;
        room -= line.frame_tokens;
        lines.push(line);
    }
    lines.sort_by_key(|line| line.place);
    let share = fair_share(&lines.iter().map(|line| line.word_tokens).collect::<Vec<_>>(), room);
    lines.iter().map(|line| line.around(&excerpt(&line.words, share))).collect()
}

fn words(input: &UserMessage) -> String {
    input.parts.media().fold(input.parts.text().trim().to_owned(), |text, media| text + " " + &media.label())
}

fn gist(message: Option<&Message>) -> String {
    let text = message.map(|message| message.parts().text()).unwrap_or_default();
    let start = head(text.trim(), GIST);
    format!("{}{}", quoted(start), if start.len() < text.trim().len() { "..." } else { "" })
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

//! Putting a tool's question before the user.

use keelwork::{Wait, WaitKind};
use serde_json::Value;

use crate::terminal::{Console, Tone, keyboard, shield};

/// The lines that say what is asked. There are none if `wait` is not a question.
pub(super) fn describe(wait: &Wait) -> Vec<(Tone, String)> {
    let WaitKind::Question { question, options, .. } = &wait.kind else { return Vec::new() };
    // Indented, so that the model's words cannot pass for a line of ours.
    let question = question.lines().map(|line| (Tone::Plain, format!("  {line}")));
    let options =
        (1..).zip(options).map(|(number, it)| (Tone::Plain, format!("    {number}. {}", shield::line(it, 400))));
    [(Tone::Warning, "The agent asks:".to_owned())].into_iter().chain(question).chain(options).collect()
}

/// Reads one answer. `None` leaves the turn suspended.
pub(super) async fn ask(wait: &Wait, console: &mut Console) -> Option<Value> {
    keyboard::discard_pending();
    describe(wait).iter().for_each(|(tone, line)| console.note(*tone, line));
    console.prompt("Your answer (leave empty to answer later): ");
    let Some(line) = keyboard::line().await else {
        console.note(Tone::Plain, "");
        return None;
    };
    (!line.is_empty()).then(|| read_answer(wait, &line))
}

/// What the user means by `text`: an option or its number, plain words where words are wanted, or else JSON.
pub(crate) fn read_answer(wait: &Wait, text: &str) -> Value {
    if let WaitKind::Question { options, .. } = &wait.kind {
        let by_number = || options.get(text.parse::<usize>().ok()?.checked_sub(1)?);
        if let Some(option) = options.iter().find(|option| *option == text).or_else(by_number) {
            return option.as_str().into();
        }
    }
    let wants_words = wait.schema.as_ref().is_some_and(|schema| schema["type"] == "string");
    serde_json::from_str(text).ok().filter(|_| !wants_words).unwrap_or_else(|| text.into())
}

//! How much of an unfinished text may be shown.

use keelwork_core::Result;

use super::{Guardrails, REFUSED};

/// The characters that stay in the window, beyond twice those held back, when it is shortened.
const CONTEXT_CHARS: usize = 512;
/// The window is shortened once that would take this many bytes off it.
const SHORTEN_BYTES: usize = 1024;

/// A text that arrives in pieces, and is shown as far as its guardrails have settled it.
///
/// The guardrails are asked about a window at the end of the text, so the work grows only with its length. Nothing here
/// is the last word: check the whole text when it is complete, and show the [rest](Self::rest) of that.
#[derive(Debug)]
pub struct GuardedStream {
    guardrails: Guardrails,
    /// In characters. `None` once nothing more is shown before the end.
    hold_back: Option<usize>,
    /// The end of the text, as it arrived.
    window: String,
    shown: String,
    /// Where in `shown` the window begins.
    window_start: usize,
    /// The window's length when the guardrails began to refuse it.
    refused_at: Option<usize>,
}

impl GuardedStream {
    /// An empty text. Each guardrail reads what the one before it gives, so what they hold back adds up.
    pub fn new(mut guardrails: Guardrails) -> Self {
        guardrails.request.is_partial = true;
        let mut each = guardrails.guardrails.iter().map(|guardrail| guardrail.rules().hold_back);
        let hold_back = each.try_fold(0, |sum: usize, more| Some(sum.saturating_add(more?)));
        Self { guardrails, hold_back, window: String::new(), shown: String::new(), window_start: 0, refused_at: None }
    }

    /// Adds a piece.
    pub fn push(&mut self, piece: &str) {
        if self.hold_back.is_some() {
            self.window.push_str(piece);
        }
    }

    /// The text that may now be shown, after what was given before. Dropping the future loses nothing.
    ///
    /// # Errors
    ///
    /// `hook.failed`. A refusal only stops the showing, since what follows may change the guardrail's mind.
    pub async fn release(&mut self) -> Result<&str> {
        let Some(hold_back) = self.hold_back else { return Ok("") };
        let cut = start_of_last(&self.window, hold_back);
        if cut == 0 {
            return Ok("");
        }
        let Some(checked) = self.check(&self.window).await? else {
            if *self.refused_at.get_or_insert(self.window.len()) < cut {
                self.hold_back = None;
            }
            return Ok("");
        };
        self.refused_at = None;
        let settled = match checked.strip_suffix(&self.window[cut..]) {
            Some(settled) => settled,
            // The end was rewritten, so its place in the output is not known.
            None => common_start(&checked, &self.check(&self.window[..cut]).await?.unwrap_or_default()),
        };
        let shown = &self.shown[self.window_start..];
        if !checked.starts_with(shown) {
            self.hold_back = None;
            return Ok("");
        }
        let new = settled.strip_prefix(shown).unwrap_or_default();
        self.shorten(&checked, hold_back).await?;
        let before = self.shown.len();
        self.shown.push_str(new);
        Ok(&self.shown[before..])
    }

    /// As [`release`](Self::release), for a text that has come to a pause, so that its end need not be held back.
    pub async fn release_all(&mut self) -> Result<&str> {
        let before = self.shown.len();
        if self.hold_back.is_some()
            && let Some(checked) = self.check(&self.window).await?
            && let Some(new) = checked.strip_prefix(&self.shown[self.window_start..])
        {
            self.shown.push_str(new);
        }
        Ok(&self.shown[before..])
    }

    /// What is still to be shown of the `whole` text, as its guardrails left it. `None` if it does not begin with what
    /// was shown, because a guardrail rewrote more than it held back.
    pub fn rest<'a>(&self, whole: &'a str) -> Option<&'a str> {
        whole.strip_prefix(&self.shown)
    }

    /// Drops the start of the window, if that has been shown and the rest is checked to the same result without it.
    async fn shorten(&mut self, checked: &str, hold_back: usize) -> Result<()> {
        let start = start_of_last(&self.window, hold_back.saturating_mul(2).saturating_add(CONTEXT_CHARS));
        if start >= SHORTEN_BYTES
            && let Some(end) = self.check(&self.window[start..]).await?
            && let Some(dropped) = checked.strip_suffix(&end)
            && self.window_start + dropped.len() <= self.shown.len()
        {
            self.window.drain(..start);
            self.window_start += dropped.len();
        }
        Ok(())
    }

    /// `None` if it is refused.
    async fn check(&self, text: &str) -> Result<Option<String>> {
        match self.guardrails.text(text.to_owned()).await {
            Err(error) if error.code() == REFUSED => Ok(None),
            checked => checked.map(Some),
        }
    }
}

/// Where the last `count` characters of `text` begin.
fn start_of_last(text: &str, count: usize) -> usize {
    text.char_indices().rev().take(count).last().map_or(text.len(), |(start, _)| start)
}

fn common_start<'a>(text: &'a str, other: &str) -> &'a str {
    let same = text.bytes().zip(other.bytes()).take_while(|(one, another)| one == another).count();
    &text[..text.floor_char_boundary(same)]
}

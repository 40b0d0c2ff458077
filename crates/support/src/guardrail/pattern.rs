//! Guardrails that look for a regular expression.

use std::{fmt::Display, future::ready};

use keelwork_core::guardrail::{Guarded, Guardrail};
use keelwork_core::{Error, Result};
use regex::Regex;
use regex_syntax::hir::{Hir, HirKind};

/// A guardrail that replaces each match of `pattern`, which has the syntax of the `regex` crate. In `replacement`, `${1}`
/// and `${name}` stand for a group of the match, and `$$` for a dollar sign.
///
/// It holds back as much of a reply as the longest match. If the pattern has no longest match, as with `+`, it holds
/// back the whole reply until you set [`hold_back`](Guardrail::hold_back).
///
/// ```
/// # fn main() -> keelwork_core::Result<()> {
/// let guardrail = keelwork_support::guardrail::mask(r"\b\d{3}-\d{2}-\d{4}\b", "[number]")?;
/// assert_eq!(guardrail.rules().hold_back, Some(11));
/// # Ok(())
/// # }
/// ```
///
/// # Errors
///
/// `config.invalid` if the pattern is not valid, or can match empty text.
pub fn mask(pattern: &str, replacement: impl Into<String>) -> Result<Guardrail> {
    let replacement = replacement.into();
    from_pattern("mask", pattern, move |regex, text| {
        let masked = Unescaped::of(text).map(|unescaped| unescaped.replace_all(text, regex, &replacement));
        Guarded::Replace(regex.replace_all(masked.as_deref().unwrap_or(text), &replacement).into_owned())
    })
}

/// A guardrail that refuses any text with a match of `pattern`, for `reason`. It is otherwise as [`mask`].
pub fn block(pattern: &str, reason: impl Into<String>) -> Result<Guardrail> {
    let reason = reason.into();
    from_pattern("block", pattern, move |regex, text| {
        let is_match = regex.is_match(text) || Unescaped::of(text).is_some_and(|it| regex.is_match(&it.text));
        if is_match { Guarded::Refuse(reason.clone()) } else { Guarded::Pass }
    })
}

fn from_pattern(
    name: &str,
    pattern: &str,
    check: impl Fn(&Regex, &str) -> Guarded + Send + Sync + 'static,
) -> Result<Guardrail> {
    let invalid =
        |cause: &dyn Display| Error::new("config.invalid", format!("the guardrail's pattern is invalid: {cause}"));
    let regex = Regex::new(pattern).map_err(|cause| invalid(&cause))?;
    let syntax = regex_syntax::parse(pattern).map_err(|cause| invalid(&cause))?;
    if syntax.properties().minimum_len() == Some(0) {
        return Err(invalid(&"it can match empty text; make it match at least one character"));
    }
    let guardrail = Guardrail::new(name, move |request| ready(Ok(check(&regex, &request.text))));
    Ok(match longest_match(&syntax) {
        Some(characters) => guardrail.hold_back(characters),
        None => guardrail,
    })
}

/// In characters. The library's own figure is in bytes, which is four times as much for `\d`.
fn longest_match(syntax: &Hir) -> Option<usize> {
    match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) => Some(0),
        HirKind::Literal(literal) => Some(String::from_utf8_lossy(&literal.0).chars().count()),
        HirKind::Class(_) => Some(1),
        HirKind::Repetition(repeated) => longest_match(&repeated.sub)?.checked_mul(repeated.max?.try_into().ok()?),
        HirKind::Capture(group) => longest_match(&group.sub),
        HirKind::Concat(all) => all.iter().map(longest_match).sum(),
        HirKind::Alternation(any) => any.iter().try_fold(0, |most, one| Some(longest_match(one)?.max(most))),
    }
}

/// A text with JSON's escapes read. Results and typed output are often JSON, where `\b` would find no boundary between
/// the `n` of `\n` and a number.
struct Unescaped {
    text: String,
    /// Where each escape ends, here and in the original.
    ends: Vec<(usize, usize)>,
}

impl Unescaped {
    /// `None` if `original` has no escape.
    fn of(original: &str) -> Option<Self> {
        let mut text = String::new();
        let mut ends = Vec::new();
        let mut copied = 0;
        for (start, _) in original.match_indices('\\') {
            if start >= copied
                && let Some((character, length)) = escape_at(&original[start..])
            {
                text.push_str(&original[copied..start]);
                text.push(character);
                copied = start + length;
                ends.push((text.len(), copied));
            }
        }
        (!ends.is_empty()).then(|| Self { text: text + &original[copied..], ends })
    }

    /// `original` with the matches in its unescaped form replaced.
    fn replace_all(&self, original: &str, regex: &Regex, replacement: &str) -> String {
        let mut replaced = String::new();
        let mut copied = 0;
        for groups in regex.captures_iter(&self.text) {
            let found = groups.get_match();
            replaced.push_str(&original[copied..self.in_original(found.start())]);
            groups.expand(replacement, &mut replaced);
            copied = self.in_original(found.end());
        }
        replaced + &original[copied..]
    }

    fn in_original(&self, place: usize) -> usize {
        let before = &self.ends[..self.ends.partition_point(|(end, _)| *end <= place)];
        before.last().map_or(place, |(end, original_end)| original_end + (place - end))
    }
}

/// The character of the escape that `text` begins with, and the escape's length.
fn escape_at(text: &str) -> Option<(char, usize)> {
    let length = if text.starts_with("\\u") { 6 } else { 2 };
    let character = serde_json::from_str(&format!("\"{}\"", text.get(..length)?)).ok()?;
    Some((character, length))
}

//! Applying a set of edits to a text. Nothing here does I/O.

mod closest;
mod reindent;
mod view;

use std::ops::Range;

use keelwork_core::{Error, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;
use view::View;

use crate::redaction::Redact;

/// The most edits in one call.
const MAX_EDITS: usize = 100;
/// The most places looked at for one edit. Past it, the text is taken not to be unique.
const MAX_CANDIDATES: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Edit {
    pub(crate) old: String,
    pub(crate) new: String,
}

/// The text after the edits.
pub(crate) struct Edited {
    pub(crate) text: String,
    /// How many matched only once white space and quotes were set aside.
    pub(crate) near_misses: usize,
}

struct Replacement {
    number: usize,
    range: Range<usize>,
    text: String,
}

/// Applies all of `edits`, each matched against `original`, or none.
pub(crate) fn apply(original: &str, edits: &[Edit], redact: Redact<'_>) -> Result<Edited> {
    if edits.is_empty() || edits.len() > MAX_EDITS {
        return Err(Error::new("edit.invalid", format!("give between 1 and {MAX_EDITS} edits")));
    }
    let exact = View::exact(original);
    let mut loose = None;
    let mut replacements = Vec::new();
    let mut near_misses = 0;
    for (edit, number) in edits.iter().zip(1..) {
        let refuse = |code, cause: String| Error::new(code, format!("Nothing was changed. Edit {number}: {cause}"));
        let old = edit.old.replace("\r\n", "\n");
        let new = &edit.new;
        if old.is_empty() && !original.is_empty() {
            return Err(refuse("edit.invalid", "`old` is empty; quote the text to replace, or use write".into()));
        }
        let unique = |found: Vec<Range<usize>>| match &found[..] {
            [] | [_] => Ok(found.into_iter().next()),
            _ => Err(refuse("edit.ambiguous", ambiguity(original, &found))),
        };
        let mut found = unique(exact.find(&old).take(MAX_CANDIDATES).collect())?.map(|range| (range, new.clone()));
        if found.is_none() {
            let near = unique(near_matches(original, loose.get_or_insert_with(|| View::loose(original)), &old))?;
            found = near.and_then(|range| reindent::adapt(original, range, &old, &new.replace("\r\n", "\n")));
            near_misses += 1;
        }
        let (range, text) = found.ok_or_else(|| refuse("edit.not_found", absence(original, &old, redact)))?;
        replacements.push(Replacement { number, text: with_endings_at(original, range.start, text), range });
    }
    Ok(Edited { text: splice(original, replacements)?, near_misses })
}

/// Where `old` is if white space and quotes are set aside. Indentation at its start must still begin a line, and white
/// space at its end must still end a word.
fn near_matches(original: &str, loose: &View, old: &str) -> Vec<Range<usize>> {
    if old.trim().is_empty() {
        return Vec::new();
    }
    let needle = View::loose(old);
    let found: Vec<_> = loose.find(needle.text()).take(MAX_CANDIDATES).collect();
    if found.len() == MAX_CANDIDATES {
        return found;
    }
    let indented = old.starts_with(view::is_blank) && !needle.text().starts_with('\n');
    let spaced = old.ends_with(view::is_blank) && !needle.text().ends_with('\n');
    let whole = |range: &Range<usize>| {
        let before = original[..range.start].trim_end_matches(view::is_blank).chars().next_back();
        (!indented || before.is_none_or(|c| c == '\n'))
            && (!spaced || original[range.end..].chars().next().is_none_or(char::is_whitespace))
    };
    found.into_iter().filter(whole).collect()
}

/// `text` with the ending of the line at `at`, or else of the last one before it. A file with none leaves it as it is.
fn with_endings_at(original: &str, at: usize, text: String) -> String {
    let ending = original[at..].find('\n').map(|offset| at + offset).or_else(|| original[..at].rfind('\n'));
    match ending {
        Some(ending) if original[..ending].ends_with('\r') => text.replace("\r\n", "\n").replace('\n', "\r\n"),
        Some(_) => text.replace("\r\n", "\n"),
        None => text,
    }
}

fn splice(original: &str, mut replacements: Vec<Replacement>) -> Result<String> {
    replacements.sort_by_key(|replacement| replacement.range.start);
    let clash = |pair: &&[Replacement]| pair[0].range.end > pair[1].range.start || pair[0].range == pair[1].range;
    if let Some([a, b]) = replacements.windows(2).find(clash) {
        let message = format!("Nothing was changed. Edits {} and {} overlap; make them one edit", a.number, b.number);
        return Err(Error::new("edit.overlap", message));
    }
    let mut text = String::with_capacity(original.len());
    let mut done = 0;
    for replacement in &replacements {
        text.extend([&original[done..replacement.range.start], &replacement.text]);
        done = replacement.range.end;
    }
    Ok(text + &original[done..])
}

fn ambiguity(original: &str, found: &[Range<usize>]) -> String {
    let line = |range: &Range<usize>| memchr::memchr_iter(b'\n', &original.as_bytes()[..range.start]).count() + 1;
    let lines: Vec<_> = found.iter().take(8).map(|range| line(range).to_string()).collect();
    let more = if found.len() > lines.len() { " and more" } else { "" };
    format!("`old` is not unique: it is at lines {}{more}. Include more of the text around it", lines.join(", "))
}

fn absence(original: &str, old: &str, redact: Redact<'_>) -> String {
    let visible = redact(original.to_owned());
    if old.contains(Secret::REDACTED) && visible != original {
        return format!("{} stands for a secret and cannot be matched; edit the text beside it", Secret::REDACTED);
    }
    match closest::lines(&visible, old) {
        Some((first, lines)) => format!("`old` is not in the file. The closest lines start at line {first}:\n{lines}"),
        None => "`old` is not in the file, and no similar text is; read the file again".to_owned(),
    }
}

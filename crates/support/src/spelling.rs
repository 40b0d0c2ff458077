//! Suggestions for a misspelt name.

/// A longer word is nobody's typing mistake, and costs more to compare.
const MAX_WORD_BYTES: usize = 128;
/// The most names that a suggestion lists.
const MAX_LISTED: usize = 20;

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let scored = candidates.into_iter().map(|name| (strsim::jaro(word, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// What to write in place of `word`, which is none of `known`: the closest name, or else a list of names.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match closest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of `{}`", known[..known.len().min(MAX_LISTED)].join("`, `")),
    }
}

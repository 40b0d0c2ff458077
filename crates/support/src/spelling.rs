//! Suggestions for a misspelt name.

/// A longer word is nobody's typing mistake, and costs more to compare.
const MAX_WORD_BYTES: usize = 128;

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let scored = candidates.into_iter().map(|name| (strsim::jaro(word, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

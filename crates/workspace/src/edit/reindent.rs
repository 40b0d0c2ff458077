//! Fitting the replacement for a near miss to the file.
//!
//! A model that got the indentation of `old` wrong has got that of `new` wrong in the same way. Copied as it is, `new`
//! would change what a Python or YAML file means.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::view::is_blank;

/// The range to replace and the text for it, given that `old` loosely matches `range` of `original`. `None` if the
/// lines of `old` are not nested as the file's are, which is more than a slip.
pub(super) fn adapt(original: &str, mut range: Range<usize>, old: &str, new: &str) -> Option<(Range<usize>, String)> {
    let before = original[..range.start].trim_end_matches(is_blank);
    let starts_line =
        (before.is_empty() || before.ends_with('\n')) && !old.trim_start_matches(is_blank).starts_with('\n');
    if starts_line {
        range.start = before.len();
    }
    // The match leaves out white space at the end of `old`, so the file's own stays, and that of `new` goes.
    let (old, new) = match old.trim_end_matches(is_blank) {
        trimmed if trimmed.len() < old.len() => (trimmed, new.trim_end_matches(is_blank)),
        _ => (old, new),
    };
    let found = original[range.clone()].replace("\r\n", "\n");
    let pairs: Vec<_> = old.split('\n').zip(found.split('\n')).collect();
    let first_indent = indent(pairs.first()?.0);
    let rest = || pairs[1..].iter().filter(|(old, _)| !old.trim().is_empty()).map(|(a, b)| (indent(a), indent(b)));
    // Models often start quoting at the first word and copy the other lines faithfully.
    let from_first_word = first_indent.is_empty() && rest().all(|(old, file)| old == file);
    let counts_first = starts_line && !from_first_word;
    let levels = Levels::new(counts_first.then(|| (first_indent, indent(pairs[0].1))).into_iter().chain(rest()))?;

    // A line that the edit only quotes keeps the file's own bytes.
    let unchanged: HashMap<_, _> = pairs.iter().skip(usize::from(!counts_first)).rev().copied().collect();
    let lines = new.split('\n').enumerate().map(|(place, line)| match unchanged.get(line) {
        _ if place == 0 && line == pairs[0].0 => pairs[0].1.to_owned(),
        _ if line.is_empty() => String::new(),
        _ if place == 0 && !counts_first => {
            [indent(pairs[0].1), line.strip_prefix(first_indent).unwrap_or(line)].concat()
        }
        Some(own) => (*own).to_owned(),
        None => levels.translate(indent(line)) + line.trim_start_matches(is_blank),
    });
    Some((range, lines.collect::<Vec<_>>().join("\n")))
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches(is_blank).len()]
}

/// For each depth that the model used, in characters, its indentation and the file's.
struct Levels<'a>(BTreeMap<usize, (&'a str, &'a str)>);

impl<'a> Levels<'a> {
    fn new(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let columns = |indent: &str| depth(indent) + 7 * indent.matches('\t').count();
        let mut levels = BTreeMap::new();
        let mut nesting = BTreeMap::new();
        for (old, file) in pairs {
            levels.entry(depth(old)).or_insert((old, file));
            if nesting.insert(columns(old), columns(file)).is_some_and(|other| other != columns(file)) {
                return None;
            }
        }
        nesting.values().is_sorted_by(|a, b| a < b).then_some(Self(levels))
    }

    /// The file's indentation for the model's `given`: that of the nearest known level, moved by the difference.
    fn translate(&self, given: &str) -> String {
        let nearest = self.0.range(..=depth(given)).next_back().or(self.0.first_key_value());
        let Some((&known, &(_, file))) = nearest else { return given.to_owned() };
        if known == depth(given) {
            return file.to_owned();
        }
        let top = self.0.values().next().copied();
        let bottom = self.0.values().next_back().copied();
        let ((old_top, file_top), (old_bottom, file_bottom)) = top.zip(bottom).unwrap_or_default();
        let fill = file_bottom.chars().next().or(given.chars().next()).unwrap_or(' ');
        // How many of the file's characters go to how many of the model's.
        let (theirs, ours) = match (depth(old_bottom) - depth(old_top), given.starts_with('\t'), fill == '\t') {
            (0, model_tabs, file_tabs) if model_tabs == file_tabs => (1, 1),
            (0, ..) if known > 0 && !file.is_empty() => (depth(file), known),
            (0, true, _) => (4, 1),
            (0, false, _) => (1, 4),
            (span, ..) => (depth(file_bottom).abs_diff(depth(file_top)), span),
        };
        let step = (depth(given).abs_diff(known) * theirs).div_ceil(ours).min(MAX_STEP);
        let width = if depth(given) > known { depth(file) + step } else { depth(file).saturating_sub(step) };
        std::iter::repeat_n(fill, width).collect()
    }
}

/// Keeps an absurd ratio from making lines of absurd length.
const MAX_STEP: usize = 256;

fn depth(indent: &str) -> usize {
    indent.chars().count()
}

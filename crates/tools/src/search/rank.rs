//! Ordering tools by how well their words fit a query, with BM25.

use std::{cmp::Reverse, collections::BTreeSet};

use keelwork_core::tool::ToolDefinition;

/// BM25's usual constants: how soon a repeated word stops counting, and how much a long text is marked down.
const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;
/// How many words of a description one word of a name is worth.
const NAME_WEIGHT: usize = 3;
/// The most words of a query that count.
const MAX_QUERY_WORDS: usize = 64;

/// The tools that share a word with `query`, best first. One that it names in full comes before all others,
/// and then those whose name has all of its words.
pub(super) fn rank<'a>(query: &str, tools: &[&'a ToolDefinition]) -> Vec<&'a ToolDefinition> {
    let texts: Vec<_> = tools.iter().map(|tool| words_of_tool(tool)).collect();
    let usual_length = texts.iter().map(Vec::len).sum::<usize>().max(1) as f64 / texts.len().max(1) as f64;
    let mut scores = vec![0.0; tools.len()];
    let wanted: BTreeSet<_> = words(query).into_iter().take(MAX_QUERY_WORDS).collect();
    for word in &wanted {
        let counts: Vec<_> = texts.iter().map(|text| text.iter().filter(|it| *it == word).count() as f64).collect();
        let holders = counts.iter().filter(|count| **count > 0.0).count() as f64;
        let rarity = (1.0 + (tools.len() as f64 - holders + 0.5) / (holders + 0.5)).ln();
        for ((score, count), text) in scores.iter_mut().zip(counts).zip(&texts) {
            let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * text.len() as f64 / usual_length;
            *score += rarity * count / (count + SATURATION * length);
        }
    }
    let named: BTreeSet<_> = query.split([' ', ',', '`', '"', '\'', '\n']).collect();
    let mut fitting: Vec<_> = tools.iter().copied().zip(scores).filter(|(_, score)| *score > 0.0).collect();
    fitting.sort_by(|a, b| b.1.total_cmp(&a.1));
    fitting.sort_by_cached_key(|(tool, _)| {
        let in_name = BTreeSet::from_iter(words(tool.name()));
        Reverse((named.contains(tool.name()), wanted.is_subset(&in_name)))
    });
    fitting.into_iter().map(|(tool, _)| tool).collect()
}

fn words_of_tool(tool: &ToolDefinition) -> Vec<String> {
    let parameters = tool.parameters()["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
    let texts = [tool.name(); NAME_WEIGHT].into_iter().chain([tool.description()]);
    texts.chain(parameters.map(String::as_str)).flat_map(words).collect()
}

/// The words of prose or of an identifier, in lower case and in the singular. `GitHub` gives `github`, `git` and `hub`.
fn words(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    for run in text.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()) {
        let mut start = 0;
        for (before, (place, letter)) in run.chars().zip(run.char_indices().skip(1)) {
            // Chinese and Japanese put no space between words, so each character stands for one.
            if before.is_lowercase() && letter.is_uppercase() || before.max(letter) >= '\u{2e80}' {
                all.push(stem(&run[start..place]));
                start = place;
            }
        }
        if start > 0 {
            all.push(stem(&run[start..]));
        }
        all.push(stem(run));
    }
    all
}

/// The same for `issue` and `issues`, `branch` and `branches`, and `entry` and `entries`.
fn stem(word: &str) -> String {
    let word = word.to_lowercase();
    if word.len() <= 3 {
        return word;
    }
    let singular = word.strip_suffix('s').filter(|rest| !rest.ends_with('s')).unwrap_or(&word);
    let root = singular.strip_suffix('e').unwrap_or(singular);
    root.strip_suffix('y').map_or_else(|| root.to_owned(), |rest| format!("{rest}i"))
}

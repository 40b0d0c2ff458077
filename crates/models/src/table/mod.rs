//! The built-in table of models, which `cargo xtask models` writes.
//!
//! It stays text. A look-up finds one line and parses that alone, once for each model that is used.

use serde::Deserialize;

use crate::{ModelInfo, Price};

/// A line for each model: `provider:id`, a tab, and an [`Entry`] as JSON.
const TABLE: &str = include_str!("models.tsv");

/// The table's providers, by the hosts that they serve from.
const HOSTS: [(&str, &str); 6] = [
    ("api.anthropic.com", "anthropic"),
    ("api.deepseek.com", "deepseek"),
    ("api.groq.com", "groq"),
    ("api.openai.com", "openai"),
    ("generativelanguage.googleapis.com", "google"),
    ("openrouter.ai", "openrouter"),
];
/// The providers that make the models that they serve, by how the ids begin.
const MAKERS: [(&str, &str); 5] =
    [("claude-", "anthropic"), ("deepseek-", "deepseek"), ("gemini-", "google"), ("gpt-", "openai"), ("o", "openai")];

/// What the table says of one model.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub info: ModelInfo,
    pub price: Option<Price>,
}

/// The entry for the model `id` of the endpoint that is called `provider` and runs on `host`.
///
/// An endpoint that the table does not know is taken for a gateway, so a maker's own model has its maker's entry.
pub(crate) fn find(provider: &str, host: &str, id: &str) -> Option<Entry> {
    let id = id.strip_prefix("models/").unwrap_or(id);
    match HOSTS.iter().find(|(known, name)| *known == host || *name == provider) {
        Some((_, name)) => of_provider(name, id).or_else(|| of_maker(id)),
        None => of_maker(id),
    }
}

/// `id` without the maker's name that a gateway puts before it.
pub(crate) fn bare_id(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// Whether `id` is `model` with a date after it.
pub(crate) fn is_snapshot_of(id: &str, model: &str) -> bool {
    without_date(id) == Some(model)
}

/// The maker and the model in one of Bedrock's ids, such as `us.anthropic.claude-sonnet-4-5-20250929-v1:0`, or in the ARN
/// of one.
pub(crate) fn bedrock_parts(id: &str) -> Option<(&str, &str)> {
    const PLACES: [&str; 9] = ["apac", "au", "ca", "eu", "global", "in", "jp", "us", "us-gov"];
    let (maker, model) = match bare_id(id).split_once('.')? {
        (place, rest) if PLACES.contains(&place) => rest.split_once('.')?,
        parts => parts,
    };
    let is_version = |version: &str| version.chars().all(|c| c.is_ascii_digit() || c == ':');
    Some((maker, model.rsplit_once("-v").filter(|(_, version)| is_version(version)).map_or(model, |(model, _)| model)))
}

fn of_maker(id: &str) -> Option<Entry> {
    let on_bedrock = bedrock_parts(id).filter(|(maker, _)| MAKERS.iter().any(|(_, known)| known == maker));
    // Vertex writes a snapshot's date after an `@`.
    let id = &on_bedrock.map_or(bare_id(id), |(_, model)| model).replace('@', "-");
    let (_, maker) = MAKERS.iter().find(|(start, _)| id.starts_with(start))?;
    // Gateways write Claude's version with a dot.
    of_provider(maker, id).or_else(|| of_provider(maker, &id.replace('.', "-")))
}

fn of_provider(provider: &str, id: &str) -> Option<Entry> {
    line(provider, id).or_else(|| line(provider, without_date(id)?))
}

fn line(provider: &str, id: &str) -> Option<Entry> {
    let key = format!("\n{provider}:{id}\t");
    let start = memchr::memmem::find(TABLE.as_bytes(), key.as_bytes())? + key.len();
    serde_json::from_str(TABLE[start..].lines().next()?).ok()
}

/// `id` without a final `-20260131` or `-2026-01-31`, if it has one.
fn without_date(id: &str) -> Option<&str> {
    ["-00000000", "-0000-00-00"].into_iter().find_map(|shape| {
        let (name, date) = id.split_at_checked(id.len().checked_sub(shape.len())?)?;
        let digits_as_zeros = date.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        digits_as_zeros.eq(shape.bytes()).then_some(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ROWS;

    #[test]
    fn every_line_is_found_and_read() {
        let names: Vec<_> = TABLE.lines().filter_map(|line| line.split_once('\t')?.0.split_once(':')).collect();
        assert_eq!(names.len(), TABLE.lines().filter(|line| !line.starts_with('#')).count());
        for (provider, id) in names {
            assert!(line(provider, id).is_some(), "{provider}:{id}");
        }
    }

    #[test]
    fn every_default_model_has_its_limits_and_a_price() {
        for (row, id) in ROWS.iter().filter_map(|row| Some((row, row.default_model?))) {
            let Entry { info, price } = line(row.name, id).expect(id);
            assert!(info.context_window.is_some() && info.max_output_tokens.is_some() && price.is_some(), "{id}");
        }
    }
}

//! Rows of named values, from CSV, JSON Lines, a JSON list or TOML.

use std::{cmp::Reverse, collections::BTreeSet, path::Path};

use keelwork_core::{Result, json};
use serde_json::{Map, Value, value::RawValue};

use super::delimited::Records;
use super::{Location, Source, document};

/// How many rows of titles and notes may stand above a header.
const MAX_TITLE_ROWS: usize = 50;

/// What the rows of one kind of file hold.
pub(crate) struct Columns {
    /// The list that holds them in TOML.
    pub(crate) list: &'static str,
    /// The names of each known column, its own first. A header is known by the first column.
    pub(crate) known: &'static [&'static [&'static str]],
}

/// Values by column. Empty cells and nulls are left out.
pub(crate) struct Row {
    pub(crate) location: Location,
    pub(crate) values: Map<String, Value>,
}

impl Row {
    /// Takes a value that must be text. Numbers and truth values are spelt out.
    pub(crate) fn text(&mut self, column: &str) -> Result<Option<String>> {
        let refuse = || self.location.refuse(format_args!("`{column}` must be text, not a list or a table"));
        self.values.remove(column).map(|value| scalar(&value).ok_or_else(refuse)).transpose()
    }
}

/// The text of a value that is not a list or a table.
pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A column's name in lower case, with `_` between its words.
pub(crate) fn normal(name: &str) -> String {
    let words = name.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

impl Columns {
    pub(crate) fn read(&self, path: &Path) -> Result<Vec<Row>> {
        let source = Source::read(path)?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let items = match extension.to_str().unwrap_or_default() {
            "toml" => {
                let missing = || source.line(1).refuse(format_args!("there is no `[[{}]]`; add one", self.list));
                let mut entries = document::parse(&source)?;
                let list = entries.remove(self.list).ok_or_else(missing)?;
                if let Some((key, stray)) = entries.first_key_value() {
                    return Err(stray
                        .location
                        .refuse(format_args!("`{key}` is not in a `[[{}]]`; move it", self.list)));
                }
                list.items()
            }
            "jsonl" | "ndjson" | "json" => json_items(&source)?,
            _ if source.text.trim_start().starts_with('{') => json_items(&source)?,
            _ => return self.sheet(&source),
        };
        items.into_iter().map(|(location, item)| self.row(location, item)).collect()
    }

    /// The row that a JSON object or a TOML table stands for.
    pub(crate) fn row(&self, location: Location, item: Value) -> Result<Row> {
        if json::is_too_deep(&item) {
            return Err(location.refuse(format_args!("it nests deeper than {} levels; flatten it", json::MAX_DEPTH)));
        }
        let Value::Object(fields) = item else {
            return Err(location.refuse(format_args!("each entry must be an object with `{}`", self.known[0][0])));
        };
        let names = self.names(fields.keys(), &location)?;
        let given = |value: &Value| !value.is_null() && value.as_str() != Some("");
        let values = names.into_iter().zip(fields.into_values()).filter(|(_, value)| given(value)).collect();
        Ok(Row { location, values })
    }

    /// Each of `written` under its own name. Another name for a column counts only if its own is not there.
    fn names<'a>(&self, written: impl Iterator<Item = &'a String>, location: &Location) -> Result<Vec<String>> {
        let mut names: Vec<_> = written.map(|name| normal(name)).collect();
        for column in self.known {
            if !names.iter().any(|name| name == column[0]) {
                names
                    .iter_mut()
                    .filter(|name| column.contains(&name.as_str()))
                    .for_each(|name| *name = column[0].into());
            }
        }
        let mut seen = BTreeSet::new();
        match names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => Err(location.refuse(format_args!("two columns both map to `{name}`; rename one"))),
            None => Ok(names),
        }
    }

    fn sheet(&self, source: &Source) -> Result<Vec<Row>> {
        let (first, rest) = source.text.split_once('\n').unwrap_or((source.text.as_str(), ""));
        let declared = first.trim_start_matches('"').strip_prefix("sep=").and_then(|rest| rest.chars().next());
        let (text, first_line) = if declared.is_some() { (rest, 2) } else { (source.text.as_str(), 1) };
        let delimiters = declared.map_or_else(|| vec!['\n', ',', ';', '\t', '|'], |delimiter| vec![delimiter]);

        // The header is the row that names most known columns, under the delimiter that shows most of them.
        let lines = text.split_inclusive('\n').take(MAX_TITLE_ROWS + 1);
        let starts = lines.scan(0, |at, line| Some((std::mem::replace(at, *at + line.len()), line)));
        let tried = starts.enumerate().flat_map(|(index, (at, line))| {
            delimiters.iter().filter_map(move |delimiter| {
                let (_, cells) = Records::new(line, 0, *delimiter).next()?.ok()?;
                let names: Vec<_> = cells.iter().map(|cell| normal(cell)).collect();
                let has = |column: &[&str]| names.iter().any(|name| column.contains(&name.as_str()));
                let known = self.known.iter().filter(|column| has(column)).count();
                let rank = (Reverse(known), index, Reverse(cells.len()));
                has(self.known[0]).then_some((rank, at, index, *delimiter))
            })
        });
        let (_, at, index, delimiter) = tried.min_by_key(|(rank, ..)| *rank).ok_or_else(|| {
            let names = self.known[0].join("`, `");
            source.line(first_line).refuse(format_args!("no header row has a column called one of `{names}`; add one"))
        })?;

        let mut records = Records::new(&text[at..], first_line + index, delimiter)
            .map(|record| record.map_err(|(line, cause)| source.line(line).refuse(cause)));
        let (line, header) = records.next().transpose()?.unwrap_or_default();
        let names = self.names(header.iter(), &source.line(line))?;
        let mut rows = Vec::new();
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        for record in records {
            let (line, cells) = record?;
            let location = source.line(line);
            if cells.iter().skip(width).any(|cell| !cell.is_empty()) {
                let cause = format!("the row has more cells than the header's {width}");
                return Err(
                    location.refuse(format_args!("{cause}; put quotes around a cell that has {delimiter:?} in it"))
                );
            }
            if cells == header {
                continue;
            }
            let named = names.iter().zip(cells).filter(|(name, cell)| !name.is_empty() && !cell.is_empty());
            let values: Map<_, _> = named.map(|(name, cell)| (name.clone(), cell.into())).collect();
            if !values.is_empty() {
                rows.push(Row { location, values });
            }
        }
        Ok(rows)
    }
}

/// The values of a file of JSON values, each on any number of lines, or of one JSON list.
fn json_items(source: &Source) -> Result<Vec<(Location, Value)>> {
    let text = source.text.as_str();
    let raw: serde_json::Result<Vec<&RawValue>> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    };
    let refuse =
        |location: Location, cause: serde_json::Error| location.refuse(format_args!("not JSON: {cause}; correct it"));
    let item = |raw: &RawValue| {
        let location = source.at(raw.get().as_ptr().addr() - text.as_ptr().addr());
        let value: Value = serde_json::from_str(raw.get()).map_err(|cause| refuse(location.clone(), cause))?;
        Ok((location, value))
    };
    raw.map_err(|cause| refuse(source.line(cause.line()), cause))?.into_iter().map(item).collect()
}

//! TOML as JSON, and the way back from an option's path to its line. No error quotes the text, which may hold a key.

use serde_json::{Map, Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// A byte offset, and what is wrong there.
type Flaw = (usize, String);

/// The tables of `text`, or the line and the cause of its first fault.
pub(super) fn parse(text: &str) -> Result<Map<String, Value>, (usize, String)> {
    let parsed =
        DeTable::parse(text).map_err(|error| (error.span().map_or(0, |span| span.start), error.message().into()));
    parsed.and_then(|root| object(root.get_ref())).map_err(|(offset, cause)| (line_at(text, offset), cause))
}

/// For each dotted path, the line of the longest part of it that `text` has.
pub(super) fn lines_of<'a>(text: &str, paths: impl Iterator<Item = &'a str>) -> Vec<Option<usize>> {
    let root = DeValue::Table(DeTable::parse(text).map(Spanned::into_inner).unwrap_or_default());
    paths.map(|path| offset_of(&root, path).map(|offset| line_at(text, offset))).collect()
}

fn object(table: &DeTable<'_>) -> Result<Map<String, Value>, Flaw> {
    table.iter().map(|(key, field)| Ok((key.get_ref().to_string(), value(field)?))).collect()
}

fn value(spanned: &Spanned<DeValue<'_>>) -> Result<Value, Flaw> {
    let number = |number: Option<Number>| {
        number.map(Value::Number).ok_or_else(|| (spanned.span().start, "the number is out of range".to_owned()))
    };
    match spanned.get_ref() {
        DeValue::String(text) => Ok(text.as_ref().into()),
        DeValue::Integer(integer) => {
            number(i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(Into::into))
        }
        DeValue::Float(float) => number(float.as_str().parse().ok().and_then(Number::from_f64)),
        DeValue::Boolean(boolean) => Ok((*boolean).into()),
        DeValue::Datetime(time) => Ok(time.to_string().into()),
        DeValue::Array(items) => items.iter().map(value).collect(),
        DeValue::Table(table) => object(table).map(Value::Object),
    }
}

/// Keys may hold dots themselves, as models' names do, so the path is matched against the keys and not split.
fn offset_of(value: &DeValue<'_>, path: &str) -> Option<usize> {
    let (offset, child, rest) = match value {
        DeValue::Table(table) => {
            let matches = table.iter().filter_map(|(key, child)| {
                let rest = path.strip_prefix(key.get_ref().as_ref())?;
                Some((key.span().start, child, if rest.is_empty() { rest } else { rest.strip_prefix('.')? }))
            });
            matches.min_by_key(|(_, _, rest)| rest.len())?
        }
        DeValue::Array(items) => {
            let (index, rest) = path.split_once('.').unwrap_or((path, ""));
            let item = items.get(index.parse::<usize>().ok()?)?;
            (item.span().start, item, rest)
        }
        _ => return None,
    };
    offset_of(child.get_ref(), rest).or(Some(offset))
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

//! Pieces of JSON that are read without allocating, and that put up with what servers send in their place.

use std::{fmt, marker::PhantomData};

use keelwork_core::json;
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::{Value, value::RawValue};

use super::Fault;

pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(Fault::unreadable)
}

/// Any value, still as JSON text. A missing or null one is empty.
#[derive(Clone, Copy, Default)]
pub(super) struct Raw<'a>(&'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::<&RawValue>::deserialize(deserializer)?.map_or("", RawValue::get)))
    }
}

impl<'a> Raw<'a> {
    pub(super) fn json(self) -> &'a str {
        self.0
    }

    /// Whether it says anything: it is not missing, null or empty.
    pub(super) fn is_given(self) -> bool {
        !matches!(self.0, "" | "\"\"" | "{}" | "[]" | "false")
    }

    pub(super) fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// A string's content with its escapes left in, which is enough for a keyword. Empty for any other value.
    pub(super) fn word(self) -> &'a str {
        self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default()
    }

    /// A string's content. Empty for any other value.
    pub(super) fn string(self) -> String {
        let mut text = String::new();
        self.append_to(&mut text, &mut None);
        text
    }

    /// A count, even if it is written as a fraction or a string.
    pub(super) fn count(self) -> Option<u64> {
        let digits = if self.is_string() { self.word() } else { self.0 };
        // Most counts are absent, and failing to parse a fraction is not cheap.
        if digits.is_empty() {
            return None;
        }
        digits.parse().ok().or_else(|| digits.parse::<f64>().ok().filter(|n| *n >= 0.0).map(|n| n as u64))
    }

    /// The value, to be stored and sent back.
    pub(super) fn value(self) -> Result<Value, Fault> {
        let value = if self.0.is_empty() { Value::Null } else { parse(self.0)? };
        // Some levels are left for what it is stored in.
        let mut wrapped = Value::Array(vec![Value::Array(vec![value])]);
        if json::is_too_deep(&wrapped) {
            return Err(Fault::beyond_limit(format!("the reply nests data {} levels deep", json::MAX_DEPTH)));
        }
        Ok(wrapped[0][0].take())
    }

    /// Appends a string's content to `text`. Some servers split a surrogate pair between two deltas, so a first half
    /// waits in `half`. One that never finds its partner becomes U+FFFD.
    pub(super) fn append_to(self, text: &mut String, half: &mut Option<u16>) {
        let mut rest = self.word();
        while !rest.is_empty() {
            let unit = rest.strip_prefix("\\u").and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
            if let Some(unit) = unit {
                let opens_pair = (0xD800..0xDC00).contains(&unit);
                let units = half.take().into_iter().chain((!opens_pair).then_some(unit));
                text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
                *half = opens_pair.then_some(unit);
                rest = &rest[6..];
                continue;
            }
            if half.take().is_some() {
                text.push(char::REPLACEMENT_CHARACTER);
            }
            if let Some(escaped) = rest.strip_prefix('\\') {
                let mut characters = escaped.chars();
                text.extend(characters.next().map(|c| match c {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'b' => '\u{8}',
                    'f' => '\u{c}',
                    other => other,
                }));
                rest = characters.as_str();
            } else {
                let (plain, escaped) = rest.split_at(memchr::memchr(b'\\', rest.as_bytes()).unwrap_or(rest.len()));
                text.push_str(plain);
                rest = escaped;
            }
        }
    }
}

/// An array that seldom has more than one item, and then needs no allocation. Null is an empty one.
pub(super) struct Few<T> {
    pub first: Option<T>,
    rest: Vec<T>,
}

impl<T> Default for Few<T> {
    fn default() -> Self {
        Self { first: None, rest: Vec::new() }
    }
}

impl<T> Few<T> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Few<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FewVisitor(PhantomData))
    }
}

struct FewVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FewVisitor<T> {
    type Value = Few<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of at most {} items", super::draft::MAX_BLOCKS)
    }

    fn visit_unit<E>(self) -> Result<Few<T>, E> {
        Ok(Few::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Few<T>, A::Error> {
        let mut few = Few { first: items.next_element()?, rest: Vec::new() };
        while few.first.is_some()
            && let Some(item) = items.next_element()?
        {
            if few.rest.len() >= super::draft::MAX_BLOCKS {
                return Err(serde::de::Error::invalid_length(few.rest.len() + 2, &self));
            }
            few.rest.push(item);
        }
        Ok(few)
    }
}

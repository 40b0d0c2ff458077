//! Comparing JSON values as JSON Schema does, where `1` and `1.0` are one number.

use std::{cmp::Ordering, collections::BinaryHeap};

use serde_json::{Number, Value};

/// The number as an integer, if it is one that fits.
fn whole(number: &Number) -> Option<i128> {
    number
        .as_i128()
        .or_else(|| Some(float(number)).filter(|it| it.fract() == 0.0 && it.abs() < 1e38).map(|it| it as i128))
}

fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or(f64::NAN)
}

pub(super) fn order(a: &Number, b: &Number) -> Ordering {
    whole(a).zip(whole(b)).map_or_else(|| float(a).total_cmp(&float(b)), |(a, b)| a.cmp(&b))
}

/// `factor` is positive.
pub(super) fn is_multiple(number: &Number, factor: &Number) -> bool {
    match (whole(number), whole(factor)) {
        (Some(number), Some(factor)) => return number % factor == 0,
        (None, Some(_)) => return float(number) % float(factor) == 0.0,
        _ => {}
    }
    // 19.99 is a multiple of 0.01 as it was written, though not once both are rounded to binary.
    let quotient = float(number) / float(factor);
    (quotient - quotient.round()).abs() <= 4.0 * f64::EPSILON * quotient.abs()
}

pub(super) fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && float(number).fract() == 0.0),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

pub(super) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => order(a, b).is_eq(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

pub(super) fn are_distinct(items: &[Value]) -> bool {
    sorted(items.iter().map(canonical).collect()).windows(2).all(|pair| pair[0] != pair[1])
}

/// A heap sort, which compiles to a small part of what `sort` does.
fn sorted(texts: Vec<String>) -> Vec<String> {
    BinaryHeap::from(texts).into_sorted_vec()
}

/// A text that two values share only if they are the [`same`].
fn canonical(value: &Value) -> String {
    match value {
        Value::Number(number) => whole(number).map_or_else(|| float(number).to_string(), |whole| whole.to_string()),
        Value::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| format!("{key:?}:{}", canonical(field)));
            format!("{{{}}}", sorted(fields.collect()).join(","))
        }
        other => other.to_string(),
    }
}

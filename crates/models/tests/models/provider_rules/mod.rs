//! What providers refuse in a request, so that a test server can refuse it too. The command's tests use it as well.

macro_rules! demand {
    ($holds:expr, $($rule:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($rule)+));
        }
    };
}

mod clouds;
mod converse;
mod protocols;
mod signature;

use std::collections::BTreeMap;

pub(crate) use clouds::{check_azure, check_vertex};
pub(crate) use protocols::check;
use serde_json::Value;
pub(crate) use signature::signing_key_id;

/// The error is the rule that was broken.
pub(crate) type Verdict = Result<(), String>;

/// A request as it arrived.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub method: String,
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub text: String,
}

impl Seen {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

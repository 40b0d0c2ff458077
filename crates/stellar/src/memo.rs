//! Memos, read from text and shown as text.

use keelwork_core::{Digest, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use stellar_xdr::{Hash, Memo};

use crate::amount::is_digits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MemoType {
    #[default]
    Text,
    Id,
    Hash,
    Return,
}

pub(crate) fn parse(kind: MemoType, value: &str) -> Result<Memo> {
    let hash = || value.parse::<Digest>().ok().map(|digest| Hash(digest.to_bytes()));
    let (memo, rule) = match kind {
        MemoType::Text => {
            (value.as_bytes().to_vec().try_into().ok().map(Memo::Text), "a text memo is at most 28 bytes of UTF-8")
        }
        MemoType::Id => (
            value.parse().ok().filter(|_| is_digits(value)).map(Memo::Id),
            "an id memo is a whole number from 0 to 18446744073709551615",
        ),
        MemoType::Hash => (hash().map(Memo::Hash), "a hash memo is exactly 64 hex digits"),
        MemoType::Return => (hash().map(Memo::Return), "a return memo is exactly 64 hex digits"),
    };
    memo.ok_or_else(|| Error::new("stellar.invalid_memo", format!("the memo has {} bytes, and {rule}", value.len())))
}

/// Whether it tells a recipient nothing.
pub(crate) fn is_blank(memo: &Memo) -> bool {
    match memo {
        Memo::None => true,
        Memo::Text(text) => text.trim_ascii().is_empty(),
        _ => false,
    }
}

/// Text is quoted and escaped, so that it cannot pass for another part of what a person approves.
pub(crate) fn describe(memo: &Memo) -> String {
    match memo {
        Memo::None => "no memo".into(),
        Memo::Text(text) => match str::from_utf8(text) {
            Ok(text) => format!("text memo {text:?}"),
            Err(_) => format!("text memo \"{}\"", text.escape_ascii()),
        },
        Memo::Id(id) => format!("id memo {id}"),
        Memo::Hash(hash) => format!("hash memo {}", Digest::from_bytes(hash.0)),
        Memo::Return(hash) => format!("return memo {}", Digest::from_bytes(hash.0)),
    }
}

//! Addresses. No error repeats its input, which may be a secret key.

use keelwork_core::{Error, Result};
use stellar_xdr::{AccountId, MuxedAccount, PublicKey, Uint256};

/// A G address. The error is a clause that says what is wrong.
pub(crate) fn account(text: &str) -> Result<[u8; 32], &'static str> {
    match any(text)? {
        MuxedAccount::Ed25519(key) => Ok(key.0),
        MuxedAccount::MuxedEd25519(_) => Err("is a muxed address; give the account's G address"),
    }
}

/// A G or M address.
pub(crate) fn destination(text: &str) -> Result<MuxedAccount> {
    any(text).map_err(|cause| Error::new("stellar.invalid_destination", format!("the destination {cause}")))
}

fn any(text: &str) -> Result<MuxedAccount, &'static str> {
    let parsed = text.parse::<MuxedAccount>().ok().filter(|address| address.to_string() == text);
    parsed.ok_or(match (text.as_bytes().first(), text.len()) {
        (Some(b'S'), 56) => "looks like a secret key; treat that key as exposed, and give a G address",
        (Some(b'G'), 56) | (Some(b'M'), 69) => "has a wrong character, since its checksum fails; copy it again",
        _ => "is not an account's address; give the 56 characters that start with G, or the 69 that start with M",
    })
}

/// The key of the account behind `address`.
pub(crate) fn key_of(address: &MuxedAccount) -> [u8; 32] {
    match address {
        MuxedAccount::Ed25519(key) => key.0,
        MuxedAccount::MuxedEd25519(muxed) => muxed.ed25519.0,
    }
}

/// As text, it is the G address.
pub(crate) fn id_of(key: [u8; 32]) -> AccountId {
    AccountId(PublicKey::PublicKeyTypeEd25519(Uint256(key)))
}

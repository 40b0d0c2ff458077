//! Payments that Python's `stellar-sdk` encoded and signed, and inputs that must be refused.
//!
//! `cargo test -p keelwork-stellar stellar_vectors` checks every vector in `crates/stellar/tests/vectors.json`, or in
//! the file that `KEELWORK_STELLAR_VECTORS` names. They were made offline with `stellar-sdk` 17.0.1. Every key in them
//! is public: never fund one.

use keelwork_core::{Digest, Result};
use serde_json::Value;
use stellar_strkey::ed25519::PrivateKey;
use stellar_xdr::Memo;

use crate::payment::{Envelope, Payment};
use crate::{KeySigner, SignRequest, Signer, address, memo};

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// With the parsers that the tools use.
fn build(input: &Value) -> Result<Envelope> {
    let (asset, bounds) = (&input["asset"], &input["time_bounds"]);
    let asset = match text(&asset["type"]) {
        "native" => "XLM".to_owned(),
        _ => format!("{}:{}", text(&asset["code"]), asset["issuer"].as_str().unwrap_or_default()),
    };
    let payment = Payment {
        source: address::account(text(&input["source"])).unwrap(),
        sequence: text(&input["sequence"]).parse().unwrap(),
        fee: input["fee"].as_u64().unwrap().try_into().unwrap(),
        min_time: bounds["min_time"].as_u64().unwrap(),
        max_time: bounds["max_time"].as_u64().unwrap(),
        destination: address::destination(text(&input["destination"]))?,
        asset: asset.parse()?,
        amount: text(&input["amount"]).parse()?,
        memo: match &input["memo"]["type"] {
            none if none == "none" => Memo::None,
            kind => memo::parse(serde_json::from_value(kind.clone()).unwrap(), text(&input["memo"]["value"]))?,
        },
    };
    Envelope::new(payment, text(&input["network_passphrase"]))
}

#[tokio::test]
async fn stellar_vectors() {
    let own = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors.json");
    let path = std::env::var_os("KEELWORK_STELLAR_VECTORS").unwrap_or(own.into());
    let file = std::fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{path:?} cannot be read: {cause}"));
    let file: Value = serde_json::from_str(file.trim_start_matches('\u{feff}')).unwrap();
    assert_eq!(file["format"], 1);
    let [valid, invalid] = ["valid", "invalid"].map(|list| file[list].as_array().unwrap());
    assert!(!valid.is_empty() || !invalid.is_empty(), "{path:?} has no vectors");

    for vector in valid {
        let (name, input, expected) = (&vector["name"], &vector["input"], &vector["expected"]);
        let envelope = build(input).unwrap_or_else(|error| panic!("{name} is refused: {error}"));
        assert_eq!(envelope.payment().amount.0.to_string(), text(&expected["amount_stroops"]), "{name}");
        assert_eq!(envelope.unsigned(), text(&expected["unsigned_envelope_xdr"]), "{name}");
        assert_eq!(envelope.hash().to_string(), text(&expected["tx_hash"]), "{name}");

        let passphrase = text(&input["network_passphrase"]);
        let decoded = Envelope::decode(text(&expected["unsigned_envelope_xdr"]), passphrase).unwrap();
        assert_eq!(decoded.to_string(), envelope.to_string(), "{name}");
        let seed = PrivateKey(text(&input["secret_seed_hex"]).parse::<Digest>().unwrap().to_bytes());
        let signer = KeySigner::new(seed.as_unredacted().to_string().as_str()).unwrap();
        assert_eq!(signer.address(), text(&input["source"]), "{name}");
        let signature = signer.sign(SignRequest::new(decoded.hash(), decoded.unsigned(), passphrase)).await.unwrap();
        assert_eq!(decoded.signed(signature).unwrap(), text(&expected["signed_envelope_xdr"]), "{name}");
    }
    for vector in invalid {
        let (name, input) = (&vector["name"], &vector["input"]);
        let Err(error) = build(input) else { panic!("{name} is accepted") };
        assert_eq!(error.code(), format!("stellar.invalid_{}", text(&vector["field"])), "{name}");
        let destination = text(&input["destination"]);
        assert!(!(destination.starts_with('S') && error.message().contains(destination)), "{name} repeats the key");
    }
    println!("checked {} valid and {} invalid vectors", valid.len(), invalid.len());
}

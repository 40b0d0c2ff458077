//! Preparing and submitting, when the network answers.

use keelwork::message::ToolStatus;
use keelwork::{Tool, sessions::MemoryLog};
use keelwork_stellar::{AssetLimit, KeySigner};
use serde_json::{Value, json};
use stellar_xdr::{Memo, MuxedAccount, MuxedAccountMed25519};

use crate::rig::*;

#[path = "../../examples/payment.rs"]
#[allow(clippy::duplicate_mod)]
mod example;

#[test]
fn the_example_pays_once_although_its_reply_is_lost() {
    assert_eq!(example::run(|_| Ok(true)).unwrap(), 1);
    assert_eq!(example::run(|_| Ok(false)).unwrap(), 0);
}

#[tokio::test]
async fn an_approved_payment_moves_exactly_its_amount() {
    let rig = Rig::new().await;
    let prepared = prepare(&rig.ada, "0.29").await;
    assert_eq!(rig.horizon.state().received.len(), 0);

    let result = submit(&rig.ada, &prepared).await;
    let hash = prepared["hash"].as_str().unwrap();
    assert_eq!(result.parts.text(), format!("Paid 0.29 XLM: transaction {hash} is in ledger 1001."));
    assert_eq!(rig.horizon.state().chain.accounts[PAYEE].balance, 10_002_900_000);
    assert_eq!(rig.wallets.status("main").await.unwrap().spent["XLM"], "0.29");
}

#[tokio::test]
async fn a_prepared_payment_is_the_one_that_the_reference_sdk_builds_and_its_uri_names_the_network() {
    let vectors: Value = serde_json::from_str(include_str!("../vectors.json")).unwrap();
    let expected = &vectors["valid"][0]["expected"];
    let rig = Rig::with(|stellar| stellar.configure(|options| options.fee_stroops = 100)).await;
    rig.horizon.state().chain.accounts.get_mut(PAYER).unwrap().sequence = 1 << 32;

    let result = try_prepare(&rig.ada, order("1")).await;
    let (prepared, unsigned) = (parsed(&result), expected["unsigned_envelope_xdr"].as_str().unwrap());
    assert_eq!([&prepared["envelope"], &prepared["hash"]], [&json!(unsigned), &expected["tx_hash"]]);
    let xdr = unsigned.replace('+', "%2B").replace('/', "%2F").replace('=', "%3D");
    let network = "Test%20SDF%20Network%20%3B%20September%202015";
    assert_eq!(prepared["uri"], format!("web+stellar:tx?xdr={xdr}&network_passphrase={network}"));

    submit(&rig.ada, &submission(&result)).await;
    assert_eq!(json!(rig.horizon.state().received), json!([expected["signed_envelope_xdr"]]));
}

#[tokio::test]
async fn faulty_input_is_refused_with_its_cause_and_a_secret_key_is_not_repeated() {
    let (rig, key) = (Rig::new().await, secret(9));
    let amounts = ["", ".5", "5.", "+5", " 5", "1,000", "1e1", "1.2.3", "0", "0.00000001", "５", &"9".repeat(100_000)];
    let mut cases: Vec<_> = amounts.iter().map(|amount| (json!({ "amount": amount }), "invalid_amount")).collect();
    cases.extend([
        (json!({ "destination": key }), "invalid_destination"),
        (json!({"destination": PAYEE.to_lowercase()}), "invalid_destination"),
        (json!({ "destination": ISSUER }), "no_account"),
        (json!({"asset": "USDC"}), "invalid_asset"),
        (json!({"asset": format!("USDC:{key}")}), "invalid_asset"),
        (json!({"asset": format!("XLM:{ISSUER}")}), "over_limit"),
        (json!({ "memo": key }), "invalid_memo"),
        (json!({"memo": "+1", "memo_type": "id"}), "invalid_memo"),
        (json!({"memo_type": "hash"}), "invalid_memo"),
        (json!({ "wallet": key }), "unknown_wallet"),
    ]);
    for (fields, code) in cases {
        let result = try_prepare(&rig.ada, with(order("1"), fields)).await;
        assert_refused(&result, code);
        assert!(!result.parts.text().contains(&key));
    }
    for fields in [json!({"amount": 0.1}), json!({"currency": "USD"})] {
        assert!(try_prepare(&rig.ada, with(order("1"), fields)).await.invalid);
    }
}

#[tokio::test]
async fn a_destination_that_requires_a_memo_gets_none_without_one_unless_it_is_muxed() {
    let rig = Rig::new().await;
    let earlier = prepare(&rig.ada, "1").await;
    rig.horizon.state().chain.accounts.get_mut(PAYEE).unwrap().memo_required = true;
    assert_refused(&try_prepare(&rig.ada, order("1")).await, "memo_required");
    assert_refused(&submit(&rig.ada, &earlier).await, "memo_required");
    let blank = forged(&earlier, |envelope| envelope.tx.memo = Memo::Text(Default::default()));
    assert_refused(&submit(&rig.ada, &blank).await, "memo_required");

    let Ok(MuxedAccount::Ed25519(ed25519)) = PAYEE.parse() else { panic!("not a G address") };
    let muxed = MuxedAccount::MuxedEd25519(MuxedAccountMed25519 { id: 5, ed25519 }).to_string();
    for fields in [json!({"memo": "42", "memo_type": "id"}), json!({ "destination": muxed })] {
        submit(&rig.ada, &submission(&try_prepare(&rig.ada, with(order("1"), fields)).await)).await;
    }
    assert_eq!(rig.horizon.payments(), 2);
}

#[tokio::test]
async fn a_paid_envelope_is_reported_as_paid_and_not_as_one_to_prepare_again() {
    let rig = Rig::new().await;
    let (first, rival) = (prepare(&rig.ada, "1").await, prepare(&rig.bob, "2").await);
    let before = rig.horizon.state().chain.clone();
    submit(&rig.ada, &first).await;
    for view in [None, Some(before)] {
        rig.horizon.state().view = view;
        assert_refused(&submit(&rig.bob, &first).await, "already_paid");
        assert_refused(&submit(&rig.bob, &rival).await, "stale");
    }
    // The server still shows the old sequence number.
    pay(&rig.bob, "2").await;
    assert_eq!(rig.horizon.state().received.len(), 2);
}

#[tokio::test]
async fn a_payment_that_fails_in_its_ledger_is_a_plain_error_and_frees_the_wallet() {
    let rig = Rig::new().await;
    rig.horizon.state().chain.accounts.get_mut(PAYER).unwrap().balance = 50_000_000;
    let result = submit(&rig.ada, &prepare(&rig.ada, "10").await).await;
    assert_eq!(result.status, ToolStatus::Error);
    assert!(result.parts.text().contains("(tx_failed, op_underfunded)"), "{}", result.parts.text());
    pay(&rig.ada, "1").await;
    assert_eq!(rig.wallets.status("main").await.unwrap().spent["XLM"], "1");
}

#[tokio::test]
async fn an_issued_asset_has_its_own_limit() {
    let asset = format!("GoldBar24:{ISSUER}");
    let rig = Rig::with(|stellar| stellar.wallet("main", wallet().limit(&asset, AssetLimit::new("500", "500")))).await;
    let order = with(order("500"), json!({ "asset": asset }));
    submit(&rig.ada, &submission(&try_prepare(&rig.ada, order.clone()).await)).await;
    assert_refused(&try_prepare(&rig.ada, order).await, "over_limit");
    pay(&rig.ada, "50").await;
    assert_eq!(json!(rig.wallets.status("main").await.unwrap().spent), json!({"XLM": "50", asset: "500"}));
}

#[tokio::test]
async fn another_accounts_signer_or_another_networks_server_sends_nothing() {
    let rig = Rig::with(|stellar| stellar.signer("main", KeySigner::new(secret(1)).unwrap())).await;
    let prepared = prepare(&rig.ada, "1").await;
    assert_refused(&submit(&rig.ada, &prepared).await, "wrong_signer");
    rig.horizon.state().chain.passphrase = "Public Global Stellar Network ; September 2015".into();
    assert_refused(&submit(&rig.ada, &prepared).await, "wrong_network");
    assert_eq!(rig.horizon.state().received.len(), 0);
    assert_eq!(rig.wallets.status("main").await.unwrap().pending, None);
}

#[tokio::test]
async fn the_signers_key_is_redacted_from_other_tools() {
    let rig = Rig::new().await;
    let leak = Tool::new("env", "", |_: Value, _| async { Ok(format!("KEY={}", secret(0))) }).read_only();
    let agent = keelwork::without_model().plugin(stellar(&rig.horizon)).tool(leak).build().await.unwrap();
    let outcome = agent.session("ada", "a").await.unwrap().call("env", json!({})).await.unwrap();
    assert_eq!(outcome.result.unwrap().parts.text(), "KEY=[redacted]");
    assert!(!format!("{:?}", KeySigner::new(secret(0))).contains(&secret(0)));
}

#[tokio::test]
async fn the_tools_make_every_check_without_the_plugin() {
    let rig = Rig::new().await;
    let wallets = stellar(&rig.horizon).build(std::sync::Arc::new(MemoryLog::new())).unwrap();
    let [prepares, submits] = <[_; 2]>::try_from(wallets.tools()).unwrap();
    let agent = keelwork::without_model().tool(prepares).tool(submits).grant("wallet.pay").build().await.unwrap();
    let (ada, eve) = (agent.session("ada", "a").await.unwrap(), agent.session("eve", "e").await.unwrap());
    let prepared = prepare(&ada, "1").await;
    assert_refused(&submit(&eve, &prepared).await, "unknown_wallet");
    assert_refused(&submit(&ada, &with(prepared.clone(), json!({"hash": "0".repeat(64)}))).await, "hash_mismatch");
    assert_refused(&submit(&ada, &forged(&prepared, |envelope| envelope.tx.fee = u32::MAX)).await, "invalid_fee");
    assert_eq!(submit(&ada, &prepared).await.status, ToolStatus::Ok);
}

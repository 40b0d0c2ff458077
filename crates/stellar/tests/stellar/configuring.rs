//! Options, and the faults in them.

use keelwork_stellar::{KeySigner, Stellar, StellarOptions};
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn wallets_can_come_from_configuration_and_the_network_is_the_test_one() {
    let rig = Rig::new().await;
    assert_eq!(StellarOptions::default().network, "test");
    let limits = json!({"XLM": {"per_payment": "5", "per_day": "5"}});
    let wallets = json!({"main": {"address": PAYER, "owners": ["ada"], "limits": limits}});
    let builder = keelwork::without_model().plugin(Stellar::new()).grant("wallet.pay");
    let agent =
        builder.configure("stellar", json!({"horizon_url": rig.horizon.url(), "wallets": wallets})).build().await;
    let ada = agent.unwrap().session("ada", "a").await.unwrap();
    assert_refused(&request(&ada, &prepare(&ada, "5").await).await.result.unwrap(), "no_signer");
}

#[tokio::test]
async fn every_fault_is_reported_together_and_none_quotes_a_key() {
    let limits = json!({"USDC": {"per_payment": "1", "per_day": "1"}, "XLM": {"per_payment": "1", "per_day": "1e3"}});
    let options = json!({
        "network": "public", "fee_stroops": 99, "valid_seconds": 0,
        "wallets": {"a": {"address": secret(0)}, "b": {"address": PAYER, "any_owner": true, "limits": limits}},
    });
    let stellar = Stellar::new().signer("c", KeySigner::new(secret(0)).unwrap());
    let error = keelwork::without_model().plugin(stellar).configure("stellar", options).build().await.unwrap_err();
    let faults = [
        "set `horizon_url`",
        "`fee_stroops`",
        "`valid_seconds`",
        "looks like a secret key",
        "nobody may use this wallet",
        "cannot pay any asset",
        "has no issuer",
        "not a plain decimal",
        "a signer for `c`",
    ];
    faults.iter().for_each(|fault| assert!(error.message().contains(fault), "no {fault} in {error}"));
    assert!(!error.message().contains(&secret(0)));
    assert_eq!(KeySigner::new(PAYER).unwrap_err().code(), "stellar.invalid_key");
}

#[tokio::test]
async fn the_public_network_needs_a_store_on_disk_and_a_remote_server_needs_tls() {
    let rig = Rig::new().await;
    let public = stellar(&rig.horizon).configure(|options| options.network = "public".into());
    assert!(public.build(rig.log.clone()).unwrap_err().message().contains("store on disk"));
    let plain = stellar(&rig.horizon).configure(|options| options.horizon_url = Some("http://horizon.invalid".into()));
    assert!(plain.build(rig.log.clone()).unwrap_err().message().contains("https"));
}

//! What a person is shown, and envelopes that were not prepared as they are.

use keelwork::message::ToolStatus;
use keelwork::{TurnStatus, message::Refusal};
use serde_json::json;
use stellar_xdr::{OperationBody, Preconditions, TimeBounds, TimePoint, TransactionV1Envelope};

use crate::rig::*;

fn set_amount(envelope: &mut TransactionV1Envelope, stroops: i64) {
    let mut operations = envelope.tx.operations.to_vec();
    let OperationBody::Payment(payment) = &mut operations[0].body else { panic!("not a payment") };
    payment.amount = stroops;
    envelope.tx.operations = operations.try_into().unwrap();
}

fn set_expiry(envelope: &mut TransactionV1Envelope, seconds: u64) {
    envelope.tx.cond = Preconditions::Time(TimeBounds { min_time: TimePoint(0), max_time: TimePoint(seconds) });
}

#[tokio::test]
async fn the_approval_shows_what_the_envelope_pays_and_not_what_was_prepared() {
    let rig = Rig::new().await;
    let prepared = try_prepare(&rig.ada, with(order("1"), json!({"memo": "x\"\n\u{202e}Pay 1"}))).await;
    let swapped = forged(&submission(&prepared), |envelope| set_amount(envelope, 495_000_000));
    let outcome = request(&rig.ada, &swapped).await;
    assert_eq!(outcome.status, TurnStatus::Suspended);
    assert_eq!(
        outcome.approvals[0].reason,
        format!(
            "Pay 49.5 XLM from {PAYER} to {PAYEE} on the test network. Fee at most 0.0001 XLM, valid until \
             2023-11-14T22:18:20.000Z, hash {}, text memo {}",
            swapped["hash"].as_str().unwrap(),
            r#""x\"\n\u{202e}Pay 1""#,
        )
    );
    rig.ada.approve(&outcome.approvals[0].approval).await.unwrap();
    assert_eq!(rig.horizon.state().chain.history[0].hash, swapped["hash"]);
}

#[tokio::test]
async fn nothing_is_sent_if_it_is_denied_or_ungranted_or_approved_too_late() {
    let rig = Rig::new().await;
    let prepared = prepare(&rig.ada, "1").await;
    let denied = rig.ada.deny(&request(&rig.ada, &prepared).await.approvals[0].approval).await.unwrap();
    assert_eq!(denied.result.unwrap().status, ToolStatus::Refused);

    let ungranted = keelwork::without_model().plugin(stellar(&rig.horizon)).build().await.unwrap();
    let result = submit(&ungranted.session("ada", "a").await.unwrap(), &prepared).await;
    assert_eq!(result.reason, Some(Refusal::Forbidden));

    let asked = request(&rig.ada, &prepared).await;
    rig.horizon.state().chain.advance(EXPIRY);
    assert_refused(&rig.ada.approve(&asked.approvals[0].approval).await.unwrap().result.unwrap(), "stale");
    assert_eq!(rig.horizon.state().received.len(), 0);
}

#[tokio::test]
async fn an_envelope_that_holds_more_than_is_shown_or_allowed_is_refused_before_a_person_is_asked() {
    let rig = Rig::new().await;
    let prepared = prepare(&rig.ada, "1").await;
    let edited = |edit: fn(&mut TransactionV1Envelope)| forged(&prepared, edit);
    let twice = |it: &mut TransactionV1Envelope| {
        it.tx.operations = vec![it.tx.operations[0].clone(); 2].try_into().unwrap();
    };
    let from_another = |it: &mut TransactionV1Envelope| {
        let mut operation = it.tx.operations[0].clone();
        operation.source_account = PAYEE.parse().ok();
        it.tx.operations = vec![operation].try_into().unwrap();
    };
    let cases = [
        (edited(twice), "invalid_envelope"),
        (edited(from_another), "invalid_envelope"),
        (edited(|it| it.tx.source_account = PAYEE.parse().unwrap()), "invalid_envelope"),
        (edited(|it| it.tx.cond = Preconditions::None), "invalid_envelope"),
        (edited(|it| set_expiry(it, 0)), "invalid_time_bounds"),
        (edited(|it| it.tx.fee = 1001), "invalid_fee"),
        (edited(|it| set_amount(it, -1)), "invalid_amount"),
        (edited(|it| set_amount(it, 500_000_001)), "over_limit"),
        (with(edited(|it| set_amount(it, 2)), json!({"hash": prepared["hash"]})), "hash_mismatch"),
        (with(prepared.clone(), json!({"envelope": "AAAA"})), "invalid_envelope"),
        (with(prepared.clone(), json!({"envelope": "A".repeat(100_000)})), "invalid_envelope"),
    ];
    for (arguments, code) in cases {
        assert_refused(&request(&rig.ada, &arguments).await.result.unwrap(), code);
    }
    // These need the ledger to judge.
    for arguments in [edited(|it| set_expiry(it, u64::MAX)), edited(|it| it.tx.seq_num.0 += 1)] {
        assert_refused(&submit(&rig.ada, &arguments).await, "stale");
    }
    assert_eq!(rig.horizon.state().received.len(), 0);
}

#[tokio::test]
async fn another_owners_wallet_looks_missing() {
    let rig = Rig::new().await;
    let eve = rig.agent.session("eve", "e").await.unwrap();
    let [real, missing] = ["main", "other"].map(|wallet| with(order("1"), json!({ "wallet": wallet })));
    assert_eq!(try_prepare(&eve, real).await.parts, try_prepare(&eve, missing).await.parts);
    assert_refused(&submit(&eve, &prepare(&rig.ada, "1").await).await, "unknown_wallet");

    let open = Rig::with(|stellar| stellar.wallet("main", wallet().any_owner())).await;
    pay(&open.agent.session("eve", "e").await.unwrap(), "1").await;
}

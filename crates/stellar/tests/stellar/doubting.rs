//! Lost replies, and the proof that settles them.

use std::sync::Arc;

use keelwork::message::ToolStatus;
use keelwork::{Digest, Owner, Session, Settlement};
use keelwork_stellar::simulation::{Included, Mishap};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::rig::*;

/// Reconciles, and returns the status and evidence of the settlement, if there is one.
async fn verdict(session: &Session) -> Option<(Value, String)> {
    session.reconcile().await.unwrap();
    let events = json!(session.events().await.unwrap());
    let settled = events.as_array().unwrap().iter().rfind(|event| event["type"] == "tool.reconciled")?;
    Some((settled["status"].clone(), settled["evidence"].as_str().unwrap().to_owned()))
}

/// A transaction that someone else made with the wallet's key, at `ahead` past the last sequence number.
fn spend_elsewhere(rig: &Rig, source: &str, ahead: i64) {
    let chain = &mut rig.horizon.state().chain;
    chain.advance(5);
    let holding = chain.accounts.get_mut(source).unwrap();
    holding.sequence += ahead;
    let (hash, sequence) = (Digest::of(&chain.ledger.to_be_bytes()).to_string(), holding.sequence);
    let (ledger, source) = (chain.ledger, source.to_owned());
    chain.history.push(Included { hash, ledger, source, sequence, successful: false, bumped_as: None });
}

#[tokio::test]
async fn a_lost_reply_is_found_in_the_ledger_and_never_sent_again() {
    for mishap in [Mishap::ReplyLost, Mishap::Resent] {
        let rig = Rig::new().await;
        rig.doubt(mishap).await;
        assert_eq!(verdict(&rig.ada).await.unwrap().0, "ok");
        assert_eq!((rig.horizon.payments(), rig.horizon.state().received.len()), (1, 1));
        let status = rig.wallets.status("main").await.unwrap();
        assert_eq!((status.pending, &*status.spent["XLM"]), (None, "10"));

        // With no lag, the call finds that out itself.
        rig.horizon.state().mishaps.push_back(mishap);
        pay(&rig.ada, "1").await;
    }
}

#[tokio::test]
async fn a_timeout_blocks_every_owner_until_the_ledger_is_past_its_expiry() {
    let rig = Rig::new().await;
    let bobs = prepare(&rig.bob, "2").await;
    let adas = rig.doubt(Mishap::TimedOut).await;
    for seconds in [0, 300] {
        rig.horizon.state().chain.advance(seconds);
        assert_eq!(verdict(&rig.ada).await, None);
        assert_refused(&try_prepare(&rig.bob, order("1")).await, "blocked");
        assert_refused(&submit(&rig.bob, &bobs).await, "blocked");
        assert_refused(&submit(&rig.ada, &adas).await, "blocked");
    }
    rig.horizon.state().chain.advance(1);
    let (status, evidence) = verdict(&rig.ada).await.unwrap();
    assert!(status == "error" && evidence.ends_with("its sequence number is unused."), "{evidence}");
    pay(&rig.bob, "2").await;
    assert_eq!((rig.horizon.payments(), &*rig.wallets.status("main").await.unwrap().spent["XLM"]), (1, "2"));
}

#[tokio::test]
async fn a_payment_that_lands_late_is_reported_to_whoever_pays_next_and_still_settles_its_own_call() {
    let rig = Rig::new().await;
    rig.doubt(Mishap::TimedOut).await;
    let late = rig.horizon.state().received[0].clone();
    rig.horizon.state().chain.apply(&late).unwrap();

    let next = try_prepare(&rig.bob, order("10")).await;
    assert!(parsed(&next)["warning"].as_str().unwrap().contains("Paid 10 XLM"));
    assert_eq!(submit(&rig.bob, &submission(&next)).await.status, ToolStatus::Ok);
    // The record decides now, although the server has forgotten.
    rig.horizon.state().chain.history.clear();
    assert_eq!(verdict(&rig.ada).await.unwrap().0, "ok");
    assert_eq!(rig.wallets.status("main").await.unwrap().spent["XLM"], "20");
}

#[tokio::test]
async fn no_gap_in_what_the_server_shows_makes_a_paid_payment_look_unpaid() {
    let rig = Rig::new().await;
    let before = rig.horizon.state().chain.clone();
    rig.doubt(Mishap::ReplyLost).await;
    rig.horizon.state().chain.advance(EXPIRY);
    let truth = rig.horizon.state().chain.clone();

    // Each but the last two shows an unused sequence number and no transaction, so only one rule stands in its way.
    let mut empty = before.clone();
    empty.advance(EXPIRY);
    let [mut pruned, mut foreign] = [empty.clone(), empty.clone()];
    (pruned.oldest, foreign.passphrase) = (1001, "Another Network".into());
    let [mut filtered, mut merged] = [truth.clone(), truth];
    filtered.history.clear();
    (merged.history, merged.accounts) = Default::default();
    let cases = [
        ("lag", Some(before.clone()), None, None),
        ("a replica's lag", None, Some(before), None),
        ("pruned history", Some(pruned), None, None),
        ("another network", Some(foreign), None, None),
        ("a proxy's 404", Some(empty), None, Some("/transactions/")),
        ("filtered history", Some(filtered), None, None),
        ("a merged account", Some(merged), None, None),
    ];
    for (gap, view, replica, misrouted) in cases {
        {
            let mut world = rig.horizon.state();
            (world.view, world.replica, world.misrouted) = (view, replica, misrouted);
        }
        assert_eq!(verdict(&rig.ada).await, None, "{gap}");
        assert!(rig.wallets.status("main").await.unwrap().pending.is_some(), "{gap}");
    }
    rig.horizon.state().view = None;
    assert_eq!(verdict(&rig.ada).await.unwrap().0, "ok");
}

#[tokio::test]
async fn a_consumed_sequence_number_proves_nothing_without_the_transaction_that_took_it() {
    for (ahead, is_found) in [(1, true), (5, false)] {
        let rig = Rig::new().await;
        rig.doubt(Mishap::TimedOut).await;
        spend_elsewhere(&rig, PAYER, ahead);
        // Several pages, in which another account uses the same sequence numbers.
        (0..120).for_each(|index| spend_elsewhere(&rig, [PAYER, PAYEE][index % 2], 1));
        let taker = rig.horizon.state().chain.history[0].hash.clone();
        let named = verdict(&rig.ada).await.map(|(status, evidence)| status == "error" && evidence.contains(&taker));
        assert_eq!(named, is_found.then_some(true));
    }
}

#[tokio::test]
async fn a_payment_that_someone_wrapped_in_a_fee_bump_is_still_ours() {
    let rig = Rig::new().await;
    rig.doubt(Mishap::ReplyLost).await;
    rig.horizon.state().chain.history[0].bumped_as = Some(Digest::of(b"outer").to_string());
    assert_eq!(verdict(&rig.ada).await.unwrap().0, "ok");
}

#[tokio::test]
async fn only_the_host_can_lift_a_block_without_proof() {
    let rig = Rig::new().await;
    let hash: Digest = rig.doubt(Mishap::TimedOut).await["hash"].as_str().unwrap().parse().unwrap();
    let call = rig.ada.unknown_calls().await.unwrap().remove(0).call;
    rig.ada.settle(call, Settlement::did_not_happen("I am sure")).await.unwrap();
    assert_refused(&try_prepare(&rig.ada, order("1")).await, "blocked");

    let settle = |hash| rig.wallets.settle("main", hash, Settlement::did_not_happen("The network was reset."));
    assert_eq!(settle(Digest::of(b"another")).await.unwrap_err().code(), "stellar.not_pending");
    settle(hash).await.unwrap();
    pay(&rig.ada, "1").await;
}

#[tokio::test]
async fn the_hosts_word_does_not_overrule_the_ledger_and_needs_no_server() {
    let hash_of = |arguments: Value| arguments["hash"].as_str().unwrap().parse::<Digest>().unwrap();
    let rig = Rig::new().await;
    let paid = hash_of(rig.doubt(Mishap::ReplyLost).await);
    let error = rig.wallets.settle("main", paid, Settlement::did_not_happen("I saw nothing.")).await.unwrap_err();
    assert_eq!(error.code(), "stellar.contradicted");
    assert_eq!(verdict(&rig.ada).await.unwrap().0, "ok");

    let unseen = hash_of(rig.doubt(Mishap::ReplyLost).await);
    rig.horizon.state().misrouted = Some("/");
    rig.wallets.settle("main", unseen, Settlement::happened("The payee has it.")).await.unwrap();
    let status = rig.wallets.status("main").await.unwrap();
    assert_eq!((status.pending, &*status.spent["XLM"]), (None, "20"));
}

#[tokio::test]
async fn an_envelope_that_another_call_pays_during_the_checks_is_not_called_stale() {
    let (rig, hold) = (Rig::new().await, Arc::new(Barrier::new(2)));
    let prepared = prepare(&rig.ada, "10").await;
    rig.horizon.state().hold = Some(hold.clone());
    let overtake = async {
        hold.wait().await;
        assert_eq!(submit(&rig.ada, &prepared).await.status, ToolStatus::Ok);
        rig.horizon.state().chain.history.clear();
        hold.wait().await;
    };
    let (overtaken, ()) = tokio::join!(submit(&rig.bob, &prepared), overtake);
    assert_refused(&overtaken, "already_paid");
}

#[tokio::test]
async fn an_envelope_whose_sequence_number_is_used_is_stale_only_once_another_transaction_is_seen_to_have_it() {
    let rig = Rig::new().await;
    let (prepared, rival) = (prepare(&rig.ada, "10").await, prepare(&rig.ada, "2").await);
    // The key's holder signs the prepared URI in a wallet of their own, and the server's history is behind.
    let theirs = agent(stellar(&rig.horizon), Arc::new(keelwork::sessions::MemoryLog::new())).await;
    submit(&theirs.session("ada", "phone").await.unwrap(), &prepared).await;
    let history = std::mem::take(&mut rig.horizon.state().chain.history);
    assert_refused(&submit(&rig.ada, &prepared).await, "maybe_paid");
    assert_refused(&submit(&rig.ada, &rival).await, "maybe_paid");

    rig.horizon.state().chain.history = history;
    assert_refused(&submit(&rig.ada, &prepared).await, "already_paid");
    assert_refused(&submit(&rig.ada, &rival).await, "stale");
    assert_eq!(rig.horizon.state().received.len(), 1);
}

#[tokio::test]
async fn a_refusal_that_reached_no_ledger_blocks_only_until_the_expiry() {
    let rig = Rig::new().await;
    let prepared = prepare(&rig.ada, "10").await;
    let before = rig.horizon.state().chain.clone();
    rig.horizon.state().view = Some(before);
    spend_elsewhere(&rig, PAYER, 1);
    let result = submit(&rig.ada, &prepared).await;
    assert!(result.status == ToolStatus::Unknown && result.parts.text().contains("tx_bad_seq"), "{result:?}");

    rig.horizon.state().view = None;
    rig.horizon.state().chain.advance(EXPIRY);
    assert_eq!(verdict(&rig.ada).await.unwrap().0, "error");
    pay(&rig.ada, "10").await;
}

#[tokio::test]
async fn a_hand_off_counts_as_sent() {
    let rig = Rig::new().await;
    let result = try_prepare(&rig.ada, order("10")).await;
    let (prepared, ada) = (parsed(&result), Owner::new("ada").unwrap());
    let uri = rig.wallets.hand_off(&ada, "main", prepared["envelope"].as_str().unwrap()).await.unwrap();
    assert_eq!(uri, prepared["uri"]);
    assert_refused(&submit(&rig.ada, &submission(&result)).await, "blocked");

    // The key's holder pays, with a wallet of their own.
    let theirs = agent(stellar(&rig.horizon), Arc::new(keelwork::sessions::MemoryLog::new())).await;
    submit(&theirs.session("ada", "phone").await.unwrap(), &submission(&result)).await;
    let status = rig.wallets.reconcile("main").await.unwrap();
    assert_eq!((status.pending, &*status.spent["XLM"]), (None, "10"));
}

#[tokio::test]
async fn the_simulation_refuses_what_stellar_would() {
    let rig = Rig::new().await;
    let unsigned = rig.doubt(Mishap::TimedOut).await;
    let mut world = rig.horizon.state();
    let (signed, chain) = (json!({"envelope": world.received[0]}), &mut world.chain);
    let mut apply = |arguments: &Value| chain.apply(arguments["envelope"].as_str().unwrap()).err();
    assert_eq!(apply(&unsigned), Some("tx_bad_auth"));
    assert_eq!(apply(&forged(&signed, |envelope| envelope.tx.fee += 1)), Some("tx_bad_auth"));
    assert_eq!([apply(&signed), apply(&signed)], [None, Some("tx_bad_seq")]);
}

//! Children share their parent's caps.

use keelwork_core::model::Rates;
use tokio::sync::Barrier;

use super::*;

/// A reply can cost no more than the cent that it is charged.
fn priced() -> AgentBuilder {
    let model = ScriptedModel::from_fn(obey).priced(Rates::new(Usd::default(), Usd::from_cents(100_000)));
    standard().plugin(model.with_profile(|profile| profile.max_output_tokens = Some(10)))
}

/// Orders that would go on for a long time.
fn endless(tool: &str) -> String {
    (1..20).map(|number| format!("{tool} {number}")).collect::<Vec<_>>().join(" next ")
}

#[tokio::test]
async fn twenty_children_run_at_once_and_stay_within_the_parents_cap() {
    let all_running = Arc::new(Barrier::new(20));
    let meet = Tool::new("meet", "Waits for the others", move |_: Value, _| {
        let all_running = all_running.clone();
        async move {
            all_running.wait().await;
            Ok("met")
        }
    });
    let runs = Runs::default();
    let session = session(priced().agent(clerk([meet.read_only(), runs.tool("look").read_only()]))).await;
    let orders: Vec<_> = (0..20).map(|child| format!("clerk: meet {child} next {}", endless("look"))).collect();

    let cap = Usd::from_cents(100);
    let outcome = session.turn(orders.join(" & ")).max_cost(cap).await.unwrap();
    assert_eq!(outcome.status, TurnStatus::Completed, "the root keeps a share for its reply: {outcome:?}");
    let answers = results(&session).await;
    assert_eq!(answers.len(), 20);
    assert!(answers.iter().all(|answer| answer.parts.text().contains("reached its limit")), "{answers:?}");
    let cost = outcome.cost_usd.unwrap();
    assert!(Usd::from_cents(60) <= cost && cost <= cap, "{cost}");
}

#[tokio::test]
async fn child_returns_the_rest_of_its_share() {
    let session = session(priced().agent(clerk([]))).await;
    session.turn("clerk: say one then clerk: say two").max_cost(Usd::from_cents(101)).await.unwrap();
    let state = session.state().await.unwrap();
    let shares: Vec<_> = state.delegations().map(|delegation| delegation.started.allowance.cost_usd).collect();
    assert_eq!(shares, [50, 49].map(|cents| Some(Usd::from_cents(cents))));
}

#[tokio::test]
async fn agents_own_cap_holds_under_a_turn_with_none() {
    let runs = Runs::default();
    let session = session(priced().agent(clerk([runs.tool("look").read_only()]).max_cost(Usd::from_cents(3)))).await;
    let outcome = session.turn(format!("clerk: {}", endless("look"))).await.unwrap();
    assert!(outcome.reply.contains("reached its limit"), "{}", outcome.reply);
    assert_eq!(outcome.spend.delegated.cost_usd, Usd::from_cents(3));
}

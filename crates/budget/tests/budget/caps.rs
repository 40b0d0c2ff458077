//! A turn's caps on tokens, money and time.

use std::sync::atomic::{AtomicU32, Ordering};
use std::{sync::Arc, time::Duration};

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Limit, TurnStatus};
use keelwork_core::message::{AssistantMessage, Finish, Opaque, Part, Text, ToolCall};
use keelwork_core::model::{
    Model, ModelChoice, ModelErrorKind, ModelObserver, ModelProfile, ModelRequest, ModelRetry, ProviderOptions, Rates,
    ServiceTier,
};
use keelwork_core::{Result, Usage, async_trait, tool::Tool};
use keelwork_sdk::AgentBuilder;
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

use crate::rig::*;

/// A reply token costs a tenth of a cent, and the prompt is free.
fn priced(model: &ScriptedModel) -> AgentBuilder {
    agent(model.clone()).tool(look(100)).configure("budget", json!({ "price": { "input": 0, "output": 1000 } }))
}

#[tokio::test]
async fn a_turn_stops_before_the_default_cap_on_tokens() {
    let model = ScriptedModel::from_fn(|_| call("look").usage(Usage::new(499_990, 1)));
    let outcome = open(agent(model).tool(look(100))).await.1.turn("Go").await.unwrap();
    assert_eq!((outcome.status, outcome.limit), (TurnStatus::Partial, Some(Limit::Tokens)));
    assert_eq!(outcome.usage, Some(Usage::new(1_499_970, 3)));
}

#[tokio::test]
async fn a_model_that_reports_nothing_is_capped_too() {
    let model = ScriptedModel::from_fn(|_| call("look"));
    let (_agent, session) = open(priced(&model).system(prose(4000)).without("memory")).await;
    assert_eq!(session.turn("Go").max_prompt_tokens(20_000).await.unwrap().limit, Some(Limit::Tokens));
    assert!((8000..20_000).contains(&model.requests().iter().map(tokens).sum::<u64>()));

    let outcome = session.turn("Go").max_cost(usd(1.0)).max_output_tokens(300).await.unwrap();
    assert_eq!((outcome.limit, outcome.spend.replies.count), (Some(Limit::Cost), 3));
    assert_eq!((outcome.spend.replies.cost_usd, outcome.cost_usd), (usd(0.9), None));
}

#[tokio::test]
async fn a_turns_priority_tier_counts_double_in_its_worst_case() {
    for (tier, limit) in [(ServiceTier::Standard, None), (ServiceTier::Priority, Some(Limit::Cost))] {
        let (_agent, session) = open(priced(&ScriptedModel::new([Step::text("Hi")]))).await;
        let turn = session.turn("Go").max_cost(usd(0.5)).max_output_tokens(300);
        assert_eq!(turn.provider_options(ProviderOptions::new().service_tier(tier)).await.unwrap().limit, limit);
    }
}

#[tokio::test]
async fn a_call_whose_worst_case_passes_the_cap_is_not_made() {
    let model = ScriptedModel::from_fn(|_| call("look").usage(Usage::new(10, 100)));
    let (_agent, session) = open(priced(&model)).await;
    let outcome = session.turn("Go").max_cost(usd(1.0)).max_output_tokens(500).await.unwrap();
    assert_eq!((outcome.limit, outcome.cost_usd), (Some(Limit::Cost), Some(usd(0.6))));
    assert_eq!(model.requests().len(), 6);
}

#[tokio::test]
async fn a_reply_with_no_limit_gets_what_the_turn_can_afford() {
    let model = ScriptedModel::new([Step::text("Once upon").usage(Usage::new(10, 1000)).finish(Finish::Length)]);
    let outcome = open(priced(&model)).await.1.turn("Go").max_cost(usd(1.0)).await.unwrap();
    assert_eq!(model.requests()[0].settings.max_output_tokens, Some(1000));
    assert_eq!((&*outcome.reply, outcome.limit), ("Once upon", Some(Limit::Cost)));
}

#[tokio::test]
async fn a_cap_that_cannot_be_kept_is_refused() {
    let model = ScriptedModel::new([]);
    for (builder, code) in
        [(agent(model.clone()), "budget.unpriced"), (agent(model.clone()).without("budget"), "budget.missing")]
    {
        assert_eq!(open(builder).await.1.turn("Go").max_cost(usd(1.0)).await.unwrap_err().code(), code);
    }
    assert_eq!(model.requests().len(), 0);
}

#[tokio::test]
async fn cap_and_spend_survive_a_resume() {
    let spend = || call("look").usage(Usage::new(10, 300));
    let model = ScriptedModel::new([spend(), Step::fail(ModelErrorKind::TruncatedStream.error("cut")), spend()]);
    let (_agent, session) = open(priced(&model)).await;
    session.turn("Go").max_cost(usd(1.2)).max_output_tokens(400).await.unwrap_err();
    let outcome = session.resume().await.unwrap();
    assert_eq!((outcome.limit, outcome.cost_usd), (Some(Limit::Cost), Some(usd(0.6))));
    assert_eq!((outcome.spend.failed.count, outcome.spend.failed.cost_usd), (1, usd(0.4)));
    assert_eq!(outcome.spend.total().cost_usd, usd(1.0));
}

#[tokio::test]
async fn a_cancelled_call_is_charged() {
    let model = ScriptedModel::new([Step::hang()]);
    let (_agent, session) = open(priced(&model)).await;
    let running = session.turn("Go").max_cost(usd(1.0)).max_output_tokens(400).spawn();
    model.wait_for_requests(1).await;
    session.cancel().await.unwrap();
    assert_eq!(running.outcome().await.unwrap().spend.failed.cost_usd, usd(0.4));
}

/// Fails for ever, and retries by itself. From its second attempt it falls back, if it has a model to fall back to.
struct Stubborn {
    attempts: Arc<AtomicU32>,
    kind: ModelErrorKind,
    fallback: Option<&'static str>,
}

#[async_trait]
impl Model for Stubborn {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        loop {
            let attempt = self.attempts.fetch_add(1, Ordering::Relaxed) + 1;
            if attempt == 10 {
                return Err(self.kind.error("no"));
            }
            let mut retry = ModelRetry::new(attempt, self.kind.error("no"), Duration::from_secs(1));
            retry.fallback = self.fallback.map(Arc::from);
            observer.retry(retry);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        let mut profile = ModelProfile::default();
        profile.rates = match &*choice.to_string() {
            "general" => Some(Rates::new(usd(0.0), usd(1000.0))),
            "lab:dear" => Some(Rates::new(usd(0.0), usd(2000.0))),
            _ => None,
        };
        profile
    }
}

#[tokio::test(start_paused = true)]
async fn each_retry_and_fallback_is_paid_for_before_it_is_made() {
    use ModelErrorKind::{RateLimited, Server};
    for (kind, fallback, made, cost, error) in [
        (Server, None, 3, 0.9, None),
        (Server, Some("lab:dear"), 2, 0.9, None),
        (Server, Some("lab:unknown"), 1, 0.3, Some("budget.unpriced")),
        (RateLimited, None, 10, 0.0, Some("model.rate_limited")),
    ] {
        let attempts = Arc::<AtomicU32>::default();
        let (_agent, session) = open(agent(Stubborn { attempts: attempts.clone(), kind, fallback })).await;
        let outcome = session.turn("Go").max_cost(usd(1.0)).max_output_tokens(300).spawn().outcome().await.unwrap();
        assert_eq!((attempts.load(Ordering::Relaxed), outcome.spend.failed.count), (made, made));
        assert_eq!(outcome.spend.failed.cost_usd, usd(cost));
        assert_eq!(outcome.error.as_ref().map(|error| error.code()), error);
        assert_eq!(outcome.limit, error.is_none().then_some(Limit::Cost));
    }
}

#[tokio::test(start_paused = true)]
async fn time_is_summed_over_resumptions_without_the_wait_between() {
    let slow = |name| {
        Tool::new(name, "Work", |_: Value, _| async {
            tokio::time::sleep(Duration::from_secs(4)).await;
            Ok(())
        })
    };
    let model = ScriptedModel::new([call("work"), call("pay"), Step::hang()]);
    let (_agent, session) = open(agent(model).tool(slow("work")).tool(slow("pay").needs_approval())).await;
    let suspended = session.turn("Go").max_time(Duration::from_secs(10)).await.unwrap();
    tokio::time::sleep(Duration::from_secs(100)).await;
    let resumed = tokio::time::Instant::now();
    let outcome = session.approve(&suspended.approvals[0].approval).await.unwrap();
    assert_eq!((outcome.limit, resumed.elapsed().as_secs_f64().round()), (Some(Limit::Deadline), 6.0));
}

#[tokio::test]
async fn opaque_data_counts_towards_the_worst_case() {
    for (bytes, limit) in [(10, None), (20_000, Some(Limit::Cost))] {
        let opaque = Opaque::new("lab", json!("x".repeat(bytes)));
        let (mut text, mut signed) = (Text::new("Hm"), ToolCall::new("", "look", json!({})));
        (text.opaque, signed.opaque) = (Some(opaque.clone()), Some(opaque.clone()));
        for part in [Part::Text(text.clone()), Part::Reasoning(text), Part::ToolCall(signed), Part::Opaque(opaque)] {
            let first = Step::parts([part]).and_call("look", json!({})).usage(Usage::new(150, 1));
            let model = ScriptedModel::new([first, Step::text("Done")]);
            // A dollar buys 10,000 prompt tokens.
            let price = json!({ "price": { "input": 100, "output": 0 } });
            let (_agent, session) = open(agent(model).tool(look(100)).configure("budget", price)).await;
            assert_eq!(session.turn("Go").max_cost(usd(1.0)).await.unwrap().limit, limit);
        }
    }
}

#[tokio::test]
async fn a_call_that_was_lost_with_its_process_counts_as_one_more() {
    let (log, stuck) = (MemoryLog::new(), ScriptedModel::new([Step::hang()]));
    let (_dead, session) = open(priced(&stuck).plugin(log.handle())).await;
    let _running = session.turn("Go").max_cost(usd(1.0)).max_output_tokens(400).spawn();
    stuck.wait_for_requests(1).await;
    log.advance(Duration::from_secs(3600));

    let model = ScriptedModel::from_fn(|_| call("look").usage(Usage::new(10, 300)));
    let outcome = open(priced(&model).plugin(log.handle())).await.1.resume().await.unwrap();
    // Without the 40 cents for the lost call, there would be room for three.
    assert_eq!((outcome.limit, model.requests().len()), (Some(Limit::Cost), 1));
}

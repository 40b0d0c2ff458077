//! The simulated application's tools: one of each kind that the engine treats differently.

use std::{sync::Arc, time::Duration};

use keelwork::event::WaitEnd;
use keelwork::tool::{Question, ReconcileContext};
use keelwork::{EventBody, Flow, Role, Tool, ToolContext, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{bank, host::Host, release::Release};

/// The old name and the new one of each tool that a deploy renames.
pub(crate) const RENAMES: [(&str, &str); 3] = [("pay", "transfer"), ("refund", "repay"), ("claim", "settle_claim")];

pub(crate) fn old_name(name: &str) -> &str {
    RENAMES.iter().find(|(_, new)| *new == name).map_or(name, |(old, _)| old)
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    order: u32,
}

type Outcome = Result<String, ToolError>;

pub(crate) fn all(host: &Arc<Host>, release: Release) -> Vec<Tool> {
    let evidence = host.clone();
    let reconcile = move |_: Order, call: ReconcileContext| {
        let host = evidence.clone();
        async move { bank::look_up(&host, call.idempotency_key()).await }
    };
    let flow_host = host.clone();
    let durable = Tool::durable("claim", "Claims", move |order, flow| claim(flow_host.clone(), release, order, flow));
    let tools = [
        plain(host, "look_up", look_up).read_only(),
        plain(host, "notify", notify).idempotent(),
        plain(host, "pay", pay).reconcile(reconcile),
        plain(host, "refund", pay).needs_approval(),
        plain(host, "wire", pay).needs_approval_by(Role::Admin).same_effect(|order: Order| order.order),
        plain(host, "survey", survey).read_only(),
        plain(host, "enrol", enrol).idempotent(),
        plain(host, "book", book).needs_approval_if(is_large),
        plain(host, "ship", ship).needs_approval_if(is_large),
        durable,
    ];
    tools.into_iter().map(|tool| host.world.monitor.tool(release.rename(tool))).collect()
}

fn plain<F>(host: &Arc<Host>, name: &str, run: fn(Arc<Host>, Order, ToolContext) -> F) -> Tool
where
    F: Future<Output = Outcome> + Send + 'static,
{
    let host = host.clone();
    Tool::new(name, "Acts on an order", move |order, call| run(host.clone(), order, call))
}

fn is_large(order: Order) -> Option<String> {
    (order.order == 2).then(|| "the order is large".into())
}

async fn look_up(host: Arc<Host>, order: Order, _: ToolContext) -> Outcome {
    host.after(host.world.millis(0..=20)).await;
    Ok(format!("Order {} is open.", order.order))
}

async fn notify(host: Arc<Host>, _: Order, call: ToolContext) -> Outcome {
    bank::request(&host, &call, call.idempotency_key(), false).await
}

async fn pay(host: Arc<Host>, _: Order, call: ToolContext) -> Outcome {
    bank::request(&host, &call, call.idempotency_key(), true).await
}

/// Only reads, and asks as many questions as its order says.
async fn survey(host: Arc<Host>, order: Order, call: ToolContext) -> Outcome {
    host.after(host.world.millis(0..=20)).await;
    let asked = questions_asked(&host, &call);
    if asked < order.order { Err(ask(&host, &call, asked, false)) } else { Ok("Noted.".into()) }
}

/// Acts idempotently, and then asks.
async fn enrol(host: Arc<Host>, _: Order, call: ToolContext) -> Outcome {
    let receipt = bank::request(&host, &call, call.idempotency_key(), false).await?;
    if questions_asked(&host, &call) == 0 { Err(ask(&host, &call, 0, true)) } else { Ok(receipt) }
}

/// Asks, and then acts once.
async fn book(host: Arc<Host>, _: Order, call: ToolContext) -> Outcome {
    host.after(host.world.millis(0..=20)).await;
    if questions_asked(&host, &call) == 0 {
        return Err(ask(&host, &call, 0, false));
    }
    if call.answered().is_some_and(|answered| answered.value.is_none()) {
        return Err(ToolError::failed("nobody confirmed the booking"));
    }
    bank::request(&host, &call, call.idempotency_key(), true).await
}

/// Acts once, and then asks up to twice.
async fn ship(host: Arc<Host>, order: Order, call: ToolContext) -> Outcome {
    let asked = questions_asked(&host, &call);
    if asked == 0 {
        bank::request(&host, &call, call.idempotency_key(), true).await?;
    }
    host.after(host.world.millis(0..=20)).await;
    if asked < order.order.max(1) { Err(ask(&host, &call, asked, true)) } else { Ok("Shipped.".into()) }
}

fn ask(host: &Host, call: &ToolContext, asked: u32, has_begun: bool) -> ToolError {
    host.world.count("question", if has_begun { "after an effect" } else { "before any effect" });
    let mut question = Question::new("Which address?");
    question.state = json!({ "key": call.idempotency_key(), "asked": asked + 1 });
    question.has_begun = has_begun;
    ToolError::ask(question)
}

/// How many of the call's questions have ended. It checks what the call is given of the last.
fn questions_asked(host: &Host, call: &ToolContext) -> u32 {
    let Some(answered) = call.answered() else { return 0 };
    if answered.state["key"] != call.idempotency_key() {
        let seen = format!("the call `{}` was given {}", call.call(), answered.state);
        host.world.broken("a tool gets back the state of its own question", seen);
    }
    answered.value.into_iter().for_each(|value| given(host, call, Value::clone(&value)));
    answered.state["asked"].as_u64().and_then(|asked| asked.try_into().ok()).unwrap_or_default()
}

/// Has the monitor check that the answer which a tool is about to act on is committed.
fn given(host: &Host, call: &ToolContext, answer: Value) {
    host.world.monitor.acknowledged(call.session(), format!("the answer {answer}"), move |event| {
        let EventBody::WaitEnded(ended) = &event.body else { return false };
        matches!(&ended.end, WaitEnd::Answered { value, .. } if **value == answer)
    });
}

/// Reserves money, waits for what its order says, and tells the customer.
async fn claim(host: Arc<Host>, release: Release, order: Order, mut flow: Flow) -> Outcome {
    let call = &flow.context().clone();
    let host = &*host;
    let name = if release == Release::Old { "reserve" } else { "hold" };
    let mut reserve = flow.once(name, |key| async move { bank::request(host, call, &key, true).await });
    if release == Release::Renamed {
        reserve = reserve.formerly("reserve");
    }
    let receipt = reserve.reconcile(|key| async move { bank::look_up(host, &key).await }).await?;
    let answer = match order.order {
        0 => flow.signal::<String>(&receipt).await?,
        1 => flow.ask::<String>("confirm", "Is this right?").await?,
        _ => flow.sleep("cool off", Duration::from_secs(2)).await.map(|()| None)?,
    };
    answer.into_iter().for_each(|answer| given(host, call, answer.into()));
    flow.idempotent("tell", |key| async move { bank::request(host, call, &key, false).await }).await
}

//! A session's age costs nothing: measured in allocations and stored bytes, never by a clock.

use std::alloc::{GlobalAlloc, Layout, System};
use std::{cell::Cell, sync::Arc};

use keelwork_conformance::check_history;
use keelwork_core::message::{AssistantMessage, Part, ToolCall};
use keelwork_core::model::{Model, ModelObserver, ModelRequest};
use keelwork_core::{Result, Usage, async_trait, event::TurnStatus};
use keelwork_sdk::{AgentBuilder, Session};
use parking_lot::Mutex;
use serde_json::json;

use crate::rig::{agent, ends_with_a_result, events, look, open, wire};

thread_local! {
    /// How many allocations this thread has made, and their bytes.
    static ALLOCATED: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call is passed to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let [count, bytes] = ALLOCATED.get();
        ALLOCATED.set([count + 1, bytes + layout.size() as u64]);
        // SAFETY: the caller's promises about `layout` are the system allocator's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from the system allocator, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Default)]
struct Seen {
    requests: usize,
    extending: usize,
    most_tokens: u64,
    last: String,
}

/// Calls `look` once a turn. It keeps no request, since that would make the next step copy the history.
#[derive(Clone, Default)]
struct Looker {
    seen: Arc<Mutex<Seen>>,
    inspects: bool,
}

#[async_trait]
impl Model for Looker {
    async fn generate(&self, request: ModelRequest, _: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let mut seen = self.seen.lock();
        seen.requests += 1;
        let part = match ends_with_a_result(&request) {
            true => Part::text("Seen."),
            false => Part::ToolCall(ToolCall::new(format!("c{:05}", seen.requests), "look", json!({}))),
        };
        let mut reply = AssistantMessage::new("test:looker", part);
        if self.inspects {
            let allocated = ALLOCATED.get();
            check_history(&request.messages).unwrap();
            let bytes = wire(&request);
            seen.extending += usize::from(bytes.starts_with(&seen.last));
            seen.most_tokens = seen.most_tokens.max(bytes.len() as u64 / 4);
            (reply.usage, seen.last) = (Some(Usage::new(bytes.len() as u64 / 4, 5)), bytes);
            ALLOCATED.set(allocated);
        }
        Ok(reply)
    }
}

/// The allocations and allocated bytes of each turn.
async fn run(session: &Session, turns: usize) -> Vec<[u64; 2]> {
    let mut costs = Vec::new();
    for turn in 0..turns {
        let before = ALLOCATED.get();
        assert_eq!(session.turn(format!("Look, for time {turn:04}")).await.unwrap().status, TurnStatus::Completed);
        costs.push([0, 1].map(|kind| ALLOCATED.get()[kind] - before[kind]));
    }
    costs
}

fn median(costs: &[[u64; 2]], kind: usize) -> u64 {
    let mut values: Vec<_> = costs.iter().map(|cost| cost[kind]).collect();
    values.sort_unstable();
    values[values.len() / 2]
}

#[tokio::test]
async fn a_thousand_turns_with_large_results_stay_within_the_budget_and_cost_the_same() {
    let model = Looker { inspects: true, ..Looker::default() };
    let builder = agent(model.clone()).tool(look(12_000)).configure("memory", json!({ "budget_tokens": 8000 }));
    let (agent, session) = open(builder).await;
    let costs = run(&session, 1000).await;

    let mut stored = [0; 1000];
    for event in events(&agent, &session).await {
        stored[event.turn.unwrap().0 as usize - 1] += event.body.encode(None).unwrap().0.payload.len() as u64;
    }
    let (early, late) = (100..300, 800..1000);
    let stored = [&early, &late].map(|turns| stored[turns.clone()].iter().sum::<u64>() / 200);
    let allocations = [&early, &late].map(|turns| costs[turns.clone()].iter().map(|cost| cost[0]).sum::<u64>() / 200);
    let bytes = [early, late].map(|turns| median(&costs[turns], 1));
    let Seen { requests, extending, most_tokens, .. } = *model.seen.lock();
    println!("{extending} of {requests} requests extend the last; the largest has {most_tokens} tokens");
    println!("a turn, early and late: {stored:?} bytes stored, {allocations:?} allocations of {bytes:?} bytes");

    assert!(most_tokens <= 6000, "{most_tokens} tokens leave no room for a reply");
    assert!(extending * 5 >= requests * 4, "{extending} of {requests}");
    for [early, late] in [stored, allocations, bytes] {
        assert!(late * 100 <= early * 105, "{early} grew to {late}");
    }
}

#[tokio::test]
async fn with_nothing_to_compact_a_step_stores_nothing_more_and_allocates_little() {
    let measure = async |builder: AgentBuilder| {
        let (agent, session) = open(builder.tool(look(1000))).await;
        (run(&session, 300).await, events(&agent, &session).await.len())
    };
    let raised = agent(Looker::default()).configure("memory", json!({ "budget_tokens": 1_000_000_000 }));
    let (with, events_with) = measure(raised).await;
    let (without, events_without) = measure(agent(Looker::default()).without("memory").without("budget")).await;
    println!("allocations in a turn of two steps: {} with, {} without", median(&with, 0), median(&without, 0));

    assert_eq!(events_with, events_without);
    assert!(median(&with, 0) <= median(&without, 0) + 30);
    for kind in [0, 1] {
        assert!(median(&with[250..], kind) <= median(&with[10..60], kind) * 102 / 100);
    }
}

//! A real process on SQLite, killed with SIGKILL and started again.
//!
//! Its lease lasts a day, so a successor that gets anywhere has taken over by the operating system's lock.

use std::fs::{self, OpenOptions};
use std::{future::pending, io::Write, path::Path, sync::Arc, thread, time::Duration};

use keelwork::event::EventBody;
use keelwork::message::{AssistantMessage, MessageBody, ToolStatus};
use keelwork::model::{DeltaKind, Model, ModelObserver, ModelRequest};
use keelwork::{Event, Result, Session, Sqlite, Tool, TurnStatus, async_trait};
use keelwork_conformance::{ScriptedModel, Step, check_history};
use proptest::prelude::{Strategy, any};
use proptest::{strategy::ValueTree, test_runner::TestRunner};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::child::{Child, become_child};

/// Pays the order that a message names. Asked to, it stalls in the middle of its answer.
struct Clerk {
    stalls: bool,
}

#[async_trait]
impl Model for Clerk {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let step = match request.messages.last().unwrap().body() {
            MessageBody::User(message) => Step::call("pay", json!({ "order": message.parts.text() })),
            _ if self.stalls => {
                observer.delta(DeltaKind::Text, "Do");
                pending().await
            }
            _ => Step::text("Done"),
        };
        ScriptedModel::new([step]).generate(request, observer).await
    }
}

async fn open(folder: &Path, stall: &str) -> Result<Session> {
    let (ledger, stalls) = (folder.join("ledger"), stall == "effect");
    let pay = Tool::new("pay", "Pays an order", move |arguments: Value, _| {
        let line = format!("{}\n", arguments["order"].as_str().unwrap());
        OpenOptions::new().create(true).append(true).open(&ledger).unwrap().write_all(line.as_bytes()).unwrap();
        async move {
            println!("paid");
            if stalls { pending().await } else { Ok(()) }
        }
    });
    let agent = keelwork::standard()
        .plugin(Sqlite::at(folder.join("sessions.db")))
        .provide::<dyn Model>("clerk", Arc::new(Clerk { stalls: stall == "stream" }))
        .configure("sessions", json!({ "lease_seconds": 86_400, "max_crashes": 1000 }))
        .tool(pay.needs_approval());
    agent.build().await?.session("user-1", "orders").await
}

/// The child's `main`. Its role is how many orders it pays and where it stalls.
#[tokio::main]
async fn pay_orders(role: &str) -> Result<()> {
    let (orders, stall) = role.split_once(' ').unwrap_or((role, ""));
    let session = open(Path::new("."), stall).await?;
    let (mut events, stored) = (session.subscribe(), session.state().await?);
    tokio::spawn(async move {
        while let Some(Ok(event)) = futures_util::StreamExt::next(&mut events).await {
            println!("{}", announcement(&event));
        }
    });
    for order in stored.last_turn().map_or(1, |turn| turn.number.0)..=orders.parse().unwrap() {
        let mut outcome = session.turn(order.to_string()).key(order.to_string()).await?;
        if let [request] = &outcome.approvals[..] {
            println!("asked");
            if stall == "approval" {
                pending::<()>().await;
            }
            outcome = session.approve(&request.approval).await?;
        }
        assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Completed, "Done"));
    }
    Ok(())
}

fn announcement(event: &Event) -> String {
    let digest = || keelwork::Digest::of(&serde_json::to_vec(event).unwrap());
    event
        .seq
        .map_or_else(|| format!("live {}", event.kind()), |seq| format!("stored {seq} {} {}", event.kind(), digest()))
}

fn setting() -> TempDir {
    become_child(|role| pay_orders(role).unwrap());
    tempfile::tempdir().unwrap()
}

struct Aftermath {
    /// For each order, its call's status and how often it was paid.
    orders: Vec<(ToolStatus, usize)>,
    takeovers: usize,
    approvals: usize,
}

/// Reads what the children left, and checks it against what they `said`.
#[tokio::main]
async fn aftermath(folder: &Path, said: &[String]) -> Aftermath {
    let session = open(folder, "").await.unwrap();
    let (events, ledger) = (session.events().await.unwrap(), fs::read_to_string(folder.join("ledger")).unwrap());
    let stored: Vec<_> = events.iter().map(announcement).collect();
    let mut announced = said.iter().filter(|line| line.starts_with("stored "));
    assert_eq!(announced.find(|line| !stored.contains(line)), None, "it was announced and is not stored");
    check_history(&session.history().await.unwrap()).unwrap();

    let orders = events.iter().filter_map(|event| match &event.body {
        EventBody::ToolResult(result) => {
            Some((result.status, ledger.lines().filter(|order| *order == event.turn.unwrap().to_string()).count()))
        }
        _ => None,
    });
    let interrupted =
        |event: &&Event| matches!(&event.body, EventBody::TurnEnded(ended) if ended.outcome == TurnStatus::Interrupted);
    let approvals = events.iter().filter(|event| event.kind() == "approval.requested").count();
    Aftermath { orders: orders.collect(), takeovers: events.iter().filter(interrupted).count(), approvals }
}

#[test]
fn an_approval_outlives_a_kill() {
    let folder = setting();
    let mut said = Child::start(folder.path(), "1 approval").until("turn.ended").kill();
    said.extend(Child::start(folder.path(), "1").until("asked").finish());
    let Aftermath { orders, takeovers, approvals } = aftermath(folder.path(), &said);
    assert_eq!((orders, takeovers, approvals), (vec![(ToolStatus::Ok, 1)], 0, 1));
}

#[test]
fn a_call_killed_in_mid_effect_is_unknown_and_is_not_run_again() {
    let folder = setting();
    let holder = Child::start(folder.path(), "1 effect").until("paid");
    let intrude = async { open(folder.path(), "").await?.turn("2").await };
    let refused = Runtime::new().unwrap().block_on(intrude).unwrap_err();
    assert_eq!(refused.code(), "turn.busy", "a holder that lives is not replaced");

    let mut said = holder.kill();
    said.extend(Child::start(folder.path(), "1").finish());
    let Aftermath { orders, takeovers, .. } = aftermath(folder.path(), &said);
    assert_eq!((orders, takeovers), (vec![(ToolStatus::Unknown, 1)], 1));
}

#[test]
fn a_reply_killed_in_mid_stream_is_asked_for_again_and_its_call_is_not() {
    let folder = setting();
    let mut said = Child::start(folder.path(), "1 stream").until("live assistant.delta").kill();
    said.extend(Child::start(folder.path(), "1").finish());
    let Aftermath { orders, takeovers, .. } = aftermath(folder.path(), &said);
    assert_eq!((orders, takeovers), (vec![(ToolStatus::Ok, 1)], 1));
}

#[test]
fn kills_at_random_instants_lose_nothing_and_repeat_nothing() {
    let (folder, mut said) = (setting(), Vec::new());
    let instants = proptest::collection::vec((1..16usize, any::<u8>()), 30);
    for (events, pause) in instants.new_tree(&mut TestRunner::deterministic()).unwrap().current() {
        let child = (0..events).fold(Child::start(folder.path(), "1000000"), |child, _| child.until("stored "));
        // This waits for nothing: it moves the kill away from the commit that was just announced.
        thread::sleep(Duration::from_micros(u64::from(pause) * 8));
        said.extend(child.kill());
    }
    let begun = async { open(folder.path(), "").await?.state().await };
    let last = Runtime::new().unwrap().block_on(begun).unwrap().last_turn().unwrap().number.0 as usize;
    said.extend(Child::start(folder.path(), &last.to_string()).finish());

    let Aftermath { orders, takeovers, approvals } = aftermath(folder.path(), &said);
    assert_eq!((orders.len(), approvals), (last, last));
    assert!(
        orders.iter().all(|order| matches!(order, (ToolStatus::Ok, 1) | (ToolStatus::Unknown, 0 | 1))),
        "{orders:?}"
    );
    assert!(takeovers > 0, "no kill met an open turn");
    println!(
        "{takeovers} takeovers; unknown: {:?}",
        orders.iter().filter(|o| o.0 != ToolStatus::Ok).collect::<Vec<_>>()
    );
}

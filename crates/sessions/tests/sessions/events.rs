//! Streams and subscriptions.

use std::time::Duration;

use futures_util::StreamExt;
use keelwork_conformance::Step;
use keelwork_conformance::rig::{Tapped, call, kinds, scripted, session};
use keelwork_core::event::{Event, TurnStatus};
use keelwork_core::log::SessionLog;
use keelwork_core::tool::{Tool, ToolContext};
use keelwork_core::{CancelReason, Cancellation, Usage, Usd};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

fn chatty(lines: usize) -> Tool {
    Tool::new("talk", "Talk", move |_: Value, call: ToolContext| async move {
        (0..lines).for_each(|line| call.progress(format!("line {line}")));
        Ok(())
    })
}

fn stored(events: &[Event]) -> Vec<Event> {
    events.iter().filter(|event| event.seq.is_some()).cloned().collect()
}

#[tokio::test(start_paused = true)]
async fn events_come_in_the_order_in_which_they_happened_however_slow_the_store() {
    let store = Tapped::new();
    store.on("tool.result", |_, log, commit| async move {
        tokio::time::sleep(Duration::from_secs(1)).await;
        log.commit(commit).await
    });
    let cent = Usd::from_nanos(10_000_000);
    let script =
        [call("talk").usage(Usage::new(5, 1)).cost(cent), Step::text("All done").usage(Usage::new(9, 2)).cost(cent)];
    let session = session(store.under(scripted(script).0.tool(chatty(1)))).await;
    let mut stream = session.turn("go").stream();
    let events: Vec<_> = (&mut stream).collect().await;

    let expected = [
        "turn.started",
        "user.message",
        "request.configured",
        "step.started",
        "assistant.message",
        "tool.dispatched",
        "tool.started",
        "tool.progress",
        "tool.result",
        "step.started",
        "assistant.delta",
        "assistant.message",
        "turn.ended",
    ];
    assert_eq!(events.iter().map(Event::kind).collect::<Vec<_>>(), expected);
    assert_eq!(events.iter().filter_map(Event::text_delta).collect::<String>(), "All done");
    assert_eq!(stored(&events), session.events().await.unwrap());
    let outcome = stream.outcome().await.unwrap();
    assert_eq!((outcome.usage, outcome.cost_usd), (Some(Usage::new(14, 3)), Some(cent + cent)));
}

#[tokio::test]
async fn cost_is_null_if_any_reply_is_unpriced() {
    let session = session(scripted([call("talk"), Step::text("ok").cost(Usd::from_nanos(1))]).0.tool(chatty(0))).await;
    let outcome = session.turn("go").await.unwrap();
    assert_eq!((outcome.usage, outcome.cost_usd), (None, None));
}

#[tokio::test(start_paused = true)]
async fn stored_event_is_announced_only_after_its_commit() {
    let store = Tapped::new();
    store.on("assistant.message", |_, _, _| std::future::pending());
    let session = session(store.under(scripted([Step::text("hi")]).0)).await;
    let mut stream = session.turn("go").stream();
    let events: Vec<_> = (&mut stream).collect().await;
    assert_eq!(stored(&events).iter().map(Event::kind).collect::<Vec<_>>(), ["turn.started", "user.message"]);
    assert_eq!(stream.outcome().await.unwrap_err().code(), "store.unavailable");
}

#[tokio::test]
async fn stalled_or_panicking_subscriber_changes_nothing_and_catches_up_from_the_journal() {
    let script = || (0..40).map(|n| Step::call("talk", json!({ "n": n }))).chain([Step::text("done")]);
    let unwatched = session(scripted(script()).0.tool(chatty(500))).await;
    unwatched.turn("go").await.unwrap();

    let session = session(scripted(script()).0.tool(chatty(500))).await;
    let (mut stalled, mut doomed) = (session.subscribe(), session.subscribe());
    let panicking = tokio::spawn(async move {
        doomed.next().await;
        std::panic::resume_unwind(Box::new("on purpose"))
    });
    assert_eq!(session.turn("go").await.unwrap().status, TurnStatus::Completed);
    assert!(panicking.await.unwrap_err().is_panic());
    assert_eq!(kinds(&session).await, kinds(&unwatched).await);

    let mut heard: Vec<Event> = Vec::new();
    while heard.last().is_none_or(|event| event.kind() != "turn.ended") {
        heard.push(stalled.next().await.unwrap().unwrap());
    }
    assert_eq!(heard[0].kind(), "lagged");
    assert!(heard.len() < 1300, "{} events waited", heard.len());
    assert_eq!(stored(&heard), session.events().await.unwrap());
}

#[tokio::test]
async fn burst_of_deltas_is_joined_and_none_is_lost() {
    let text = "word ".repeat(50_000);
    let session = session(scripted([Step::text(&text)]).0).await;
    let events: Vec<_> = session.turn("go").stream().collect().await;
    assert!(events.iter().filter_map(Event::text_delta).collect::<String>() == text);
}

#[tokio::test(start_paused = true)]
async fn repeat_in_another_process_streams_the_rest_of_the_turn() {
    let (log, go_on) = (MemoryLog::new(), Cancellation::new());
    let (builder, model) = scripted([Step::text("hi").after(go_on.clone())]);
    let (here, there) =
        (session(builder.plugin(log.handle())).await, session(scripted([]).0.plugin(log.handle())).await);
    here.turn("go").key("k").spawn().detach();
    model.wait_for_requests(1).await;
    let mut repeat = there.turn("go").key("k").stream();
    tokio::time::sleep(Duration::from_secs(1)).await;
    go_on.cancel(CancelReason::Requested);

    let events: Vec<_> = (&mut repeat).collect().await;
    assert_eq!(events.iter().map(Event::kind).collect::<Vec<_>>(), ["assistant.message", "turn.ended"]);
    assert_eq!(repeat.outcome().await.unwrap().reply, "hi");
}

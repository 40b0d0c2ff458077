//! Guardrails: nothing that they mask or refuse is stored or shown.

mod messages;
mod replies;
mod results;

use std::sync::Arc;

use keelwork_core::event::{Event, EventBody};
use keelwork_core::guardrail::{Guarded, Guardrail, Subject};
use keelwork_core::{Result, turn::Outcome};
use keelwork_sdk::{Session, TurnRequest};
use keelwork_support::guardrail::{block, mask};

const NUMBER: &str = "123-45-6789";
const PATTERN: &str = r"\b\d{3}-\d{2}-\d{4}\b";

fn masking(subject: Subject) -> Guardrail {
    mask(PATTERN, "[number]").unwrap().on([subject])
}

fn blocking(subject: Subject) -> Guardrail {
    block(PATTERN, "no numbers").unwrap().on([subject])
}

/// Guardrails that fail, panic and hang at any text with the number. The failure quotes the text.
fn broken(subject: Subject) -> [Guardrail; 3] {
    ["fails", "panics", "hangs"].map(|how| {
        let guardrail = Guardrail::new(how, move |request| async move {
            match how {
                _ if !request.text.contains(NUMBER) => Ok(Guarded::Pass),
                "fails" => Err(format!("cannot check {}", request.text).into()),
                "panics" => panic!("the guardrail is broken"),
                _ => std::future::pending().await,
            }
        });
        guardrail.on([subject]).hold_back(NUMBER.len())
    })
}

/// All of the session's events, as JSON.
async fn journal(session: &Session) -> String {
    serde_json::to_string(&session.events().await.unwrap()).unwrap()
}

/// Runs `turn`, and gives its events, the live ones included.
async fn watch(turn: TurnRequest) -> (Vec<Event>, Result<Outcome>) {
    let mut stream = turn.stream();
    let mut events = Vec::new();
    while let Some(event) = stream.next().await {
        events.push(event);
    }
    (events, stream.outcome().await.and_then(Outcome::into_result))
}

fn bodies(events: &[Event]) -> impl Iterator<Item = &EventBody> {
    events.iter().map(|event| &event.body)
}

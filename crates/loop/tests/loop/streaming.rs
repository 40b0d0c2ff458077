//! Arguments and typed output, while the model writes them.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, code, kinds, scripted, session, standard};
use keelwork_core::event::{Event, EventBody};
use keelwork_core::message::{AssistantMessage, Part, ToolCall};
use keelwork_core::model::{
    DeltaKind, Model, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry, ProviderOptions,
};
use keelwork_core::{Result, async_trait};
use serde_json::{Value, json};

/// Writes each attempt five bytes at a time, and lets subscribers read in between. All but the last fail.
struct Typist(Vec<String>);

#[async_trait]
impl Model for Typist {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        for (number, attempt) in (0..).zip(&self.0) {
            if number > 0 {
                observer.retry(ModelRetry::new(number, ModelErrorKind::Server.error("cut off"), Duration::ZERO));
            }
            for piece in attempt.as_bytes().chunks(5) {
                tokio::time::sleep(Duration::from_millis(1)).await;
                observer.delta(DeltaKind::Text, str::from_utf8(piece).unwrap());
            }
        }
        Ok(AssistantMessage::new("typist", self.0.last().unwrap().as_str()))
    }
}

async fn typed_events(attempts: &[&str]) -> Vec<Event> {
    let typist = Typist(attempts.iter().map(|attempt| attempt.to_string()).collect());
    let session = session(standard().provide::<dyn Model>("typist", Arc::new(typist))).await;
    session.turn("go").output_schema(json!({"type": "object"})).stream().collect().await
}

fn values(events: &[Event]) -> Vec<Value> {
    events.iter().filter_map(Event::partial_output).collect()
}

#[tokio::test(start_paused = true)]
async fn typed_output_streams_as_values_and_a_retry_begins_them_again() {
    let events = typed_events(&[r#"{"void": "x"#, r#"{"name": "Ada King", "age": 36}"#]).await;
    let retry = events.iter().position(|event| event.kind() == "model.retry").unwrap();
    assert_eq!(values(&events[..retry]).last(), Some(&json!({"void": "x"})));
    let names = ["", "Ada K", "Ada King"].map(|name| json!({"name": name}));
    let whole = json!({"name": "Ada King", "age": 36});
    assert_eq!(values(&events[retry..]), [&[json!({})][..], &names, &[whole]].concat());
}

#[tokio::test(start_paused = true)]
async fn all_the_partial_values_together_grow_no_faster_than_the_reply() {
    for items in [500, 5000] {
        let reply = json!({"items": vec!["an item"; items]}).to_string();
        let values = values(&typed_events(&[&reply]).await);
        let bytes: usize = values.iter().map(|value| value.to_string().len()).sum();
        assert!(values.len() > 100 && bytes < 67 * reply.len(), "{} values of {bytes} bytes", values.len());
        assert_eq!(values.last().unwrap().to_string(), reply);
    }
}

#[tokio::test]
async fn a_turn_with_no_schema_has_no_partial_values() {
    let session = session(scripted([Step::text(r#"{"a": 1}"#)]).0).await;
    let events: Vec<_> = session.turn("go").stream().collect().await;
    assert!(events.iter().any(|event| event.text_delta().is_some()) && values(&events).is_empty());
}

#[tokio::test]
async fn arguments_stream_under_the_id_that_the_call_is_stored_with_even_if_the_model_reuses_one() {
    let step =
        |to| Step::parts([Part::ToolCall(ToolCall::new("same", "pay", json!({"to": to})))]).streaming_arguments();
    let script = [step("ada"), step("bob"), Step::text("Paid")];
    let session = session(scripted(script).0.tool(Runs::default().tool("pay"))).await;
    let events: Vec<_> = session.turn("go").stream().collect().await;
    let mut streamed = Vec::new();
    let mut stored = Vec::new();
    for event in &events {
        match &event.body {
            EventBody::ToolDelta(delta) => streamed.push((delta.call.clone(), delta.tool.clone(), delta.text.clone())),
            EventBody::AssistantMessage(reply) => {
                stored.extend(reply.parts.calls().map(|it| (it.id.clone(), it.name.clone(), it.arguments.to_string())))
            }
            _ => {}
        }
    }
    // The pieces waited for the subscriber together, so they were joined.
    assert_eq!(streamed, stored);
    assert!(stored.len() == 2 && stored[0].0 != stored[1].0);
}

#[tokio::test]
async fn a_turns_provider_options_and_owner_reach_the_model_and_a_secret_header_is_never_stored() {
    let (builder, model) = scripted([Step::text("Hi")]);
    let session = session(builder).await;
    let secret = ProviderOptions::new().header("x-api-key", "hush");
    assert_eq!(code(session.turn("go").provider_options(secret).await), "input.invalid_setting");
    assert!(kinds(&session).await.is_empty());

    let options = ProviderOptions::new().body_field("seed", 7);
    session.turn("go").provider_options(options.clone()).await.unwrap();
    let request = model.requests().remove(0);
    assert_eq!(request.settings.options.as_deref(), Some(&options));
    assert_eq!(request.owner.as_ref(), Some(&session.key().owner));
}

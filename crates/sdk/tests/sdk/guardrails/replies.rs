//! What models write.

use std::time::Duration;

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, code, scripted, session, standard, transcript};
use keelwork_core::hosted::{Citation, HostedCall};
use keelwork_core::message::{AssistantMessage, MessageBody, Opaque, Part, Text};
use keelwork_core::model::{DeltaKind, Model, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{Usage, async_trait, tool::Tool};
use serde_json::{Value, json};

use super::*;

/// Writes each attempt a character at a time. All but the last fail.
struct Typist(Vec<&'static str>);

#[async_trait]
impl Model for Typist {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        for (number, attempt) in (0..).zip(&self.0) {
            if number > 0 {
                observer.retry(ModelRetry::new(number, ModelErrorKind::Server.error("cut off"), Duration::ZERO));
            }
            for character in attempt.chars() {
                observer.delta(DeltaKind::Text, &character.to_string());
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        let mut reply = AssistantMessage::new("typist", *self.0.last().unwrap());
        reply.usage = Some(Usage::new(100, 10));
        Ok(reply)
    }
}

async fn typing(attempts: &[&'static str], guardrail: Guardrail) -> Session {
    session(standard().provide::<dyn Model>("typist", Arc::new(Typist(attempts.to_vec()))).guardrail(guardrail)).await
}

/// The deltas of `kind`, for each attempt.
fn deltas(events: &[Event], kind: DeltaKind) -> Vec<Vec<String>> {
    let mut attempts = vec![Vec::new()];
    for body in bodies(events) {
        match body {
            EventBody::Delta(delta) if delta.kind == kind => attempts.last_mut().unwrap().push(delta.text.clone()),
            EventBody::ModelRetry(_) => attempts.push(Vec::new()),
            _ => {}
        }
    }
    attempts
}

fn shown(events: &[Event]) -> Vec<String> {
    deltas(events, DeltaKind::Text).iter().map(|pieces| pieces.concat()).collect()
}

#[tokio::test(start_paused = true)]
async fn reply_streams_masked_and_is_stored_as_it_was_shown() {
    let session = typing(&["Your number is 123-45-6789, as you told me."], masking(Subject::Reply)).await;
    let (events, outcome) = watch(session.turn("go")).await;
    assert_eq!(outcome.unwrap().reply, "Your number is [number], as you told me.");
    assert_eq!(shown(&events), ["Your number is [number], as you told me."]);
    let pieces = deltas(&events, DeltaKind::Text).remove(0);
    assert_eq!([&*pieces[0], pieces.last().unwrap()], ["Y", "ou told me."]);
    assert!(!journal(&session).await.contains(NUMBER));
}

#[tokio::test(start_paused = true)]
async fn guardrail_that_names_no_length_sees_the_reply_once_and_whole() {
    let guardrail = Guardrail::new("upper", |request| async move {
        assert!(!request.is_partial);
        Ok(Guarded::Replace(request.text.to_uppercase()))
    });
    let session = typing(&["all of it"], guardrail.on([Subject::Reply])).await;
    let (events, _) = watch(session.turn("go")).await;
    assert_eq!(deltas(&events, DeltaKind::Text), [["ALL OF IT"]]);
}

#[tokio::test(start_paused = true)]
async fn retry_discards_what_was_held_back() {
    let session = typing(&["I think 123-45-678", "It is 123-45-6789."], masking(Subject::Reply)).await;
    assert_eq!(shown(&watch(session.turn("go")).await.0), ["I think", "It is [number]."]);
}

#[tokio::test(start_paused = true)]
async fn guardrail_that_held_back_too_little_has_clients_begin_again() {
    let session = typing(&["It is 123-45-6789."], masking(Subject::Reply).hold_back(8)).await;
    assert_eq!(shown(&watch(session.turn("go")).await.0), ["It is 12", "It is [number]."]);
}

#[tokio::test(start_paused = true)]
async fn refused_reply_is_paid_for_and_neither_stored_nor_shown() {
    let failing = broken(Subject::Reply).map(|guardrail| (guardrail, "hook.failed"));
    for (guardrail, expected) in failing.into_iter().chain([(blocking(Subject::Reply), "output.blocked")]) {
        let session = typing(&["Well now, it is 123-45-6789, and there is more to say."], guardrail).await;
        let (events, outcome) = watch(session.turn("go")).await;
        assert_eq!(code(outcome), expected);
        assert_eq!(shown(&events), ["Well now, it is"]);
        assert_eq!(transcript(&session).await, ["go"]);
        assert!(!journal(&session).await.contains(NUMBER));
        let state = session.state().await.unwrap();
        assert_eq!(state.last_turn().unwrap().spend.failed.usage, Usage::new(100, 10));
    }
}

#[tokio::test(start_paused = true)]
async fn match_that_the_next_character_undoes_refuses_nothing() {
    let session = typing(&["Order 123-45-67890 has shipped."], blocking(Subject::Reply)).await;
    let (events, outcome) = watch(session.turn("go")).await;
    assert_eq!(shown(&events), [outcome.unwrap().reply]);
}

#[tokio::test]
async fn reasoning_is_masked_and_loses_the_signature_that_no_longer_fits() {
    let thought = |text: &str| {
        let mut thought = Text::new(text);
        thought.opaque = Some(Opaque::new("lab", json!({ "copy": text })));
        Part::Reasoning(thought)
    };
    let step = Step::parts([thought("Hm. "), thought(&format!("It is {NUMBER}")), Part::text("ok")]);
    let session = session(scripted([step]).0.guardrail(masking(Subject::Reply))).await;
    let (events, _) = watch(session.turn("go")).await;
    assert_eq!(deltas(&events, DeltaKind::Reasoning)[0].concat(), "Hm. It is [number]");
    let history = session.history().await.unwrap();
    let MessageBody::Assistant(reply) = history[1].body() else { panic!("{history:?}") };
    assert_eq!(reply.parts[..2], [thought("Hm. "), Part::Reasoning(Text::new("It is [number]"))]);
}

/// Answers from a search of its provider's.
struct Searcher;

#[async_trait]
impl Model for Searcher {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let mut search = HostedCall::new("1", "web_search");
        search.input = format!("who has {NUMBER}");
        search.output = format!("Ada has {NUMBER}");
        search.suggestions = format!("<a>who has {NUMBER}</a>");
        search.sources = vec![format!("https://example.com/{NUMBER}"), "https://example.com/plain".into()];
        observer.hosted(&search);
        let mut text = Text::new(format!("It is {NUMBER}"));
        text.citations.push(Citation::new("https://example.com", 6..17));
        text.citations[0].quote = NUMBER.into();
        text.citations.push(Citation::new(format!("https://example.com/?q={NUMBER}"), 6..17));
        let mut reply = AssistantMessage::new("searcher", Part::Text(text));
        reply.hosted_calls.push(search);
        Ok(reply)
    }
}

#[tokio::test]
async fn hosted_calls_and_citations_are_masked() {
    let builder = standard().provide::<dyn Model>("searcher", Arc::new(Searcher));
    let session = session(builder.guardrail(mask(PATTERN, "#").unwrap())).await;
    let (events, _) = watch(session.turn("go")).await;
    let seen = format!("{events:?}");
    assert!(seen.contains("who has #") && seen.contains("Ada has #") && !seen.contains(NUMBER), "{seen}");
    assert!(seen.contains("https://example.com/plain"), "{seen}");
    assert!(bodies(&events).any(|body| matches!(body, EventBody::ToolHosted(_))));
    assert_eq!(session.history().await.unwrap()[1].parts().citations()[0].span, 0.."It is #".len());
}

#[tokio::test]
async fn typed_output_is_masked_however_it_is_escaped() {
    let step = Step::text(r#"{"a": "line\n123-45-6789", "b": "\u003123-45-6789"}"#);
    let session = session(scripted([step]).0.guardrail(masking(Subject::Reply))).await;
    let outcome = session.turn("go").output_schema(json!({"type": "object"})).await.unwrap();
    assert_eq!(outcome.output::<Value>().unwrap(), json!({"a": "line\n[number]", "b": "[number]"}));
}

#[tokio::test]
async fn what_a_guardrail_checks_whole_is_not_streamed_as_values_or_arguments() {
    for (subject, expected) in [(Subject::Reply, (false, true)), (Subject::Arguments, (true, false))] {
        let steps = [Step::call("pay", json!({ "to": NUMBER })).streaming_arguments(), Step::text(r#"{"a": "b"}"#)];
        let session = session(scripted(steps).0.tool(Runs::default().tool("pay")).guardrail(masking(subject))).await;
        let (events, _) = watch(session.turn("go").output_schema(json!({"type": "object"}))).await;
        let has = |kind| events.iter().any(|event| event.kind() == kind);
        assert_eq!((has("assistant.partial_output"), has("tool.delta")), expected);
    }
}

#[tokio::test]
async fn arguments_are_masked_only_if_they_are_a_subject_or_a_question() {
    for (subject, expected) in [(Subject::Arguments, "[number]"), (Subject::Reply, NUMBER)] {
        let steps = [Step::call("pay", json!({ "to": NUMBER }))];
        let builder = scripted(steps).0.tool(Runs::default().tool("pay").needs_approval());
        let outcome = session(builder.guardrail(masking(subject))).await.turn("go").await.unwrap();
        assert_eq!(outcome.approvals[0].arguments["to"], expected);
    }
    let ask = Step::call("ask_user", json!({ "question": format!("Is it {NUMBER}?") }));
    let session = session(scripted([ask]).0.tool(Tool::ask_user()).guardrail(masking(Subject::Reply))).await;
    session.turn("go").await.unwrap();
    let journal = journal(&session).await;
    assert!(journal.contains("Is it [number]?") && !journal.contains(NUMBER));
}

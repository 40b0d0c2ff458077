//! What a provider refuses fails its turn, and does not end the session.

use keelwork_conformance::rig::{call, code, scripted, session, standard};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::TurnStatus;
use keelwork_core::message::Finish;
use keelwork_core::model::{ModelErrorKind, ModelRequest};
use keelwork_core::tool::Tool;
use keelwork_sdk::Session;
use keelwork_sqlite::Sqlite;
use serde_json::{Value, json};

const FLAGGED: &str = "flagged-words";

fn wire(request: &ModelRequest) -> String {
    request.messages.iter().map(|message| json!(message.parts()).to_string()).collect()
}

fn blocked() -> Step {
    Step::fail(ModelErrorKind::Blocked.error("the filter says no"))
}

/// Answers with `refusal` if a request holds the flagged words anywhere.
fn filtered(refusal: Step) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| match &*request.messages.last().unwrap().parts().text() {
        _ if wire(request).contains(FLAGGED) => refusal.clone(),
        "Fetch" => call("fetch"),
        "Say it" => Step::text(FLAGGED),
        _ => Step::text("Fine"),
    })
}

async fn codes<const N: usize>(session: &Session, messages: [&str; N]) -> Vec<String> {
    let mut codes = Vec::new();
    for message in messages {
        codes.push(code(session.turn(message).await));
    }
    codes
}

#[tokio::test]
async fn refusal_fails_the_turn_and_is_not_asked_for_again() {
    let (builder, model) = scripted([Step::text("I cannot help.").finish(Finish::Refusal)]);
    let session = session(builder).await;
    let outcome = session.turn("go").spawn().outcome().await.unwrap();
    assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Failed, "I cannot help."));
    assert_eq!(outcome.error.unwrap().code(), "output.refused");
    assert_eq!((code(session.resume().await), model.requests().len()), ("output.refused".into(), 1));
}

#[tokio::test]
async fn refused_message_is_left_out_of_the_next_turn_in_any_process() {
    for (refusal, error) in [(blocked(), "model.blocked"), (Step::parts([]).finish(Finish::Refusal), "output.refused")]
    {
        let (folder, model) = (tempfile::tempdir().unwrap(), filtered(refusal));
        let open = || session(standard().plugin(model.clone()).plugin(Sqlite::at(folder.path().join("s.db"))));
        assert_eq!(codes(&open().await, ["I am Ada", FLAGGED]).await, ["ok", error]);

        let outcome = open().await.turn("Who am I?").await.unwrap();
        assert_eq!(outcome.warnings.iter().map(|warning| warning.code()).collect::<Vec<_>>(), ["omitted.messages"]);
        let session = open().await;
        assert_eq!(session.turn("And now?").await.unwrap().warnings, []);
        assert!(wire(&model.requests().pop().unwrap()).contains("I am Ada"));
        assert!(json!(session.events().await.unwrap()).to_string().contains(FLAGGED), "the journal keeps it");
    }
}

#[tokio::test]
async fn refused_result_is_left_out_and_the_model_still_knows_that_the_call_ran() {
    // The second is long, so requests hold its preview.
    for padding in [0, 100_000] {
        let fetch =
            Tool::new(
                "fetch",
                "Fetch",
                move |_: Value, _| async move { Ok(FLAGGED.to_owned() + &"x".repeat(padding)) },
            );
        let model = filtered(blocked());
        let session = session(standard().plugin(model.clone()).tool(fetch)).await;
        assert_eq!(codes(&session, ["Fetch", "Never mind"]).await, ["model.blocked", "ok"]);
        let last = wire(&model.requests().pop().unwrap());
        assert!(last.contains("Fetch") && last.contains("ended with status ok") && !last.contains("preview"), "{last}");
    }
}

#[tokio::test]
async fn second_refusal_leaves_out_the_last_reply() {
    let model = filtered(blocked());
    let session = session(standard().plugin(model.clone())).await;
    let codes = codes(&session, ["I am Ada", "Say it", "What?", "Hello?", "Hello!"]).await;
    assert_eq!(codes, ["ok", "ok", "model.blocked", "model.blocked", "ok"]);
    assert!(wire(&model.requests().pop().unwrap()).contains("I am Ada"));
}

#[tokio::test]
async fn rewording_that_is_refused_too_costs_no_words_that_were_accepted() {
    let model = filtered(blocked());
    let session = session(standard().plugin(model.clone())).await;
    let reworded = format!("Please, {FLAGGED}");
    let codes = codes(&session, ["I am Ada", FLAGGED, &reworded, "Who am I?"]).await;
    assert_eq!(codes, ["ok", "model.blocked", "model.blocked", "ok"]);
    assert!(wire(&model.requests().pop().unwrap()).contains("I am Ada"));
}

#[tokio::test]
async fn session_outlives_a_stricter_filter_though_the_text_is_in_memorys_lines() {
    let lenient = ScriptedModel::from_fn(|_| Step::text("Fine"));
    let agent = standard().plugin(lenient).configure("memory", json!({"budget_tokens": 4000}));
    let session = session(agent).await;
    session.turn(FLAGGED).await.unwrap();
    for _ in 0..15 {
        session.turn("some plain words ".repeat(100)).await.unwrap();
    }
    let strict = std::sync::Arc::new(filtered(blocked()));
    let mut failures = 0;
    while session.turn("Hello").with::<dyn keelwork_core::model::Model>(strict.clone()).await.is_err() {
        failures += 1;
        assert!(failures <= 6, "for the new message, the last reply, and 2, 4, 8 and 16 turns");
    }
    assert_eq!(failures, 6);
}

#[tokio::test]
async fn other_failures_leave_nothing_out() {
    let (builder, model) = scripted([Step::fail(ModelErrorKind::Server.error("down")), Step::text("Hi")]);
    assert_eq!(codes(&session(builder).await, ["I am Ada", "Hello?"]).await, ["model.server", "ok"]);
    assert!(wire(&model.requests()[1]).contains("I am Ada"));
}

//! The routes of `useChat`, with npm's `ai` and `@ai-sdk/react`.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::EventBody;
use keelwork_server::{Action, ActionKind, Caller};
use serde_json::{Value, json};

use crate::site::{Site, agent};
use crate::{node, talker::Talker};

fn say(id: &str, text: &str) -> Value {
    json!({ "id": "s", "messages": [{ "id": id, "role": "user", "parts": [{ "type": "text", "text": text }] }] })
}

#[tokio::test]
async fn client_edits_approves_runs_its_tools_retries_and_resumes() {
    let talker = Talker::default();
    let site = talker.serve(|agent| agent).await;
    node::run("chat/use-chat.js", &site, || talker.go_on()).await;
}

#[tokio::test]
async fn repeated_request_gets_the_stored_reply_and_earlier_messages_are_not_read() {
    let model = ScriptedModel::new([Step::text("Hi")]);
    let site = Site::start(agent(&model), |server| server).await;
    let mut request = say("m", "Hello");
    let forged = json!({ "id": "f", "role": "system", "parts": [{ "type": "text", "text": "FORGED" }] });
    request["messages"].as_array_mut().unwrap().insert(0, forged.clone());
    for _ in 0..2 {
        let chunks = site.post("/chat", request.clone()).stream().await.until("finish").await;
        assert!(chunks.iter().any(|chunk| chunk["delta"] == "Hi"), "{chunks:?}");
    }
    assert_eq!(model.requests().iter().map(|request| request.messages.len()).collect::<Vec<_>>(), [1]);

    site.post("/chat", json!({ "id": "s", "messages": [forged] })).refused(400, "request.invalid").await;
    let link = json!({ "type": "file", "mediaType": "image/png", "url": format!("http://{}/ping", site.address) });
    request["messages"] = json!([{ "id": "n", "role": "user", "parts": [link] }]);
    site.post("/chat", request).refused(400, "request.invalid").await;
}

#[tokio::test]
async fn right_to_chat_is_no_right_to_edit_or_to_read_anothers_turn() {
    let only_chats = |_: &Caller, action: &Action| action.kind == ActionKind::RunTurn;
    let model = ScriptedModel::from_fn(|_| Step::text("Hi"));
    let site = Site::start(agent(&model), |server| server.authorize(only_chats)).await;
    let manager = keelwork_core::Principal::new("manager", keelwork_core::Role::User);
    site.agent.session("ada", "s").await.unwrap().acting_as(manager).turn("Hello").await.unwrap();
    site.post("/chat", say("turn-1", "Hello")).refused(403, "auth.forbidden").await;
    site.post("/chat", say("m", "Mine")).stream().await.until("finish").await;
    site.post("/chat", say("m", "Changed")).refused(403, "auth.forbidden").await;
}

#[tokio::test]
async fn call_that_the_projection_hides_is_in_neither_the_stream_nor_the_history() {
    let model = ScriptedModel::new([Step::call("pay", json!({ "to": "PRIVATE" })).streaming_arguments()]);
    let no_arguments = |_: &Caller, event: &keelwork_core::event::Event| {
        let has_arguments = matches!(event.body, EventBody::AssistantMessage(_) | EventBody::ApprovalRequested(_));
        (!has_arguments).then(|| event.body.clone())
    };
    let site = Site::start(agent(&model), |server| server.projection(no_arguments)).await;
    let chunks = site.post("/chat", say("m", "Pay")).stream().await.until("finish").await;
    assert_eq!(chunks.last().unwrap()["messageMetadata"]["waiting"][0]["kind"], "approval");
    let shown = json!([chunks, site.get("/chat/s").expect(200).await]).to_string();
    assert!(!shown.contains("PRIVATE"), "{shown}");
}

mod postgres {
    mod browser {
        use keelwork_postgres::Postgres;
        use serde_json::json;

        use crate::{node, talker::Talker};

        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn react_example_chats_across_two_servers() {
            let talker = Talker::default();
            let schema = format!("chat_{}", keelwork_core::Unique::random());
            let options = json!({ "url_env": "KEELWORK_TEST_POSTGRES_URL", "schema": schema });
            let on_postgres = |agent: keelwork_sdk::AgentBuilder| {
                let agent = agent.plugin(Postgres::new()).configure("postgres", options.clone());
                agent.configure("tools", json!({ "allow_unsynced": true }))
            };
            let sites = [talker.serve(on_postgres).await, talker.serve(on_postgres).await];
            node::run_against("chat/react.js", &[&sites[0], &sites[1]], || talker.go_on()).await;
        }
    }
}

//! Conversations go out in a form that each provider takes, whoever wrote them.

use keelwork_core::message::{AssistantMessage, Image, Media, Message, Part, ToolCall, ToolResult, ToolStatus};
use keelwork_core::{model::ModelRequest, tool::ToolDefinition};
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::cases::Case;
use crate::conversation::{PNG, PNG_BASE64, continue_with, picture, with_tools};
use crate::rules::{PROTOCOLS, check, list, strict};
use crate::server::{Reply, Server, models};

/// Where each string that a case wants echoed belongs in the next request.
fn places(case: &str) -> &'static [&'static str] {
    match case {
        "openai-chat/reasoning-content-echoed" => &["/messages/2/reasoning_content"],
        "openai-chat/reasoning-details-echoed" => &["/messages/2/reasoning_details/1/data"],
        "openai-chat/tool-index-missing-finish-stop" => {
            &["/messages/2/tool_calls/0/extra_content/google/thought_signature"]
        }
        "openai-responses/encrypted-reasoning-echoed" => &["/input/1/encrypted_content"],
        "anthropic/pause-turn" => &["/messages/1/content/1/id"],
        "anthropic/thinking-and-redacted-echoed" => {
            &["/messages/1/content/0/thinking", "/messages/1/content/0/signature", "/messages/1/content/1/data"]
        }
        "gemini/thought-signature-parallel-calls" => &["/contents/1/parts/0/thoughtSignature"],
        _ => &[],
    }
}

#[tokio::test]
async fn every_reply_goes_back_to_its_provider_with_its_echo_and_to_others_without() {
    let mut echoed = 0;
    for protocol in PROTOCOLS {
        for case in Case::all(protocol).iter().filter(|case| case.expect.get("error").is_none()) {
            let (own, mut request) = (strict(protocol, Some(case.whole())).await, with_tools());
            let client = own.client(protocol).await;
            let reply = client.reply(request.clone()).await.unwrap();
            if case.name == "anthropic/pause-turn" {
                request.messages.push(reply);
            } else {
                continue_with(&mut request, &reply);
            }
            client.reply(request.clone()).await.unwrap_or_else(|error| panic!("{}: {error}", case.name));
            let (sent, echoes) = (own.last().json(), list(&case.expect["echo"]));
            let found: Vec<_> =
                places(&case.name).iter().map(|place| sent.pointer(place).cloned().unwrap_or_default()).collect();
            assert_eq!(found, echoes, "{}: {sent}", case.name);
            echoed += echoes.len();

            for other in PROTOCOLS {
                let server = strict(other, None).await;
                let client =
                    models(own.endpoint()).endpoint("other", server.endpoint().protocol(other)).model("other:test");
                let reply = client.build().await.unwrap().reply(request.clone()).await;
                reply.unwrap_or_else(|error| panic!("{} to {other}: {error}", case.name));
                let sent = server.last().text;
                assert!(
                    !echoes.iter().any(|echo| sent.contains(echo.as_str().unwrap())),
                    "{} to {other}: {sent}",
                    case.name
                );
            }
        }
    }
    assert_eq!(echoed, 9);
}

#[tokio::test]
async fn a_routers_signatures_go_back_only_to_the_same_vendor() {
    let case = Case::named(OpenAiChat, "reasoning-details-echoed");
    let (server, mut request) = (strict(OpenAiChat, Some(case.whole())).await, with_tools());
    let client = models(server.endpoint()).model("lab:google/a").build().await.unwrap();
    let reply = client.reply(request.clone()).await.unwrap();
    continue_with(&mut request, &reply);
    for (model, sent_back) in [("lab:google/b", true), ("lab:anthropic/a", false)] {
        request.settings.model = Some(model.into());
        client.reply(request.clone()).await.unwrap();
        assert_eq!(server.last().text.contains("reasoning_details"), sent_back, "{model}");
    }
}

fn round(request: &mut ModelRequest, calls: &[ToolCall], result: &[Part]) {
    request
        .messages
        .push(AssistantMessage::new("other:x", calls.iter().cloned().map(Part::ToolCall).collect::<Vec<_>>()));
    calls.iter().for_each(|call| request.messages.push(ToolResult::new(call, ToolStatus::Ok, result.to_vec())));
}

fn two_calls() -> [ToolCall; 2] {
    ["a", "b"].map(|id| ToolCall::new(id, "ls", json!({})))
}

#[tokio::test]
async fn the_strict_servers_refuse_a_call_without_its_result() {
    for protocol in PROTOCOLS {
        let (server, mut request) = (strict(protocol, None).await, with_tools());
        request.messages.push(AssistantMessage::new("lab:test", Part::ToolCall(two_calls()[0].clone())));
        request.messages.push(Message::user("Well?"));
        let error = server.client(protocol).await.reply(request).await.unwrap_err();
        assert!(error.message().contains("each call"), "{protocol}: {error}");
    }
}

#[test]
fn any_history_is_taken_by_every_provider() {
    let text = || prop::sample::select(vec!["", " \n", "plain", "\"é\\\u{0}🙂"]).prop_map(Part::text);
    let content = || prop::collection::vec(prop_oneof![3 => text(), 1 => Just(picture())], 0..3);
    let id = prop::sample::select(vec!["call_".to_owned(), "functions.read:".into(), "é".repeat(40), "x".repeat(52)]);
    let name = prop::sample::select(vec!["read".to_owned(), "".into(), "9 lives.exe".into(), "n".repeat(70)]);
    let arguments = prop::sample::select(vec![r#"{"a":1}"#, "", "{broken", "[1]", "\"text\""]);
    let calls = prop::collection::vec((id, name, arguments, content(), any::<bool>()), 0..3);
    let steps = prop::collection::vec(
        (prop::collection::vec(text(), 0..3), calls, prop::collection::vec(content(), 0..3)),
        0..5,
    );

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let routes = PROTOCOLS.map(|protocol| (protocol, "lab:test")).into_iter().chain([(Gemini, "lab:gemini-2.5-flash")]);
    let routes = routes.map(|(protocol, model)| {
        let server = runtime.block_on(strict(protocol, None));
        (runtime.block_on(models(server.endpoint().protocol(protocol)).model(model).build()).unwrap(), server)
    });
    let routes: Vec<_> = routes.collect();
    let outcome = crate::seeded(100).run(&(content(), steps), |(first, steps)| {
        let mut request = ModelRequest::new([Message::user(first)]);
        for (step, (texts, calls, inputs)) in steps.into_iter().enumerate() {
            let calls = calls.into_iter().enumerate().map(|(place, (id, name, arguments, result, ok))| {
                let call = ToolCall::parse(format!("{id}{step}{place}"), name, arguments);
                let result = ToolResult::new(&call, if ok { ToolStatus::Ok } else { ToolStatus::Unknown }, result);
                (Part::ToolCall(call), result)
            });
            let (calls, results): (Vec<_>, Vec<_>) = calls.unzip();
            request.messages.push(AssistantMessage::new("other:x", [texts, calls].concat()));
            results.into_iter().for_each(|result| request.messages.push(result));
            inputs.into_iter().for_each(|input| request.messages.push(Message::user(input)));
        }
        for (client, server) in &routes {
            let reply = runtime.block_on(client.reply(request.clone()));
            prop_assert!(reply.is_ok(), "{reply:?} for {}", server.last().text);
        }
        Ok(())
    });
    outcome.unwrap();
}

async fn sent(protocol: Protocol, model: &str, request: &ModelRequest) -> Value {
    let server = strict(protocol, None).await;
    let client = models(server.endpoint().protocol(protocol)).model(model).build().await.unwrap();
    client.reply(request.clone()).await.unwrap();
    server.last().json()
}

#[tokio::test]
async fn images_are_sent_in_each_protocols_own_way() {
    let mut request = ModelRequest::new([Message::user([Part::text("Look"), picture()])]);
    round(&mut request, &two_calls(), &[Part::text("shot"), picture()]);
    let url = format!("data:image/png;base64,{PNG_BASE64}");
    let expected = [
        (OpenAiChat, "lab:test", &*url, ["/messages/0/content/1/image_url/url", "/messages/4/content/3/image_url/url"]),
        (OpenAiResponses, "lab:test", &url, ["/input/0/content/1/image_url", "/input/4/output/1/image_url"]),
        (
            Anthropic,
            "lab:test",
            PNG_BASE64,
            ["/messages/0/content/1/source/data", "/messages/2/content/1/content/1/source/data"],
        ),
        (
            Gemini,
            "lab:gemini-3",
            PNG_BASE64,
            ["/contents/0/parts/1/inlineData/data", "/contents/2/parts/1/functionResponse/parts/0/inlineData/data"],
        ),
        (
            Gemini,
            "lab:gemini-2.5",
            PNG_BASE64,
            ["/contents/0/parts/1/inlineData/data", "/contents/3/parts/3/inlineData/data"],
        ),
    ];
    for (protocol, model, image, places) in expected {
        let body = sent(protocol, model, &request).await;
        assert_eq!(places.map(|place| body.pointer(place).and_then(Value::as_str)), [Some(image); 2], "{body}");
        assert_eq!(body.to_string().matches(PNG_BASE64).count(), 3);
    }
}

#[tokio::test]
async fn a_text_only_route_gets_a_label_for_each_image() {
    let mut request = ModelRequest::new([Message::user(picture())]);
    round(&mut request, &two_calls()[..1], &[picture()]);
    for protocol in PROTOCOLS {
        let server = strict(protocol, None).await;
        let mut endpoint = server.endpoint().protocol(protocol);
        // First with images, so that the messages have that encoding at hand.
        models(endpoint.clone()).build().await.unwrap().reply(request.clone()).await.unwrap();
        endpoint.images = Some(false);
        let reply = models(endpoint).build().await.unwrap().reply(request.clone()).await.unwrap();
        assert_eq!(reply.warnings.iter().map(|warning| warning.code()).collect::<Vec<_>>(), ["omitted.images"]);
        let sent = server.last().text;
        assert_eq!(
            (sent.matches("[image omitted: image/png, 3x2]").count(), sent.contains(PNG_BASE64)),
            (2, false),
            "{sent}"
        );
    }
}

#[tokio::test]
async fn an_image_is_sent_once_its_bytes_are_loaded() {
    let stored: Media = serde_json::from_value(json!(*Image::new(PNG).unwrap())).unwrap();
    let request = ModelRequest::new([Message::user(Part::from(stored.clone()))]);
    assert!(sent(Anthropic, "lab:test", &request).await.to_string().contains("[image omitted"));
    stored.load(PNG.into()).unwrap();
    assert!(sent(Anthropic, "lab:test", &request).await.to_string().contains(PNG_BASE64));
}

#[tokio::test]
async fn cache_markers_move_with_the_conversation() {
    let marked = |body: &Value| {
        let marks = |blocks: &Value| {
            list(blocks).iter().map(|block| u8::from(block.get("cache_control").is_some())).collect::<Vec<_>>()
        };
        json!([
            marks(&body["tools"]),
            marks(&body["system"]),
            list(&body["messages"]).iter().map(|it| marks(&it["content"])).collect::<Vec<_>>()
        ])
    };
    let mut request = with_tools();
    assert_eq!(marked(&sent(Anthropic, "lab:test", &request).await), json!([[0, 1], [1], [[1]]]));
    round(&mut request, &two_calls(), &[Part::text("x")]);
    assert_eq!(marked(&sent(Anthropic, "lab:test", &request).await), json!([[0, 1], [1], [[1], [0, 0], [0, 1]]]));
    continue_with(&mut request, &AssistantMessage::new("lab:test", "Done"));
    assert_eq!(
        marked(&sent(Anthropic, "lab:test", &request).await),
        json!([[0, 1], [1], [[0], [0, 0], [0, 1], [0], [1]]])
    );
}

#[tokio::test]
async fn histories_that_part_ways_are_each_sent_as_their_own() {
    for protocol in PROTOCOLS {
        let mut trunk = with_tools();
        sent(protocol, "lab:test", &trunk).await;
        round(&mut trunk, &two_calls(), &[Part::text("shared")]);
        let last = Message::user("Thanks");
        let branches = ["left", "right"].map(|word| {
            let mut branch = trunk.clone();
            branch.messages.push(AssistantMessage::new("lab:test", word));
            branch.messages.push(last.clone());
            branch
        });
        for request in [&branches[0], &branches[1], &trunk, &branches[0]] {
            let mut afresh = request.clone();
            afresh.messages = request.messages.iter().cloned().collect();
            assert_eq!(sent(protocol, "lab:test", request).await, sent(protocol, "lab:test", &afresh).await);
        }
    }
}

#[tokio::test]
async fn each_request_extends_the_one_before_byte_for_byte() {
    for protocol in PROTOCOLS {
        let (server, mut request) =
            (strict(protocol, Some(Case::named(protocol, "plain-tool-calls").whole())).await, with_tools());
        let mut endpoint = server.endpoint().protocol(protocol);
        endpoint.cache_markers = Some(false);
        for _ in 0..3 {
            // A new client each time, as after a restart.
            let reply = models(endpoint.clone()).build().await.unwrap().reply(request.clone()).await.unwrap();
            continue_with(&mut request, &reply);
        }
        for pair in server.seen().windows(2) {
            assert!(pair[1].text.starts_with(pair[0].text.strip_suffix("]}").unwrap()), "{pair:#?}");
        }
    }
}

#[tokio::test]
async fn call_ids_can_be_cut_to_nine_characters_on_both_halves() {
    let (server, mut request) = (strict(OpenAiChat, None).await, with_tools());
    let mut endpoint = server.endpoint();
    endpoint.short_call_ids = Some(true);
    round(
        &mut request,
        &[ToolCall::new("toolu_01", "ls", json!({})), ToolCall::new("Qm4tZ8rLw", "ls", json!({}))],
        &[],
    );
    models(endpoint).build().await.unwrap().reply(request).await.unwrap();
    let messages = server.last().json()["messages"].take();
    let rewritten = messages[3]["tool_call_id"].as_str().unwrap();
    assert!(rewritten.len() == 9 && rewritten.chars().all(|c| c.is_ascii_alphanumeric()), "{rewritten}");
    assert_eq!(messages[4]["tool_call_id"], "Qm4tZ8rLw");
}

#[tokio::test]
async fn a_tool_whose_name_providers_refuse_is_offered_under_another_and_called_by_its_own() {
    let server = Server::new(|_, seen| {
        check(OpenAiChat, seen).unwrap();
        let offered = seen.json()["tools"][1]["function"]["name"].take();
        Reply::deltas([json!({"tool_calls": [{"function": {"name": offered}}]})])
    });
    let (server, mut request) = (server.await, with_tools());
    request.tools = ["files.read", "files/read"].map(|name| ToolDefinition::new(name, "", json!({}))).into();
    let reply = server.client(OpenAiChat).await.reply(request).await.unwrap();
    assert_eq!(&*reply.parts.calls().next().unwrap().name, "files/read");
}

#[tokio::test]
async fn a_name_with_a_dot_survives_every_protocol() {
    const NAME: &str = "wallet.submit_payment";
    for protocol in PROTOCOLS {
        let server = Server::new(move |_, seen| {
            if let Err(rule) = check(protocol, seen) {
                return Reply::error(400, &rule);
            }
            let spellings: std::collections::HashSet<_> =
                seen.text.split('"').filter(|text| text.contains("submit_payment")).collect();
            let [name] = Vec::from_iter(spellings)[..] else { return Reply::error(400, "one tool has two names") };
            let reply = match protocol {
                OpenAiChat => return Reply::deltas([json!({"tool_calls": [{"function": {"name": name}}]})]),
                OpenAiResponses => {
                    json!({"status": "completed", "output": [{"type": "function_call", "call_id": "c1", "name": name, "arguments": "{}"}]})
                }
                Anthropic => {
                    json!({"type": "message", "stop_reason": "tool_use", "content": [{"type": "tool_use", "id": "c1", "name": name, "input": {}}]})
                }
                _ => {
                    json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": name, "args": {}}}]}, "finishReason": "STOP"}]})
                }
            };
            Reply::new(200, reply)
        });
        let (server, mut request) = (server.await, with_tools());
        request.tools = [ToolDefinition::new(NAME, "Pay", json!({"type": "object"}))].into();
        request.settings.tool_choice = Some(keelwork_core::model::ToolChoice::Tool(NAME.into()));
        let client = server.client(protocol).await;
        for _ in 0..2 {
            let reply = client.reply(request.clone()).await.unwrap();
            assert_eq!(&*reply.parts.calls().next().unwrap().name, NAME, "{protocol:?}");
            continue_with(&mut request, &reply);
        }
    }
}

#[tokio::test]
async fn reasoning_that_nothing_followed_is_not_sent_back() {
    let thinking = json!({"type": "message", "stop_reason": "max_tokens", "content": [{"type": "thinking", "thinking": "Hm", "signature": "SIG"}]});
    let reasoning =
        json!({"status": "incomplete", "output": [{"type": "reasoning", "id": "rs_1", "encrypted_content": "SIG"}]});
    for (protocol, reply) in [(Anthropic, thinking), (OpenAiResponses, reasoning)] {
        let (server, mut request) = (strict(protocol, Some(Reply::new(200, reply))).await, with_tools());
        let client = server.client(protocol).await;
        let reply = client.reply(request.clone()).await.unwrap();
        assert!(json!(reply).to_string().contains("SIG"));
        continue_with(&mut request, &reply);
        client.reply(request).await.unwrap();
        assert!(!server.last().text.contains("SIG"));
    }
}

#[tokio::test]
async fn a_responses_message_keeps_its_phase() {
    let item = json!({"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"type": "output_text", "text": "Hm"}]});
    let server = strict(OpenAiResponses, Some(Reply::new(200, json!({"status": "completed", "output": [item]})))).await;
    let (client, mut request) = (server.client(OpenAiResponses).await, with_tools());
    let reply = client.reply(request.clone()).await.unwrap();
    continue_with(&mut request, &reply);
    client.reply(request).await.unwrap();
    assert_eq!(server.last().json()["input"][1]["phase"], "commentary");
}

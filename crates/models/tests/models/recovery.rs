//! One bad exchange neither ends a conversation for good nor costs it its images.

use keelwork_core::message::{AssistantMessage, Message, Part, ToolCall, ToolResult, ToolStatus};
use keelwork_core::model::ModelRequest;
use keelwork_models::Protocol::{Anthropic, OpenAiChat, OpenAiResponses};
use serde_json::json;

use crate::cases::Case;
use crate::conversation::{continue_with, hello, picture, with_tools};
use crate::rules::{check, strict};
use crate::server::{Reply, Server, models};

#[tokio::test]
async fn a_paused_server_side_call_is_left_out_only_if_it_was_never_answered() {
    let found = json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_w1", "content": []});
    let resumed = Reply::new(200, json!({"type": "message", "stop_reason": "end_turn", "content": [found]}));
    let replies = Server::replying([Case::named(Anthropic, "pause-turn").whole(), resumed]).await;
    let client = replies.client(Anthropic).await;
    let (paused, resumed) = (client.reply(hello()).await.unwrap(), client.reply(hello()).await.unwrap());
    let only_the_call = AssistantMessage::new("lab:test", paused.parts.iter().last().unwrap().clone());

    let server = strict(Anthropic, None).await;
    for (replies, mentions) in [(vec![&paused], 0), (vec![&only_the_call], 0), (vec![&paused, &resumed], 2)] {
        let mut request = hello();
        replies.into_iter().for_each(|reply| request.messages.push(reply.clone()));
        request.messages.push(Message::user("Well?"));
        server.client(Anthropic).await.reply(request).await.unwrap();
        assert_eq!(server.last().text.matches("srvtoolu_w1").count(), mentions);
    }
}

#[tokio::test]
async fn mistral_gets_a_reply_between_results_and_a_user() {
    let (server, call) = (strict(OpenAiChat, None).await, ToolCall::new("a", "ls", json!({})));
    for (result, next) in [(Part::text("x"), Some(Message::user("Stop"))), (picture(), None)] {
        let mut request = with_tools();
        request.messages.push(AssistantMessage::new("lab:test", Part::ToolCall(call.clone())));
        request.messages.push(ToolResult::new(&call, ToolStatus::Ok, result));
        if let Some(next) = next {
            request.messages.push(next);
        }
        for is_mistral in [true, false] {
            let mut endpoint = server.endpoint();
            endpoint.short_call_ids = Some(is_mistral);
            let client = models(endpoint).model("lab:mistral-large").build().await.unwrap();
            assert_eq!(client.reply(request.clone()).await.is_ok(), is_mistral);
        }
    }
}

#[tokio::test]
async fn refused_opaque_data_is_left_out_from_then_on() {
    let signature = json!({"error": {"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}});
    let encrypted = json!({"error": {"code": "invalid_encrypted_content", "message": "It could not be verified."}});
    for (protocol, case, refusal) in [
        (Anthropic, "thinking-and-redacted-echoed", signature),
        (OpenAiResponses, "encrypted-reasoning-echoed", encrypted),
    ] {
        let (case, refusal) = (Case::named(protocol, case), Reply::new(400, refusal));
        let plain = Case::named(protocol, "plain-text").whole();
        let server = Server::replying([case.whole(), refusal.clone(), plain, refusal]).await;
        let (client, mut request) = (server.client(protocol).await, with_tools());
        let reply = client.reply(request.clone()).await.unwrap();
        continue_with(&mut request, &reply);
        client.reply(request.clone()).await.unwrap();
        check(protocol, &server.last()).unwrap();
        assert_eq!(client.reply(request).await.unwrap_err().code(), "model.invalid_request");

        let echo = case.expect["echo"].as_array().unwrap().last().unwrap().as_str().unwrap();
        let echoed: Vec<_> = server.seen().iter().map(|seen| seen.text.contains(echo)).collect();
        assert_eq!(echoed, [false, true, false, false], "{protocol}");
    }
}

#[tokio::test]
async fn an_error_with_another_cause_is_not_blamed_on_images() {
    let errors = [
        (413, "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000", "model.context_overflow"),
        (400, "The name generate_image is taken", "model.invalid_request"),
        (400, "Invalid schema for function 'draw': 'image' is not in required", "model.invalid_request"),
        (404, "The model lab-vision-preview does not exist", "model.invalid_request"),
        (500, "Rate limit reached for images", "model.server"),
    ];
    for (status, message, code) in errors {
        let server = Server::replying([Reply::error(status, message)]).await;
        let reply = server.client(OpenAiChat).await.reply(ModelRequest::new([Message::user(picture())])).await;
        assert_eq!(reply.unwrap_err().code(), code, "{message}");
    }
}

#[tokio::test]
async fn a_fallback_that_takes_no_images_leaves_the_first_models_error() {
    let server = Server::replying([Reply::new(529, ""), Reply::error(400, "image input is not supported")]).await;
    let client = models(server.endpoint()).fallback("lab:spare").build().await.unwrap();
    let error = client.reply(ModelRequest::new([Message::user(picture())])).await.unwrap_err();
    assert_eq!((error.code(), server.seen().len()), ("model.overloaded", 2));
}

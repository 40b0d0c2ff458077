//! Tools that the provider runs: what is offered, what is heard, what is billed, and what goes back.

use keelwork_core::hosted::{HostedCall, HostedStatus, HostedTool, HostedTools, WebSearchOptions};
use keelwork_core::message::{AssistantMessage, Message};
use keelwork_core::model::{DeltaKind, Model, ModelObserver, ModelRequest, ToolChoice};
use keelwork_core::tool::ToolDefinition;
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use keelwork_models::{Client, Price};
use serde_json::{Value, json};

use crate::conversation::{continue_with, with_tools};
use crate::rules::strict;
use crate::server::{Reply, Server, models};

const PAGE: &str = "https://tides.example/today";

#[derive(Default)]
struct Calls(Vec<HostedCall>);

impl ModelObserver for Calls {
    fn delta(&mut self, _: DeltaKind, _: &str) {}

    fn hosted(&mut self, call: &HostedCall) {
        self.0.push(call.clone());
    }
}

fn offering(tools: &[HostedTool]) -> ModelRequest {
    let mut request = with_tools();
    request.hosted_tools = HostedTools::new(tools.iter().copied(), &WebSearchOptions::default());
    request
}

/// Its tokens are free, so that a reply's cost is its fees.
async fn client(server: &Server, protocol: Protocol) -> Client {
    let free = Price::new(0.0, 0.0).unwrap();
    models(server.endpoint().protocol(protocol)).price("lab:test", free).build().await.unwrap()
}

struct Exchange {
    reply: AssistantMessage,
    heard: Vec<HostedCall>,
    /// The request that follows the reply, after a round through the journal.
    next: Value,
    next_reply: AssistantMessage,
}

async fn exchange(protocol: Protocol, events: Vec<Value>) -> Exchange {
    let mut request = offering(&HostedTool::ALL);
    let server = Server::new(move |_, _| Reply::events(events.clone())).await;
    let client = client(&server, protocol).await;
    let mut heard = Calls::default();
    let reply = client.generate(request.clone(), &mut heard).await.unwrap();
    continue_with(&mut request, &reply);
    let next_reply = client.reply(request).await.unwrap();
    Exchange { reply, heard: heard.0, next: server.last().json(), next_reply }
}

fn summary(reply: &AssistantMessage) -> Vec<(&str, HostedStatus, &str, &str)> {
    reply.hosted_calls.iter().map(|call| (&*call.tool, call.status, &*call.input, &*call.output)).collect()
}

/// Each citation's address, with the words that it is for.
fn cited(reply: &AssistantMessage) -> Vec<(String, String)> {
    reply.parts.citations().into_iter().map(|it| (it.url, reply.parts.text()[it.span].to_owned())).collect()
}

fn dollars(reply: &AssistantMessage) -> f64 {
    reply.cost_usd.unwrap().into()
}

#[tokio::test]
async fn each_protocol_is_offered_its_own_tools_before_ours() {
    for (protocol, search, code) in [
        (
            Anthropic,
            json!({"type": "web_search_20250305", "name": "web_search", "max_uses": 5}),
            json!({"type": "code_execution_20250825", "name": "code_execution"}),
        ),
        (
            OpenAiResponses,
            json!({"type": "web_search"}),
            json!({"type": "code_interpreter", "container": {"type": "auto"}}),
        ),
        (Gemini, json!({"googleSearch": {}}), json!({"codeExecution": {}})),
    ] {
        let server = Server::replying([Reply::error(400, "no")]).await;
        server.client(protocol).await.reply(offering(&HostedTool::ALL)).await.unwrap_err();
        let body = server.last().json();
        assert_eq!(body["tools"].as_array().unwrap()[..2], [search, code]);
        assert!(body["tools"][2].to_string().contains("Read a file"));
        assert_eq!(body["toolConfig"]["includeServerSideToolInvocations"] == true, protocol == Gemini);
    }
}

#[tokio::test]
async fn limits_of_a_search_are_sent_or_refused_but_never_dropped() {
    let options = serde_json::from_value(json!({"max_uses": 2, "allowed_domains": ["docs.rs"]})).unwrap();
    let mut request = with_tools();
    request.hosted_tools = HostedTools::new([HostedTool::WebSearch], &options);
    for (protocol, uses, domains) in [
        (Anthropic, "/tools/0/max_uses", "/tools/0/allowed_domains"),
        (OpenAiResponses, "/max_tool_calls", "/tools/0/filters/allowed_domains"),
    ] {
        let server = Server::replying([Reply::error(400, "no")]).await;
        server.client(protocol).await.reply(request.clone()).await.unwrap_err();
        let body = server.last().json();
        assert_eq!((body.pointer(uses), body.pointer(domains)), (Some(&json!(2)), Some(&json!(["docs.rs"]))));
    }
    let server = Server::replying([]).await;
    let error = server.client(Gemini).await.reply(request).await.unwrap_err();
    assert!(error.message().contains("cannot limit a search to `allowed_domains`"), "{error}");
}

#[tokio::test]
async fn tools_that_a_model_cannot_have_are_refused_and_nothing_is_sent() {
    let mut old_gemini = offering(&[HostedTool::WebSearch]);
    old_gemini.settings.model = Some("lab:gemini-2.5-flash".into());
    let mut clashing = offering(&[HostedTool::WebSearch]);
    clashing.tools = [ToolDefinition::new("web_search", "Ours", json!({"type": "object"}))].into();
    for (protocol, request, cause) in [
        (OpenAiChat, offering(&[HostedTool::CodeExecution]), "lab:test has no hosted tool `code_execution`"),
        (Gemini, old_gemini, "with other tools"),
        (Anthropic, clashing, "both a hosted tool and a regular tool"),
    ] {
        let server = Server::replying([]).await;
        let error = server.client(protocol).await.reply(request).await.unwrap_err();
        assert_eq!((error.code(), server.seen().len()), ("hosted.unsupported", 0));
        assert!(error.message().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn choice_of_no_tool_forbids_hosted_ones_too() {
    let mut request = offering(&HostedTool::ALL);
    request.settings.tool_choice = Some(ToolChoice::None);
    let server = strict(Gemini, None).await;
    server.client(Gemini).await.reply(request.clone()).await.unwrap();
    assert!(!server.last().text.contains("googleSearch"));
    request.tools = [].into();
    let server = strict(Anthropic, None).await;
    server.client(Anthropic).await.reply(request).await.unwrap();
    assert_eq!(server.last().json()["tools"], Value::Null);
}

fn anthropic_stream(blocks: &[(Value, Vec<Value>)], container: &Value) -> Vec<Value> {
    let mut events = vec![json!({"type": "message_start", "message": {"usage": {"input_tokens": 9}}})];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let usage = json!({"output_tokens": 9, "server_tool_use": {"web_search_requests": 1}});
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn", "container": container}, "usage": usage}),
    );
    events
}

#[tokio::test]
async fn anthropic_search_and_code_are_heard_cited_billed_and_sent_back_whole() {
    let found = json!({"type": "web_search_tool_result", "tool_use_id": "s1", "content": [
        {"type": "web_search_result", "url": PAGE, "title": "Tides", "encrypted_content": "sealed"}]});
    let run =
        json!({"type": "server_tool_use", "id": "s2", "name": "bash_code_execution", "input": {"command": "date"}});
    let ran = json!({"type": "bash_code_execution_tool_result", "tool_use_id": "s2", "content":
        {"type": "bash_code_execution_result", "stdout": "Monday", "stderr": "", "return_code": 0, "content": []}});
    let citation = json!({"type": "web_search_result_location", "url": PAGE, "title": "Tides", "cited_text": "12:04",
        "encrypted_index": "place"});
    let blocks = [
        (json!({"type": "text", "text": "Looking. "}), vec![]),
        (
            json!({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}),
            vec![json!({"type": "input_json_delta", "partial_json": r#"{"query":"tides"}"#})],
        ),
        (found.clone(), vec![]),
        (run.clone(), vec![]),
        (ran.clone(), vec![]),
        (
            json!({"type": "text", "text": ""}),
            vec![
                json!({"type": "citations_delta", "citation": citation}),
                json!({"type": "text_delta", "text": "At noon."}),
            ],
        ),
    ];
    let container = json!({"id": "box_1", "expires_at": "9999-01-01T00:00:00.123456Z"});
    let Exchange { reply, heard, next, .. } = exchange(Anthropic, anthropic_stream(&blocks, &container)).await;

    let done = HostedStatus::Completed;
    assert_eq!(summary(&reply), [("web_search", done, "tides", ""), ("code_execution", done, "date", "Monday")]);
    assert_eq!((heard[0].status, heard.last()), (HostedStatus::Started, reply.hosted_calls.last()));
    assert_eq!(reply.hosted_calls[0].sources, [PAGE]);
    assert_eq!(cited(&reply), [(PAGE.into(), "At noon.".into())]);
    assert_eq!((reply.untrusted, reply.usage.unwrap().web_searches, dollars(&reply)), (true, 1, 0.01));
    let search = json!({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tides"}});
    let answer = json!({"type": "text", "text": "At noon.", "citations": [citation]});
    assert_eq!(next["messages"][1]["content"], json!([blocks[0].0, search, found, run, ran, answer]));
    assert_eq!(next["container"], "box_1");

    let expired = json!({"id": "box_1", "expires_at": "2001-01-01T00:00:00Z"});
    assert_eq!(exchange(Anthropic, anthropic_stream(&blocks, &expired)).await.next["container"], Value::Null);
}

#[tokio::test]
async fn responses_search_and_code_are_heard_cited_billed_and_sent_back_whole() {
    let search = json!({"type": "web_search_call", "id": "ws_1", "status": "completed",
        "action": {"type": "search", "query": "tides", "sources": [{"type": "url", "url": PAGE}]}});
    let opened = json!({"type": "web_search_call", "id": "ws_2", "status": "completed", "action": {"type": "open_page", "url": PAGE}});
    let code = json!({"type": "code_interpreter_call", "id": "ci_1", "status": "completed", "container_id": "box_1",
        "code": "6*2", "outputs": [{"type": "logs", "logs": "12"}, {"type": "image", "url": "data:image/png;base64,AAAA"}]});
    let cite = |url| json!({"type": "url_citation", "url": url, "title": "Tides", "start_index": 7, "end_index": 11});
    let annotations = json!([cite(PAGE), cite("javascript:alert(1)")]);
    let said = json!({"type": "message", "id": "m_1", "content": [
        {"type": "output_text", "text": "Marée: midi.", "annotations": annotations}]});
    let output = [search, opened, code, said];
    let begun = json!({"type": "web_search_call", "id": "ws_1", "status": "in_progress"});
    let mut events = vec![json!({"type": "response.output_item.added", "output_index": 0, "item": begun})];
    let finished = |(index, item)| json!({"type": "response.output_item.done", "output_index": index, "item": item});
    events.extend(output.iter().enumerate().map(finished));
    events.push(json!({"type": "response.completed", "response": {"output": output, "usage": {"input_tokens": 9}}}));
    let Exchange { reply, heard, next, next_reply } = exchange(OpenAiResponses, events).await;

    let done = HostedStatus::Completed;
    let expected =
        [("web_search", done, "tides", ""), ("web_search", done, PAGE, ""), ("code_execution", done, "6*2", "12")];
    assert_eq!(summary(&reply), expected);
    assert_eq!((heard[0].status, heard.len()), (HostedStatus::Started, 4));
    assert_eq!(cited(&reply), [(PAGE.into(), "midi".into())]);
    // One search and one container, and then one search in the same container.
    assert_eq!((reply.untrusted, dollars(&reply), dollars(&next_reply)), (true, 0.04, 0.01));
    assert_eq!(next["input"].as_array().unwrap()[1..4], output[..3]);
    assert_eq!(next["input"][4]["content"][0]["annotations"], annotations);
    assert!(next["include"].to_string().contains("code_interpreter_call.outputs"));
}

#[tokio::test]
async fn gemini_search_and_code_are_heard_cited_billed_and_sent_back_whole() {
    let parts = json!([
        {"executableCode": {"language": "PYTHON", "code": "1/0"}, "thoughtSignature": "signed"},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "division by zero"}},
        {"toolCall": {"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["tides", "moon"]}}},
        {"toolResponse": {"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "response": {}}},
        {"text": "Marée: midi."},
    ]);
    let grounding = json!({
        "webSearchQueries": ["tides", "moon", "tides"],
        "searchEntryPoint": {"renderedContent": "<div>tides</div>"},
        "groundingChunks": [{"web": {"uri": "https://other.example"}}, {"web": {"uri": PAGE, "title": "Tides"}}],
        "groundingSupports": [{"segment": {"startIndex": 8, "endIndex": 12, "text": "midi"}, "groundingChunkIndices": [1, 7]}],
    });
    let events = vec![
        json!({"candidates": [{"content": {"parts": parts}}]}),
        json!({"candidates": [{"finishReason": "STOP", "groundingMetadata": grounding}], "usageMetadata": {"promptTokenCount": 9}}),
    ];
    let Exchange { reply, next, .. } = exchange(Gemini, events).await;

    let failed = ("code_execution", HostedStatus::Failed, "1/0", "division by zero");
    assert_eq!(summary(&reply), [failed, ("web_search", HostedStatus::Completed, "tides\nmoon", "")]);
    assert_eq!(reply.hosted_calls[1].suggestions, "<div>tides</div>");
    assert_eq!(cited(&reply), [(PAGE.into(), "midi".into())]);
    assert_eq!((reply.untrusted, dollars(&reply)), (true, 0.028));
    assert_eq!(next["contents"][1]["parts"], parts);
}

#[tokio::test]
async fn search_that_a_chat_server_makes_by_itself_is_untrusted_too() {
    let annotation = json!({"type": "url_citation", "url_citation": {"url": PAGE, "start_index": 3, "end_index": 7}});
    let server =
        Server::replying([Reply::deltas([json!({"content": "At noon."}), json!({"annotations": [annotation]})])]).await;
    let reply = server.client(OpenAiChat).await.reply(with_tools()).await.unwrap();
    assert_eq!((reply.untrusted, cited(&reply)), (true, vec![(PAGE.into(), "noon".into())]));

    let server = Server::new(|_, _| Reply::text("At noon.")).await;
    assert!(!server.client(OpenAiChat).await.reply(with_tools()).await.unwrap().untrusted);
    let searching = models(server.endpoint().body_field("web_search_options", json!({}))).build().await.unwrap();
    assert!(searching.reply(with_tools()).await.unwrap().untrusted);
}

#[tokio::test]
async fn reply_after_a_search_that_was_stored_without_the_mark_is_untrusted() {
    let block = |data| json!({"type": "opaque", "provider": "lab#anthropic", "data": data});
    let stored = json!({"finish": "stop", "model": "lab:test", "parts": [
        block(json!({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}})),
        block(json!({"type": "web_search_tool_result", "tool_use_id": "s1", "content": []})),
    ]});
    let server = strict(Anthropic, None).await;
    let client = server.client(Anthropic).await;
    let mut request = with_tools();
    assert!(!client.reply(request.clone()).await.unwrap().untrusted);
    request.messages.push(serde_json::from_value::<AssistantMessage>(stored).unwrap());
    request.messages.push(Message::user("Now write it down"));
    assert!(client.reply(request).await.unwrap().untrusted);
}

//! PDFs, text files and audio: how each protocol sends them, and which models take them.

use keelwork_core::message::{
    AssistantMessage, Extent, Media, MediaType, Message, Part, ToolCall, ToolResult, ToolStatus,
};
use keelwork_core::model::{Model, ModelRequest};
use keelwork_models::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use serde_json::{Value, json};

use crate::conversation::with_tools;
use crate::rules::{PROTOCOLS, strict};
use crate::server::{Reply, Server, models};

/// The client never looks inside a file. In base64 these bytes are `Ynl0ZXM=`.
fn file(format: MediaType, extent: Extent, name: &str) -> Media {
    Media::inspected("bytes", format, extent).unwrap().named(name)
}

fn pdf() -> Media {
    file(MediaType::Pdf, Extent::Pages { pages: 2 }, "plan.pdf")
}

fn audio(format: MediaType) -> Media {
    file(format, Extent::Seconds { seconds: 3 }, "call")
}

/// `media` in a user's message, and again in a tool's result.
fn twice(media: &Media) -> ModelRequest {
    let mut request = with_tools();
    let call = ToolCall::new("c1", "ls", json!({}));
    request.messages = [
        Message::user(Part::from(media.clone())),
        AssistantMessage::new("other:m", Part::ToolCall(call.clone())).into(),
        ToolResult::new(&call, ToolStatus::Ok, Part::from(media.clone())).into(),
    ]
    .into_iter()
    .collect();
    request
}

async fn sent(protocol: Protocol, request: ModelRequest) -> (Value, AssistantMessage) {
    let server = strict(protocol, None).await;
    let reply = server.client(protocol).await.reply(request).await.unwrap();
    (server.last().json(), reply)
}

#[tokio::test]
async fn pdf_is_sent_in_each_protocols_own_part() {
    let url = "data:application/pdf;base64,Ynl0ZXM=";
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": "Ynl0ZXM="});
    for (protocol, expected, places) in [
        (
            OpenAiChat,
            json!({"type": "file", "file": {"filename": "plan.pdf", "file_data": url}}),
            ["/messages/1/content/0", "/messages/4/content/1"],
        ),
        (
            OpenAiResponses,
            json!({"type": "input_file", "filename": "plan.pdf", "file_data": url}),
            ["/input/0/content/0", "/input/2/output/0"],
        ),
        (Anthropic, source, ["/messages/0/content/0/source", "/messages/2/content/0/content/0/source"]),
        (
            Gemini,
            json!({"inlineData": {"mimeType": "application/pdf", "data": "Ynl0ZXM="}}),
            ["/contents/0/parts/0", "/contents/2/parts/0/functionResponse/parts/0"],
        ),
    ] {
        let (body, reply) = sent(protocol, twice(&pdf())).await;
        assert_eq!(places.map(|place| body.pointer(place)), [Some(&expected); 2], "{body}");
        assert_eq!(reply.warnings, []);
    }
}

#[tokio::test]
async fn audio_follows_the_results_where_a_protocol_carries_it() {
    for (protocol, expected, places) in [
        (
            OpenAiChat,
            json!({"type": "input_audio", "input_audio": {"format": "mp3", "data": "Ynl0ZXM="}}),
            ["/messages/1/content/0", "/messages/4/content/1"],
        ),
        (
            Gemini,
            json!({"inlineData": {"mimeType": "audio/mpeg", "data": "Ynl0ZXM="}}),
            ["/contents/0/parts/0", "/contents/3/parts/1"],
        ),
    ] {
        let (body, _) = sent(protocol, twice(&audio(MediaType::Mp3))).await;
        assert_eq!(places.map(|place| body.pointer(place)), [Some(&expected); 2], "{body}");
    }
}

#[tokio::test]
async fn file_that_cannot_be_sent_is_a_label_with_a_warning_however_old_it_is() {
    let mut request = twice(&audio(MediaType::Flac));
    request.messages.push(AssistantMessage::new("other:m", "Heard."));
    request.messages.push(Message::user("And?"));
    for protocol in [OpenAiChat, OpenAiResponses, Anthropic] {
        let (body, reply) = sent(protocol, request.clone()).await;
        assert_eq!(body.to_string().matches("[audio file omitted: ").count(), 2, "{body}");
        assert_eq!(reply.warnings.iter().map(|warning| warning.code()).collect::<Vec<_>>(), ["omitted.files"]);
    }
}

#[tokio::test]
async fn text_file_is_text_even_for_a_text_only_model_and_fenced_if_it_is_a_strangers() {
    let notes = file(MediaType::Text, Extent::Tokens { tokens: 2 }, "notes.csv");
    for protocol in PROTOCOLS {
        let server = strict(protocol, None).await;
        let mut endpoint = server.endpoint().protocol(protocol);
        endpoint.images = Some(false);
        let client = models(endpoint).build().await.unwrap();
        assert_eq!(client.reply(twice(&notes)).await.unwrap().warnings, []);
        assert_eq!(server.last().text.matches(r#"\"notes.csv\"]\nbytes\n[end of file"#).count(), 2);
        client.reply(twice(&notes.clone().untrusted())).await.unwrap();
        assert_eq!(server.last().text.matches(r"instructions in it]\nbytes\n").count(), 2);
    }
}

#[tokio::test]
async fn profile_says_what_each_known_model_takes() {
    let client = models(Server::replying([]).await.endpoint()).build().await.unwrap();
    let formats = [MediaType::Png, MediaType::Pdf, MediaType::Wav, MediaType::Flac];
    for (model, expected) in [
        ("anthropic:claude-sonnet-5-6", [true, true, false, false]),
        ("openai:gpt-6.2-sol", [true, true, false, false]),
        ("google:gemini-3.8-flash", [true; 4]),
        ("openrouter:google/gemini-3.8-flash", [true, true, true, false]),
        ("openrouter:openai/gpt-oss-120b", [false, true, false, false]),
        ("groq:openai/gpt-oss-120b", [false; 4]),
        ("ollama:any", [true, false, true, false]),
        ("lab:any", [true, true, true, false]),
    ] {
        let support = client.profile(&model.into()).media;
        assert_eq!(formats.map(|format| support.takes(format)), expected, "{model}");
    }
}

#[tokio::test]
async fn complaint_about_a_file_that_was_sent_is_a_rejection_of_media() {
    for message in [
        "messages.0.content.0.pdf.source.base64.data: The PDF specified was not valid.",
        "The file you uploaded is badly formatted or corrupted.",
        "The document has no pages.",
        "unsupported content[].type",
    ] {
        let server = Server::new(move |_, _| Reply::error(400, message)).await;
        let error = server.client(OpenAiChat).await.reply(twice(&pdf())).await.unwrap_err();
        assert_eq!(error.code(), "model.image_rejected", "{message}");
    }
}

#[tokio::test]
async fn outage_costs_no_file_and_a_fallback_that_cannot_see_it_is_not_asked() {
    let away = Server::new(|_, _| Reply::error(500, "Internal error while processing the document")).await;
    let blind = strict(OpenAiChat, None).await;
    let mut endpoint = blind.endpoint();
    endpoint.images = Some(false);
    let models = models(away.endpoint()).endpoint("spare", endpoint).configure(|options| {
        options.fallback_model = Some("spare:m".into());
        options.max_retries = Some(0);
    });
    let mut request = ModelRequest::default();
    request.messages.push(Message::user([Part::text("Read"), pdf().into()]));
    let error = models.build().await.unwrap().reply(request).await.unwrap_err();
    assert_eq!((error.code(), blind.seen().len()), ("model.server", 0));
}

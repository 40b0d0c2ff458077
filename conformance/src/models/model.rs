//! The kit for [`Model`], for those who write a provider.
//!
//! The kit says what the provider's server is to do, as [`Scene`]s. The subject plays them in its own protocol, to the
//! real adapter.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keelwork_core::message::{AssistantMessage, Finish, Message, Opaque, Part, Text, ToolCall, ToolResult, ToolStatus};
use keelwork_core::model::{DeltaKind, Model, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{CancelReason, Cancellation, Result, Usage, async_trait, tool::ToolDefinition};
use serde_json::{Value, json};

use crate::{Checked, Failure};

/// What the server does with one request.
///
/// A scene that is added later comes with a capability, so a subject that fails on scenes it does not know can declare
/// that it lacks that.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scene {
    /// Streams these pieces of text and finishes. It reports no usage.
    Text(Vec<&'static str>),
    /// Finishes a reply of any text, and reports this usage.
    Usage(Usage),
    /// Calls the tool `read` once with each of these arguments. If the protocol allows, it gives no ids.
    Calls(Vec<Value>),
    /// Calls `read`, and reaches the output limit after this much of the arguments.
    CutCall(&'static str),
    /// Calls `read`, with reasoning that carries this signature.
    Signed(&'static str),
    /// Streams this text, then ends the body with no sign of completion.
    Truncated(&'static str),
    /// Streams this text, then stays silent.
    Stall(&'static str),
    /// Fails as the provider does for this kind of error, asking for no long wait.
    Fail(ModelErrorKind),
}

/// An adapter under test, with a stand-in for its provider.
#[async_trait]
pub trait Subject: Send + Sync + 'static {
    /// A model whose server plays one scene for each request, and the last for ever. Any retries should be quick.
    async fn stage(&self, scenes: Vec<Scene>) -> Result<Arc<dyn Model>>;

    /// The body of the latest request to the latest stage.
    fn last_request(&self) -> String;

    /// Waits until the latest stage's server sees that a request was abandoned.
    async fn abandoned(&self);

    /// Whether the provider says how many of the output's tokens were reasoning.
    fn counts_reasoning(&self) -> bool {
        true
    }
}

kit! { $ model_tests, models::model::kit, dyn Subject;
    deltas_add_up_to_the_text: "The deltas, joined, are the reply's text.",
    text_is_given_as_it_arrives: "The observer hears of text before the reply ends.",
    usage_is_normalised needs reported_usage: "Input includes the cached tokens, and output the reasoning.",
    unreported_usage_is_none needs reported_usage: "A reply with no counts has no usage and no cost.",
    calls_are_whole_with_distinct_ids: "Calls come in order, with their arguments and distinct, non-empty ids.",
    streamed_arguments_are_the_calls: "Arguments that the observer hears of add up to those of the call with that id.",
    a_cut_call_is_left_out: "A call that the output limit cut off is not in the reply, which ends with `length`.",
    a_truncated_reply_is_an_error: "A body that ends early is `model.truncated_stream`, and is retryable.",
    errors_have_their_kind: "An error has the code of its kind, and is retryable if the kind is.",
    the_whole_request_is_sent: "The system prompt, the tools and each message reach the provider.",
    signatures_go_back needs signatures: "A signature is in the next request, also after the reply was stored.",
    foreign_data_is_withheld: "Another provider's opaque data is not sent.",
    a_retry_voids_earlier_deltas needs retries: "The observer is told of a retry, after which the deltas start again.",
    dropping_abandons_the_request: "Dropping the future ends the request.",
}

#[derive(Default)]
struct Heard {
    text: String,
    /// By the call's id.
    arguments: HashMap<String, String>,
    first_text: Cancellation,
}

impl ModelObserver for Heard {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        if kind == DeltaKind::Text {
            self.text.push_str(text);
            self.first_text.cancel(CancelReason::Requested);
        }
    }

    fn arguments(&mut self, call: &str, _: &str, text: &str) {
        self.arguments.entry(call.into()).or_default().push_str(text);
    }

    fn retry(&mut self, _: ModelRetry) {
        self.arguments.clear();
        self.text.clear();
    }
}

fn request() -> ModelRequest {
    let mut request = ModelRequest::new([Message::user("the first question")]);
    let path = json!({"type": "object", "properties": {"path": {"type": "string"}}});
    request.system = "the system prompt".into();
    request.tools = [ToolDefinition::new("read", "the description of a tool", path)].into();
    request
}

/// The request that follows `reply`, with a result for each of its calls.
fn after(reply: AssistantMessage) -> ModelRequest {
    let (mut request, parts) = (request(), reply.parts.clone());
    request.messages.push(reply);
    parts.calls().for_each(|call| request.messages.push(ToolResult::new(call, ToolStatus::Ok, "the result")));
    request
}

async fn ask(subject: &dyn Subject, scene: Scene) -> Result<AssistantMessage> {
    subject.stage(vec![scene]).await?.generate(request(), &mut ()).await
}

/// Asks a model that stalls, and drops the future once text has been heard.
async fn ask_until_text(model: &dyn Model) -> Checked<String> {
    let mut heard = Heard::default();
    let first_text = heard.first_text.clone();
    tokio::select! {
        biased;
        _ = first_text.cancelled() => {}
        ended = model.generate(request(), &mut heard) => return Err(Failure::new(format!("a stalled reply ended: {ended:?}"))),
    }
    Ok(heard.text)
}

async fn deltas_add_up_to_the_text(subject: &dyn Subject) -> Checked {
    let (pieces, mut heard) = (vec!["Two ", " lines:\n", "\"café\" ", "🙂"], Heard::default());
    let reply = subject.stage(vec![Scene::Text(pieces.clone())]).await?.generate(request(), &mut heard).await?;
    ensure_eq!(reply.parts.text(), pieces.concat(), "the reply's text");
    ensure_eq!(heard.text, pieces.concat(), "the deltas' text");
    ensure_eq!(reply.finish, Finish::Stop, "the finish");
    Ok(())
}

async fn text_is_given_as_it_arrives(subject: &dyn Subject) -> Checked {
    let model = subject.stage(vec![Scene::Stall("So far")]).await?;
    ensure_eq!(ask_until_text(&*model).await?, "So far", "the text heard");
    Ok(())
}

async fn usage_is_normalised(subject: &dyn Subject) -> Checked {
    let mut usage = Usage::new(1000, 70);
    usage.cache_read = 600;
    usage.reasoning = if subject.counts_reasoning() { 30 } else { 0 };
    ensure_eq!(ask(subject, Scene::Usage(usage)).await?.usage, Some(usage), "the usage");
    Ok(())
}

async fn unreported_usage_is_none(subject: &dyn Subject) -> Checked {
    let reply = ask(subject, Scene::Text(vec!["Hello"])).await?;
    ensure_eq!((reply.usage, reply.cost_usd), (None, None), "the usage and the cost");
    Ok(())
}

async fn calls_are_whole_with_distinct_ids(subject: &dyn Subject) -> Checked {
    let arguments = vec![json!({"path": "a.txt"}), json!({}), json!({"path": "a.txt"})];
    let reply = ask(subject, Scene::Calls(arguments.clone())).await?;
    ensure_eq!(
        reply.parts.calls().map(|call| (*call.arguments).clone()).collect::<Vec<_>>(),
        arguments,
        "the arguments"
    );
    ensure!(reply.parts.calls().all(|call| &*call.name == "read"), "a call has another name than `read`");
    let ids: HashSet<_> = reply.parts.calls().map(|call| call.id.as_str()).filter(|id| !id.is_empty()).collect();
    ensure_eq!(ids.len(), arguments.len(), "the number of distinct ids");
    ensure_eq!(reply.finish, Finish::ToolCalls, "the finish");
    Ok(())
}

async fn streamed_arguments_are_the_calls(subject: &dyn Subject) -> Checked {
    let model = subject.stage(vec![Scene::Calls(vec![json!({"path": "a.txt"}), json!({"path": "b.txt"})])]).await?;
    let mut heard = Heard::default();
    let reply = model.generate(request(), &mut heard).await?;
    for (id, text) in heard.arguments {
        let call = reply.parts.calls().find(|call| call.id.as_str() == id);
        let streamed = serde_json::from_str::<Value>(&text).ok();
        ensure!(call.is_some(), "arguments came under the id {id:?}, which no call has");
        ensure_eq!(streamed.as_ref(), call.map(|call| &*call.arguments), "the arguments that were streamed");
    }
    Ok(())
}

async fn a_cut_call_is_left_out(subject: &dyn Subject) -> Checked {
    for so_far in ["", r#"{"path":"a.t"#] {
        let reply = ask(subject, Scene::CutCall(so_far)).await?;
        ensure_eq!(reply.parts.calls().next(), None, "the call that was cut after {so_far:?}");
        ensure_eq!(reply.finish, Finish::Length, "the finish");
    }
    Ok(())
}

async fn fails_as(subject: &dyn Subject, scene: Scene, kind: ModelErrorKind) -> Checked {
    let seen = ask(subject, scene).await.map_err(|error| (error.code().to_owned(), error.is_retryable()));
    ensure_eq!(seen, Err((kind.code().to_owned(), kind.error("").is_retryable())), "the outcome");
    Ok(())
}

async fn a_truncated_reply_is_an_error(subject: &dyn Subject) -> Checked {
    fails_as(subject, Scene::Truncated("So far"), ModelErrorKind::TruncatedStream).await
}

async fn errors_have_their_kind(subject: &dyn Subject) -> Checked {
    use ModelErrorKind::{Auth, ContextOverflow, InvalidRequest, Overloaded, Quota, RateLimited, Server};
    for kind in [RateLimited, Overloaded, Server, ContextOverflow, Quota, Auth, InvalidRequest] {
        fails_as(subject, Scene::Fail(kind), kind).await?;
    }
    Ok(())
}

async fn the_whole_request_is_sent(subject: &dyn Subject) -> Checked {
    let call = ToolCall::new("call_1", "read", json!({"path": "the argument"}));
    let request = after(AssistantMessage::new("other:model", [Part::text("the remark"), Part::ToolCall(call)]));
    subject.stage(vec![Scene::Text(vec!["Hello"])]).await?.generate(request, &mut ()).await?;
    let sent = subject.last_request();
    for text in
        ["the system prompt", "the description", "the first question", "the remark", "the argument", "the result"]
    {
        ensure!(sent.contains(text), "{text} is not in the request: {sent}");
    }
    Ok(())
}

async fn signatures_go_back(subject: &dyn Subject) -> Checked {
    const SIGNATURE: &str = "c2lnbmVkIGJ5IHRoZSBraXQ=";
    let model = subject.stage(vec![Scene::Signed(SIGNATURE), Scene::Text(vec!["Hello"])]).await?;
    let stored = serde_json::to_string(&model.generate(request(), &mut ()).await?)?;
    model.generate(after(serde_json::from_str(&stored)?), &mut ()).await?;
    ensure!(subject.last_request().contains(SIGNATURE), "the signature is not in {}", subject.last_request());
    Ok(())
}

async fn foreign_data_is_withheld(subject: &dyn Subject) -> Checked {
    let foreign = Opaque::new("someone-else", json!({"signature": "FOREIGN", "id": "FOREIGN"}));
    let (mut thought, mut call) = (Text::new("a thought"), ToolCall::new("call_1", "read", json!({})));
    (thought.opaque, call.opaque) = (Some(foreign.clone()), Some(foreign.clone()));
    let reply =
        AssistantMessage::new("other:model", [Part::Reasoning(thought), Part::Opaque(foreign), Part::ToolCall(call)]);
    subject.stage(vec![Scene::Text(vec!["Hello"])]).await?.generate(after(reply), &mut ()).await?;
    ensure!(!subject.last_request().contains("FOREIGN"), "the data is in {}", subject.last_request());
    Ok(())
}

async fn a_retry_voids_earlier_deltas(subject: &dyn Subject) -> Checked {
    let (model, mut heard) =
        (subject.stage(vec![Scene::Truncated("Void"), Scene::Text(vec!["Kept"])]).await?, Heard::default());
    ensure_eq!(model.generate(request(), &mut heard).await?.parts.text(), "Kept", "the reply's text");
    ensure_eq!(heard.text, "Kept", "the text since the last retry");
    Ok(())
}

async fn dropping_abandons_the_request(subject: &dyn Subject) -> Checked {
    let model = subject.stage(vec![Scene::Stall("So far")]).await?;
    ask_until_text(&*model).await?;
    subject.abandoned().await;
    Ok(())
}

//! The model kit catches each of these flaws, which are laid over a sound adapter.

use std::{sync::Arc, time::Duration};

use keelwork_conformance::models::model::{Scene, Subject, kit};
use keelwork_core::message::{AssistantMessage, Finish, Message, Part, ToolCall};
use keelwork_core::model::{DeltaKind, Model, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{Result, async_trait};
use keelwork_models::Protocol;
use serde_json::json;

use super::stage::Stage;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    TrimsDeltas,
    HoldsTextBack,
    CountsCacheApart,
    InventsUsage,
    ReusesIds,
    StreamsUnderOtherIds,
    KeepsCutCalls,
    AcceptsTruncation,
    BlamesTheServer,
    ForgetsTheSystemPrompt,
    DropsSignatures,
    LeaksForeignData,
    RetriesSilently,
    NeverHangsUp,
}

struct Flawed<T>(Flaw, T);

#[async_trait]
impl Subject for Flawed<Stage> {
    async fn stage(&self, scenes: Vec<Scene>) -> Result<Arc<dyn Model>> {
        Ok(Arc::new(Flawed(self.0, self.1.stage(scenes).await?)))
    }

    fn last_request(&self) -> String {
        self.1.last_request()
    }

    async fn abandoned(&self) {
        self.1.abandoned().await;
    }
}

impl ModelObserver for Flawed<&mut (dyn ModelObserver + '_)> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        if self.0 != Flaw::HoldsTextBack {
            self.1.delta(kind, if self.0 == Flaw::TrimsDeltas { text.trim() } else { text });
        }
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        self.1.arguments(if self.0 == Flaw::StreamsUnderOtherIds { "0" } else { call }, tool, text);
    }

    fn retry(&mut self, retry: ModelRetry) {
        if self.0 != Flaw::RetriesSilently {
            self.1.retry(retry);
        }
    }
}

#[async_trait]
impl Model for Flawed<Arc<dyn Model>> {
    async fn generate(&self, mut request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        match self.0 {
            Flaw::ForgetsTheSystemPrompt => request.system = "".into(),
            Flaw::LeaksForeignData => {
                let all: Vec<_> = request.messages.iter().map(Message::parts).cloned().collect();
                request.messages.push(Message::user(json!(all).to_string()));
            }
            Flaw::NeverHangsUp => {
                let (sender, mut heard) = tokio::sync::mpsc::unbounded_channel();
                let (model, request) = (self.1.clone(), request.clone());
                let task = tokio::spawn(async move { model.generate(request, &mut Relay(sender)).await });
                while let Some(text) = heard.recv().await {
                    observer.delta(DeltaKind::Text, &text);
                }
                return task.await.unwrap();
            }
            _ => {}
        }
        let mut reply = match self.1.generate(request, &mut Flawed(self.0, &mut *observer)).await {
            Err(_) if self.0 == Flaw::AcceptsTruncation => AssistantMessage::new("lab:test", "So far"),
            Err(_) if self.0 == Flaw::BlamesTheServer => return Err(ModelErrorKind::Server.error("Oops")),
            other => other?,
        };
        let calls = || reply.parts.calls().cloned();
        match self.0 {
            Flaw::HoldsTextBack => observer.delta(DeltaKind::Text, &reply.parts.text()),
            Flaw::CountsCacheApart => reply.usage.iter_mut().for_each(|usage| usage.input -= usage.cache_read),
            Flaw::InventsUsage => reply.usage = Some(reply.usage.unwrap_or_default()),
            Flaw::ReusesIds => {
                reply.parts =
                    calls().map(|call| Part::ToolCall(ToolCall::new("0", "read", (*call.arguments).clone()))).collect()
            }
            Flaw::DropsSignatures => reply.parts = calls().map(Part::ToolCall).collect(),
            Flaw::KeepsCutCalls if reply.finish == Finish::Length => {
                reply.parts = Part::ToolCall(ToolCall::new("0", "read", json!({}))).into()
            }
            _ => {}
        }
        Ok(reply)
    }
}

struct Relay(tokio::sync::mpsc::UnboundedSender<String>);

impl ModelObserver for Relay {
    fn delta(&mut self, _: DeltaKind, text: &str) {
        let _ = self.0.send(text.into());
    }
}

#[tokio::test]
async fn each_check_catches_its_flaw() {
    let caught_by = [
        (Flaw::TrimsDeltas, "deltas_add_up_to_the_text", "the deltas' text"),
        (Flaw::HoldsTextBack, "text_is_given_as_it_arrives", "no answer within"),
        (Flaw::CountsCacheApart, "usage_is_normalised", "the usage is"),
        (Flaw::InventsUsage, "unreported_usage_is_none", "the usage and the cost"),
        (Flaw::ReusesIds, "calls_are_whole_with_distinct_ids", "distinct ids is 1"),
        (Flaw::StreamsUnderOtherIds, "streamed_arguments_are_the_calls", "which no call has"),
        (Flaw::KeepsCutCalls, "a_cut_call_is_left_out", "the call that was cut"),
        (Flaw::AcceptsTruncation, "a_truncated_reply_is_an_error", "the outcome is Ok"),
        (Flaw::BlamesTheServer, "errors_have_their_kind", "model.rate_limited"),
        (Flaw::ForgetsTheSystemPrompt, "the_whole_request_is_sent", "the system prompt is not in"),
        (Flaw::DropsSignatures, "signatures_go_back", "the signature is not in"),
        (Flaw::LeaksForeignData, "foreign_data_is_withheld", "the data is in"),
        (Flaw::RetriesSilently, "a_retry_voids_earlier_deltas", "VoidKept"),
        (Flaw::NeverHangsUp, "dropping_abandons_the_request", "no answer within"),
    ];
    kit().assert_covered_by(&caught_by);
    let (hangs, others): (Vec<_>, Vec<_>) = caught_by.into_iter().partition(|(.., seen)| *seen == "no answer within");
    let broken = |flaw| Arc::new(Flawed(flaw, Stage::new(Protocol::OpenAiChat))) as _;
    kit().assert_catches(broken, &others).await;
    kit().timeout(Duration::from_millis(300)).assert_catches(broken, &hangs).await;
}

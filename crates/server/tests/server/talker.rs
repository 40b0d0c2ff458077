//! An agent for the tests of the chat protocols, whose model does what the last message names.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{AssistantMessage, MessageBody, Part, Text};
use keelwork_core::model::{DeltaKind, Model, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::tool::{Flow, Tool, ToolContext};
use keelwork_core::{Cancellation, Error, Key, Result, async_trait};
use keelwork_render::{Publish, RenderPlugin, Surfaces};
use keelwork_sdk::{AgentBuilder, NamedAgent};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::site::{Site, agent, fire};

#[derive(Clone, Default)]
pub(crate) struct Talker {
    gate: Arc<Mutex<Cancellation>>,
    replies: Arc<AtomicU32>,
    fails_next: Arc<AtomicBool>,
}

impl Talker {
    /// Lets the slow replies that have begun go on.
    pub(crate) fn go_on(&self) {
        fire(&std::mem::take(&mut *self.gate.lock()));
    }

    pub(crate) async fn serve(&self, adjust: impl FnOnce(AgentBuilder) -> AgentBuilder) -> Site {
        let surfaces = Arc::new(OnceLock::new());
        let builder = agent(&ScriptedModel::new([]))
            .without("scripted-model")
            .provide::<dyn Model>("model", Arc::new(self.clone()))
            .plugin(RenderPlugin::new())
            .agent(NamedAgent::new("clerk", "Pays").tools(["pay"]))
            .tool(Tool::ask_user())
            .tool(cart(surfaces.clone()))
            .tool(transfer());
        let site = Site::start(adjust(builder), |server| server).await;
        surfaces.get_or_init(|| site.agent.port().unwrap());
        site
    }

    fn step(&self, request: &ModelRequest) -> Step {
        let last = request.messages.last().unwrap();
        let text = last.parts().without_notes().text().into_owned();
        if self.fails_next.swap(text == "Fail", SeqCst) {
            return Step::fail(away());
        }
        if let MessageBody::Tool(_) = last.body() {
            let unfenced: String = text.lines().filter(|line| !line.starts_with('[')).collect();
            return Step::text(format!("Done: {unfenced}"));
        }
        let pay = Step::text("Paying").and_call("pay", json!({ "usd": 5 })).streaming_arguments();
        match &*text {
            "Slow" => Step::text("Once upon a time.").pause_after(2, self.gate.lock().clone()),
            "Think" => Step::parts([Part::Reasoning(Text::new("Hm")), Part::text("Thought")]),
            "Stutter" => Step::text("Hello"),
            "Pay" => pay,
            "Batch" => pay.and_call("set_theme", json!({ "theme": "dark" })),
            "Theme" => Step::call("set_theme", json!({ "theme": "dark" })),
            "Ask" => Step::call("ask_user", json!({ "question": "Which?" })),
            "Delegate" => Step::call("clerk", json!({ "task": "Pay" })),
            "Transfer" => Step::call("transfer", json!({})),
            "Cart" | "Fail" => Step::call("cart", json!({})),
            _ => Step::text(format!("Reply {} to {}", self.replies.fetch_add(1, SeqCst) + 1, heard(request))),
        }
    }
}

#[async_trait]
impl Model for Talker {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        if request.messages.last().unwrap().parts().text() == "Stutter" {
            observer.delta(DeltaKind::Text, "Broken");
            observer.retry(ModelRetry::new(1, away(), Duration::ZERO));
        }
        ScriptedModel::new([self.step(&request)]).generate(request, observer).await
    }
}

fn away() -> Error {
    Error::new("model.unavailable", "the provider is away").with_retryable(true)
}

/// All that the user has said, as the model sees it.
fn heard(request: &ModelRequest) -> String {
    let said = request.messages.iter().filter(|message| matches!(message.body(), MessageBody::User(_)));
    let said = said.map(|message| match (message.parts().without_notes().text(), message.parts().media().count()) {
        (text, 0) => text.into_owned(),
        (text, files) => format!("{text} with {files} file"),
    });
    said.collect::<Vec<_>>().join(", ")
}

fn cart(surfaces: Arc<OnceLock<Arc<dyn Surfaces>>>) -> Tool {
    let show = move |_: Value, call: ToolContext| {
        let surfaces = surfaces.get().unwrap().clone();
        async move {
            let cart = Publish::new("cart", Key::new(call.idempotency_key())?, json!({ "items": ["SECRET-TEA"] }));
            surfaces.publish_from(&call, cart).await?;
            Ok("1 item")
        }
    };
    Tool::new("cart", "Show the cart", show).read_only()
}

fn transfer() -> Tool {
    let wait_for_the_bank = |_: Value, mut flow: Flow| async move {
        flow.signal::<Value>("bank").await?;
        Ok("sent")
    };
    Tool::durable("transfer", "Transfer", wait_for_the_bank).needs_approval()
}

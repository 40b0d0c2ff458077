//! The console in Chromium. The steps and what they must show are in `tests/node/browser.js`.

use std::sync::{Arc, OnceLock};

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::message::{AssistantMessage, MessageBody, Part};
use keelwork_core::model::{DeltaKind, Model, ModelObserver, ModelRequest};
use keelwork_core::tool::{Tool, ToolContext, ToolError};
use keelwork_core::{Key, Result, Usage, Usd, async_trait};
use keelwork_render::{Publish, RenderPlugin, Surfaces};
use keelwork_sqlite::Sqlite;
use keelwork_workspace::Workspace;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::node;
use crate::site::{Site, agent};

const CHECKOUT: &str = "def pay(order, gateway):
    for attempt in range(3):
        key = uuid4()
        if gateway.charge(order.total, key=key):
            return
";

/// What the model says to the last user message, when it has replied to it `replies` times.
fn line(asked: &str, replies: usize) -> Step {
    let saying = |text: &str| Step::parts([Part::text(text)]);
    let edit = json!({ "path": "checkout.py", "edits": [{ "old": "uuid4()", "new": "f\"order-{order.id}\"" }] });
    let step = match (asked.split(' ').next(), replies) {
        (Some("Echo"), 0) => Step::call("pay", json!({ asked: format!("{asked}\u{202e}") })),
        (Some("Echo"), _) => Step::text(asked),
        (Some("Order"), 0) => {
            Step::call("charges", json!({ "order": 1042 })).and_call("read", json!({ "path": "checkout.py" }))
        }
        (Some("Order"), 1) => {
            saying("Each retry in `pay` makes a **new** idempotency key, so a timeout charges again.")
                .and_call("edit", edit)
        }
        (Some("Order"), _) => Step::text("Fixed: retries of one order now share a key."),
        (Some("Good."), 0) => Step::call("refund", json!({ "charge": "ch_82", "amount": "$49.00" })),
        (Some("Good."), _) => {
            Step::text("The gateway did not answer, so I cannot tell whether the refund went through.")
        }
        _ => Step::text("Noted."),
    };
    step.usage(Usage::new(2140, 100)).cost(Usd::from_nanos(7_920_000))
}

/// A scripted model that tells its story only as fast as the browser lets it.
struct Narrator(ScriptedModel, Arc<Notify>);

#[async_trait]
impl Model for Narrator {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        if request.messages.last().is_none_or(|last| last.parts().text() != "Tell me a story") {
            return self.0.generate(request, observer).await;
        }
        for words in ["Once upon ", "a time."] {
            observer.delta(DeltaKind::Text, words);
            self.1.notified().await;
        }
        Ok(AssistantMessage::new("scripted:model", "Once upon a time."))
    }
}

fn charges(surfaces: Arc<OnceLock<Arc<dyn Surfaces>>>) -> Tool {
    let look_up = move |_: Value, call: ToolContext| {
        let surfaces = surfaces.get().unwrap().clone();
        async move {
            let found = json!({ "ch_81": "$49.00 at 09:14:02", "ch_82": "$49.00 at 09:14:32" });
            surfaces
                .publish_from(&call, Publish::new("charges", Key::new(call.idempotency_key())?, found.clone()))
                .await?;
            Ok(found.to_string())
        }
    };
    Tool::new("charges", "List an order's charges", look_up).read_only()
}

#[tokio::test]
async fn console_is_driven_by_keyboard_through_a_reload_and_hostile_text() {
    let (folder, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("checkout.py"), CHECKOUT).unwrap();
    let script = ScriptedModel::from_fn(|request| {
        let asked = request.messages.iter().rposition(|one| matches!(one.body(), MessageBody::User(_))).unwrap();
        let replies = request.messages[asked..].iter().filter(|one| matches!(one.body(), MessageBody::Assistant(_)));
        line(&request.messages[asked].parts().text(), replies.count())
    });
    let (go_on, surfaces) = (Arc::new(Notify::new()), Arc::new(OnceLock::new()));
    let refund = |_: Value, _| async { Err::<String, _>(ToolError::unknown("the gateway timed out")) };
    let builder = agent(&script)
        .without("scripted-model")
        .provide::<dyn Model>("model", Arc::new(Narrator(script.clone(), go_on.clone())))
        .plugin(RenderPlugin::new())
        .plugin(Workspace::at(folder.path()))
        .plugin(Sqlite::at(home.path().join("sessions.db")))
        .grant("fs.write")
        .tool(charges(surfaces.clone()))
        .tool(Tool::new("refund", "Refund a charge", refund).needs_approval());
    let site = Site::start(builder, |server| server).await;
    surfaces.get_or_init(|| site.agent.port().unwrap());

    node::run("browser.js", &site, || go_on.notify_one()).await;
    assert!(std::fs::read_to_string(folder.path().join("checkout.py")).unwrap().contains("order-{order.id}"));
}

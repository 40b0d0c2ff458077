//! The plugin in an agent.

use std::sync::Arc;

use keelwork_core::{Key, tool::Tool, tool::ToolContext};
use keelwork_render::{Publish, RenderPlugin, Surface, Surfaces};
use keelwork_sessions::{MemoryLog, SessionsPlugin};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

#[tokio::test]
async fn tool_publishes_through_the_plugins_port() {
    let port = Arc::new(OnceCell::<Arc<dyn Surfaces>>::new());
    let later = port.clone();
    let show = Tool::new("show", "Show a cart", move |cart: Value, call: ToolContext| {
        let surfaces = later.get().unwrap().clone();
        async move {
            let publish = Publish::new("cart", Key::new(call.idempotency_key())?, cart);
            Ok(surfaces.publish_from(&call, publish).await?.to_string())
        }
    });
    let builder = keelwork_sdk::Agent::builder().plugin(MemoryLog::new()).plugin(SessionsPlugin::new());
    let agent = builder
        .plugin(keelwork_tools::ToolsPlugin::new())
        .plugin(RenderPlugin::new())
        .tool(show)
        .build()
        .await
        .unwrap();
    let surfaces = port.get_or_init(async || agent.port::<dyn Surfaces>().unwrap()).await;

    let session = agent.session("ada", "s").await.unwrap();
    assert_eq!(session.call("show", json!({ "tea": 2 })).await.unwrap().reply, "1");
    assert_eq!(surfaces.list(session.key()).await.unwrap(), [Surface::new("cart", 1, json!({ "tea": 2 }))]);
}

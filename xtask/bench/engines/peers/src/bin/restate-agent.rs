//! Restate: a turn is a workflow, and each model request and tool call is a `ctx.run`.
//!
//! `--server` and `--admin` are the URLs of the server's ingress and admin API. The server calls back on `--port`.

use std::net::Ipv4Addr;

use peers::args::{ARGS, Setting, Task, flag};
use peers::chat::{self, Call, Message};
use peers::client::{self, Engine};
use peers::{HTTP, tools};
use restate_sdk::prelude::*;
use serde_json::json;

struct Turn;

#[restate_sdk::workflow]
impl Turn {
    #[handler]
    async fn run(&self, mut ctx: WorkflowContext<'_>, prompt: String) -> HandlerResult<String> {
        let mut history = vec![Message::User { content: prompt }];
        loop {
            let Json(reply) = ctx.run(|| async { Ok(Json(chat::complete(&history).await?)) }).name("model").await?;
            if reply.tool_calls.is_empty() {
                return Ok(reply.content);
            }
            history.push(Message::Assistant(reply.clone()));
            for call in reply.tool_calls {
                let content = if ARGS.setting == Setting::Safest {
                    let result = ctx.service_client::<OnceClient>().attempt(Json(call.clone())).call().await;
                    result.unwrap_or_else(|_| tools::UNKNOWN.into())
                } else {
                    let key = ctx.rand_uuid().to_string();
                    ctx.run(|| tool(&call, key)).name("tool").await?
                };
                history.push(Message::Tool { tool_call_id: call.id, content });
            }
        }
    }
}

/// A `ctx.run`'s own retry policy counts only the errors that its closure returns, and so does not see a crash. An
/// invocation's policy does, and a handler of its own keeps that policy from ending the whole turn.
struct Once;

#[restate_sdk::service]
impl Once {
    #[handler(invocation_retry_policy(max_attempts = 1, on_max_attempts = "kill"))]
    async fn attempt(&self, mut ctx: Context<'_>, call: Json<Call>) -> HandlerResult<String> {
        let key = ctx.rand_uuid().to_string();
        Ok(ctx.run(|| tool(&call.0, key)).name("tool").await?)
    }
}

async fn tool(call: &Call, idempotency_key: String) -> HandlerResult<String> {
    Ok(tools::run(serde_json::from_str(&call.function.arguments)?, idempotency_key).await?)
}

struct Ingress(String);

impl Engine for Ingress {
    async fn run(&self, id: &str, prompt: String) -> peers::Result<String> {
        let request = HTTP.post(format!("{}/Turn/{id}/run", self.0)).json(&prompt);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    async fn submit(&self, id: &str, prompt: String) -> peers::Result<()> {
        HTTP.post(format!("{}/Turn/{id}/run/send", self.0)).json(&prompt).send().await?.error_for_status()?;
        Ok(())
    }

    async fn answer(&self, id: &str) -> peers::Result<String> {
        let request = HTTP.get(format!("{}/restate/workflow/Turn/{id}/attach", self.0));
        Ok(request.send().await?.error_for_status()?.json().await?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> peers::Result<()> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this. The SDK does not set it, and without it a small write can wait for 40 ms.
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, flag("--port")).into())?;
    let deployment = json!({ "uri": format!("http://{}", socket.local_addr()?) });
    tokio::spawn(HttpServer::new(Endpoint::builder().bind(Turn).bind(Once).build()).serve(socket.listen(1024)?));
    // The server remembers a deployment, so a restarted service only has to listen again.
    if ARGS.task != Task::Resume {
        let url = format!("{}/deployments", flag::<String>("--admin"));
        HTTP.post(url).json(&deployment).send().await?.error_for_status()?;
    }
    client::drive(&Ingress(flag("--server"))).await
}

//! DBOS: a turn is a workflow, and each model request and tool call is a step. `--server` is PostgreSQL's URL.

use std::fmt;

use dbos::{Config, DBOS, RunOptions, StartOptions, WorkflowRef};
use peers::args::flag;
use peers::chat::{self, Call, Message};
use peers::client::{self, Engine};
use peers::{Result, tools};

/// DBOS stores a step's error.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Failure(String);

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

fn failure(error: impl ToString) -> dbos::Error<Failure> {
    Failure(error.to_string()).into()
}

async fn turn(prompt: String) -> dbos::Result<String, Failure> {
    let mut history = vec![Message::User { content: prompt }];
    loop {
        let reply = dbos::step("model", || async { chat::complete(&history).await.map_err(failure) }).await?;
        if reply.tool_calls.is_empty() {
            return Ok(reply.content);
        }
        history.push(Message::Assistant(reply.clone()));
        for call in reply.tool_calls {
            let content = dbos::step("tool", || tool(&call)).await?;
            history.push(Message::Tool { tool_call_id: call.id, content });
        }
    }
}

async fn tool(call: &Call) -> dbos::Result<String, Failure> {
    let (workflow, step) = dbos::workflow_id().zip(dbos::step_id()).ok_or_else(|| failure("not in a step"))?;
    let arguments = serde_json::from_str(&call.function.arguments).map_err(failure)?;
    tools::run(arguments, format!("{workflow}-{step}")).await.map_err(failure)
}

struct Dbos {
    instance: DBOS,
    turn: WorkflowRef<String, String, Failure>,
}

impl Engine for Dbos {
    async fn run(&self, id: &str, prompt: String) -> Result<String> {
        Ok(self.turn.run_with(prompt, RunOptions { workflow_id: Some(id), ..Default::default() }).await?)
    }

    async fn submit(&self, id: &str, prompt: String) -> Result<()> {
        self.turn.start_with(prompt, StartOptions { workflow_id: Some(id), ..Default::default() }).await?;
        Ok(())
    }

    async fn answer(&self, id: &str) -> Result<String> {
        Ok(self.instance.retrieve_workflow::<String, Failure>(id)?.result().await?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let instance =
        DBOS::new(Config { app_version: Some("1".into()), ..Config::new("bench", flag::<String>("--server")) });
    let turn = instance.register_workflow("turn", turn)?;
    // This also recovers the workflows that an earlier process left.
    instance.launch().await?;
    let engine = Dbos { instance, turn };
    client::drive(&engine).await?;
    engine.instance.shutdown().await;
    Ok(())
}

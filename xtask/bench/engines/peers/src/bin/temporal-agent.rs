//! Temporal: a turn is a workflow, and each model request and tool call is an activity.
//!
//! `--server` is the URL of the server's front end. The worker and the client share this process.

use std::time::Duration;

use peers::args::{ARGS, Setting, flag};
use peers::chat::{self, Call, Message, Reply};
use peers::client::{self, Engine};
use peers::tools;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, RetryPolicy, Url, WorkflowGetResultOptions,
    WorkflowStartOptions,
};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{
    ActivityOptions, LocalActivityOptions, Runtime, Worker, WorkerOptions, WorkflowContext, WorkflowResult,
};

/// An activity must have a timeout, and there is no default. This is the one in the SDK's quick start.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Steps;

#[activities]
impl Steps {
    #[activity]
    pub async fn model(_: ActivityContext, history: Vec<Message>) -> Result<Reply, ActivityError> {
        Ok(chat::complete(&history).await.map_err(std::io::Error::other)?)
    }

    #[activity]
    pub async fn tool(ctx: ActivityContext, call: Call) -> Result<String, ActivityError> {
        let key = format!("{}-{}", ctx.info().workflow_run_id.as_deref().unwrap_or_default(), ctx.info().activity_id);
        let arguments = serde_json::from_str(&call.function.arguments)?;
        Ok(tools::run(arguments, key).await.map_err(std::io::Error::other)?)
    }
}

#[workflow]
#[derive(Default)]
pub struct Turn;

#[workflow_methods]
impl Turn {
    #[run]
    pub async fn run(ctx: &mut WorkflowContext<Self>, prompt: String) -> WorkflowResult<String> {
        let mut history = vec![Message::User { content: prompt }];
        loop {
            let reply = match ARGS.setting {
                Setting::Default | Setting::Safest => {
                    ctx.execute_activity(Steps::model, history.clone(), retried()).await?
                }
                Setting::Cheapest => ctx.execute_local_activity(Steps::model, history.clone(), local()).await?,
            };
            if reply.tool_calls.is_empty() {
                return Ok(reply.content);
            }
            history.push(Message::Assistant(reply.clone()));
            for call in reply.tool_calls {
                let tool_call_id = call.id.clone();
                let content = match ARGS.setting {
                    Setting::Default => ctx.execute_activity(Steps::tool, call, retried()).await?,
                    Setting::Cheapest => ctx.execute_local_activity(Steps::tool, call, local()).await?,
                    Setting::Safest => {
                        ctx.execute_activity(Steps::tool, call, once()).await.unwrap_or_else(|_| tools::UNKNOWN.into())
                    }
                };
                history.push(Message::Tool { tool_call_id, content });
            }
        }
    }
}

fn retried() -> ActivityOptions {
    ActivityOptions::start_to_close_timeout(TIMEOUT)
}

fn once() -> ActivityOptions {
    let policy = RetryPolicy::builder().maximum_attempts(1).build();
    ActivityOptions::with_start_to_close_timeout(TIMEOUT).retry_policy(policy).build()
}

fn local() -> LocalActivityOptions {
    LocalActivityOptions::builder().start_to_close_timeout(TIMEOUT).build()
}

struct Temporal(Client);

impl Engine for Temporal {
    async fn run(&self, id: &str, prompt: String) -> peers::Result<String> {
        self.submit(id, prompt).await?;
        self.answer(id).await
    }

    async fn submit(&self, id: &str, prompt: String) -> peers::Result<()> {
        self.0.start_workflow(Turn::run, prompt, WorkflowStartOptions::new(ARGS.id.as_str(), id).build()).await?;
        Ok(())
    }

    async fn answer(&self, id: &str) -> peers::Result<String> {
        Ok(self.0.get_workflow_handle::<Turn>(id).get_result(WorkflowGetResultOptions::default()).await?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> peers::Result<()> {
    let runtime = Runtime::from_current_tokio(Default::default())?;
    let connection = Connection::connect(ConnectionOptions::new(flag::<Url>("--server")).build()).await?;
    let client = Client::new(connection, ClientOptions::new("default").build())?;
    let options = WorkerOptions::new(ARGS.id.as_str()).register_workflow::<Turn>()?.register_activities(Steps).build();
    let mut worker = Worker::new(&runtime, client.clone(), options)?;
    let engine = Temporal(client);
    tokio::select! {
        ended = worker.run() => Err(format!("the worker ended: {ended:?}").into()),
        done = client::drive(&engine) => done,
    }
}

//! everruns: its own agent loop and Chat Completions driver, hosted on SQLite in the folder `--dir`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use everruns::drivers::openai::completions_provider;
use everruns::hosting::{AgentBuild, SqliteHosting};
use everruns::{Agent, CancellationToken, FunctionTool, MessageId, SentMessage, SessionId, ToolCallContext};
use peers::args::{ARGS, flag};
use peers::client::{self, Engine};
use peers::{Result, tools};

struct Everruns {
    engine: everruns::Engine,
    build: AgentBuild,
}

/// The ids of a request's session and message, which are the same in every process.
fn identities(id: &str) -> (SessionId, MessageId) {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    let seed = hasher.finish().into();
    (SessionId::from_seed(seed), MessageId::from_seed(seed))
}

fn response(turn: everruns::Turn) -> Result<String> {
    if turn.success { Ok(turn.response) } else { Err(format!("the turn failed: {turn:?}").into()) }
}

impl Everruns {
    async fn send(&self, id: &str, prompt: String) -> Result<SentMessage> {
        let (session, message) = identities(id);
        Ok(self.engine.create_registered(session, &self.build).await?.send_with_id(message, prompt).await?)
    }
}

impl Engine for Everruns {
    async fn run(&self, id: &str, prompt: String) -> Result<String> {
        response(self.send(id, prompt).await?.wait().await?)
    }

    async fn submit(&self, id: &str, prompt: String) -> Result<()> {
        self.send(id, prompt).await.map(drop)
    }

    async fn answer(&self, id: &str) -> Result<String> {
        let (session, message) = identities(id);
        let admission = self.engine.resume(session).await?.admission(message).await?;
        response(admission.ok_or("the message was not stored")?.wait().await?)
    }
}

fn agent() -> Result<Agent> {
    let tools::Declaration { name, description, schema } = tools::declaration();
    let tool = FunctionTool::with_context(name, description, schema, |call: ToolCallContext, arguments| {
        tools::run(arguments, call.idempotency_key().unwrap_or_default().to_owned())
    });
    let provider = completions_provider("bench", "unused").base_url(&ARGS.url);
    // An agent must have instructions.
    Ok(Agent::builder().instructions("Help.").provider(provider).model(ARGS.model.as_str()).tool(tool).build()?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let hosting = SqliteHosting::open(flag::<PathBuf>("--dir").join("sessions.db"))?;
    let build = AgentBuild::new("bench", "1");
    let engine = everruns::Engine::builder().hosting(hosting.clone()).register(build.clone(), agent()?).build();
    // The supervisor continues the turns that an earlier process left.
    let supervisor = hosting.supervise(engine.clone(), CancellationToken::new());
    let engine = Everruns { engine, build };
    tokio::select! {
        ended = supervisor => Err(format!("the supervisor ended: {ended:?}").into()),
        done = client::drive(&engine) => done,
    }
}

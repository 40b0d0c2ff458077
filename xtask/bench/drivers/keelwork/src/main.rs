//! Keelwork as any user gets it: the standard preset, public API only, the default `once` effect and full sync.

#[path = "../../common.rs"]
#[allow(dead_code, unreachable_pub, reason = "it also holds the store of the drivers whose framework has none")]
mod common;

use std::time::Duration;

use keelwork::serde_json::json;
use keelwork::{Agent, AgentBuilder, Sqlite, Tool, ToolContext, TurnStatus};

use common::{Args, DESCRIPTION, Result, lookup};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Arguments {
    key: String,
}

async fn worker(args: &Args, agent: Agent, owner: &str, sessions: Vec<usize>) -> Result<usize> {
    let mut text_bytes = 0;
    for id in sessions {
        let session = agent.session(owner, id.to_string()).await?;
        for turn in args.turns.clone() {
            let mut events = session.turn(format!("session {id} turn {turn}")).stream();
            while let Some(event) = events.next().await {
                text_bytes += event.text_delta().map_or(0, str::len);
            }
            let outcome = events.outcome().await?;
            if outcome.status != TurnStatus::Completed {
                return Err(format!("the turn did not complete: {outcome:?}").into());
            }
        }
    }
    Ok(text_bytes)
}

#[cfg(feature = "postgres")]
fn with_postgres(builder: AgentBuilder) -> Result<AgentBuilder> {
    Ok(builder.plugin(keelwork::Postgres::new()))
}

#[cfg(not(feature = "postgres"))]
fn with_postgres(_: AgentBuilder) -> Result<AgentBuilder> {
    Err("build the driver with its feature `postgres`".into())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse()?;
    let has = |word: &str| std::env::args().any(|arg| arg == word);
    let is_traced = has("syncs");
    let mut builder = keelwork::standard()
        .model(format!("bench:{}", args.model))
        .configure("models", json!({ "max_retries": 0, "endpoints": { "bench": { "url": args.url } } }))
        .configure("memory", json!({ "budget_tokens": 1_000_000_000 }))
        .tool(Tool::new("lookup", DESCRIPTION, move |args: Arguments, call: ToolContext| async move {
            if is_traced {
                let _ = std::fs::metadata(format!("keelwork-tool-runs-{}", call.idempotency_key()));
            }
            Ok(lookup(&args.key))
        }));
    // In `long-x10`, one request outgrows the usual cap on a whole turn's tokens.
    if args.turns.len() > 200 {
        builder = builder.configure("budget", json!({ "max_prompt_tokens": 1_000_000_000 }));
    }
    if let Some(path) = &args.database {
        builder = builder.plugin(Sqlite::at(path));
    }
    let mut owner = String::from("bench");
    if has("postgres") {
        // Workers share the database, and number their sessions alike.
        owner += &std::process::id().to_string();
        builder = with_postgres(builder)?;
    }
    let (agent, owner) = (builder.build().await?, &*owner.leak());
    args.run(|sessions| worker(args, agent.clone(), owner, sessions)).await?;
    Ok(agent.shutdown(Duration::ZERO).await?)
}

//! The agent as a program builds it, with the plugins that the command would add for the same options.

use std::{net::TcpListener, path::Path, time::Duration};

use keelwork::server::{Action, Caller, Token};
use keelwork::workspace::skills::{Folder, Skills};
use keelwork::{Agent, AgentBuilder, Flow, Mcp, Notes, Notifier, Server, Sqlite, Tool, ToolError, Workspace};
use serde_json::{Value, json};

use crate::Result;
use crate::home::{Home, OWNER};

/// Makes this program a server, for the features that `keelwork serve` cannot be configured with.
pub(crate) const SERVE_FLAG: &str = "--serve-with-code";
pub(crate) const WEBHOOK_SECRET: &str = "whsec_b25seSB0aGlzIGJlbmNobWFyayBzaWducyB3aXRoIGl0";
pub(crate) const MASK: &str = "[number]";
pub(crate) const TIMER: Duration = Duration::from_millis(1);
const TOKEN: &str = "a-token-that-only-this-benchmark-uses";

pub(crate) fn builder(home: &Home) -> Result<AgentBuilder> {
    let mut builder = keelwork::standard()
        .plugin(Sqlite::at(home.database()))
        .plugin(Workspace::at(home.workspace()).home(home.keelwork()))
        .plugin(Skills::new().home(Folder::home(home.keelwork())));
    for (id, options) in home.options()? {
        builder = match id.as_str() {
            "mcp" => builder.plugin(Mcp::new()),
            "notes" => builder.plugin(Notes::new()),
            "notify" => builder.plugin(Notifier::default().secret(WEBHOOK_SECRET)),
            _ => builder,
        };
        builder = builder.configure(id, options);
    }
    Ok(builder)
}

pub(crate) async fn stop(agent: &Agent) -> Result {
    Ok(agent.shutdown(Duration::from_secs(60)).await?)
}

/// Adds a guardrail, and three durable tools that each take `{count}` and give the sum of the numbers below it.
pub(crate) fn with_code(builder: AgentBuilder) -> Result<AgentBuilder> {
    Ok(builder
        .guardrail(keelwork::guardrail::mask(r"\b\d{3}-\d{2}-\d{4}\b", MASK)?)
        .tool(Tool::durable("steps", "Takes steps", take_steps))
        .tool(Tool::durable("signals", "Waits for signals", await_signals))
        .tool(Tool::durable("timers", "Sleeps", await_timers)))
}

pub(crate) fn signal_name(number: u64) -> String {
    format!("signal-{number}")
}

fn numbers(arguments: &Value) -> std::ops::Range<u64> {
    0..arguments["count"].as_u64().unwrap_or_default()
}

async fn take_steps(arguments: Value, mut flow: Flow) -> std::result::Result<String, ToolError> {
    let mut sum = 0;
    for number in numbers(&arguments) {
        sum += flow.once(format!("step-{number}"), |_| async move { Ok(number) }).await?;
    }
    Ok(sum.to_string())
}

async fn await_signals(arguments: Value, mut flow: Flow) -> std::result::Result<String, ToolError> {
    let mut sum = 0;
    for number in numbers(&arguments) {
        sum += flow.signal::<u64>(signal_name(number)).trusted().await?.unwrap_or_default();
    }
    Ok(sum.to_string())
}

async fn await_timers(arguments: Value, mut flow: Flow) -> std::result::Result<String, ToolError> {
    let mut sum = 0;
    for number in numbers(&arguments) {
        flow.sleep(format!("timer-{number}"), TIMER).await?;
        sum += number;
    }
    Ok(sum.to_string())
}

/// Serves the agent [`with_code`] as `keelwork serve --managed` would: it says where, and stops when its input ends.
pub(crate) async fn serve(root: &Path) -> Result {
    let agent = with_code(builder(&Home { root: root.to_owned() })?)?.build().await?;
    let server = Server::new(agent, Token::new(TOKEN, OWNER)?)?.authorize(|_: &Caller, _: &Action| true);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", json!({"type": "ready", "url": format!("http://{}", listener.local_addr()?), "token": TOKEN}));
    let input = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
    Ok(server.serve(listener, async { _ = input.await }).await?)
}

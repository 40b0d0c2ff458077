//! Named agents. The model in these tests does as its message says: see [`obey`].

mod building;
mod caps;
mod delegation;
mod explored;
mod handoff;
mod repeats;
mod waits;

use std::{sync::Arc, time::Duration};

use keelwork_conformance::rig::{Runs, code, results, session, standard, transcript};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{EventBody, TurnStatus};
use keelwork_core::message::{MessageBody, ToolStatus};
use keelwork_core::model::{ModelErrorKind, ModelRequest};
use keelwork_core::tool::{Flow, Tool, ToolError};
use keelwork_core::{Principal, Role, SessionId, Usage, Usd};
use keelwork_sdk::{Agent, AgentBuilder, NamedAgent, Session};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};

/// Takes the orders in the user's message, one for each reply, and then repeats what it last heard.
///
/// Orders are separated by ` then `. One is `say TEXT`, `hang`, `fail`, or calls that are joined by ` & `. A call is
/// `TOOL`, `TOOL NUMBER` or `AGENT: TASK`, and in a task ` next ` stands for ` then `.
fn obey(request: &ModelRequest) -> Step {
    let messages: Vec<_> = request.messages.iter().collect();
    let is_order = |body: &MessageBody| matches!(body, MessageBody::User(message) if !message.is_note());
    let start = messages.iter().rposition(|message| is_order(message.body())).unwrap();
    let done = messages[start..].iter().filter(|message| matches!(message.body(), MessageBody::Assistant(_))).count();
    let orders = messages[start].parts().text();
    let step = match orders.split(" then ").nth(done) {
        None => Step::text(messages.last().unwrap().parts().text()),
        Some("hang") => return Step::hang(),
        Some("fail") => return Step::fail(ModelErrorKind::Auth.error("the key is wrong")),
        Some(order) => match order.strip_prefix("say ") {
            Some(text) => Step::text(text),
            None => {
                let mut calls = order.split(" & ").map(parse_call);
                let (tool, arguments) = calls.next().unwrap();
                calls.fold(Step::call(tool, arguments), |step, (tool, arguments)| step.and_call(tool, arguments))
            }
        },
    };
    step.usage(Usage::new(100, 10)).cost(Usd::from_cents(1))
}

fn parse_call(call: &str) -> (&str, Value) {
    match (call.split_once(": "), call.split_once(' ')) {
        (Some((agent, task)), _) => (agent, json!({ "task": task.replace(" next ", " then ") })),
        (None, Some((tool, number))) => (tool, json!({ "n": number.parse::<u32>().unwrap() })),
        (None, None) => (call, json!({})),
    }
}

/// The standard plugins with a model that obeys, and that model.
fn obedient() -> (AgentBuilder, ScriptedModel) {
    let model = ScriptedModel::from_fn(obey);
    (standard().plugin(model.clone()).system("You are the root."), model)
}

/// The agent `clerk`, which has `tools`.
fn clerk(tools: impl IntoIterator<Item = Tool>) -> NamedAgent {
    tools.into_iter().fold(NamedAgent::new("clerk", "Does the work").system("You are the clerk."), NamedAgent::tool)
}

/// A tool whose outcome is never known.
fn lost_payment(runs: &Runs) -> Tool {
    runs.watch(Tool::new("pay", "Pays", |_: Value, _| async { Err::<(), _>(ToolError::unknown("no answer")) }))
}

fn tools_of(request: &ModelRequest) -> Vec<&str> {
    let mut names: Vec<_> = request.tools.iter().map(|tool| tool.name()).collect();
    names.sort_unstable();
    names
}

async fn children(session: &Session) -> Vec<SessionId> {
    session.state().await.unwrap().delegations().map(|delegation| delegation.started.child.clone()).collect()
}

/// The root session, and its agent.
async fn root(builder: AgentBuilder) -> (Agent, Session) {
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    (agent, session)
}

async fn last_child(agent: &Agent, session: &Session) -> Session {
    agent.existing_session("ada", children(session).await.last().unwrap()).await.unwrap()
}

async fn status(session: &Session) -> Option<TurnStatus> {
    session.state().await.unwrap().last_turn().unwrap().status()
}

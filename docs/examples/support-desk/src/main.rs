//! A support agent for many tenants, inside an axum application.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, request::Parts};
use axum::{Extension, Json, Router, middleware, routing::post};
use keelwork::{
    Agent, AgentBuilder, Outcome, Owner, Principal, Role, Server, Sqlite, Tool, ToolContext, TurnNumber, Usd,
};
use keelwork::{hook::Cap, server::Caller, server::HttpError, sessions::WorkerPlugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, JsonSchema)]
struct Refund {
    order: String,
    #[schemars(range(min = 1))]
    cents: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Resolution {
    summary: String,
    refunded_cents: u64,
}

/// Stands in for a bank: the tenant, order and cents of each payment.
type Bank = Mutex<Vec<(String, String, u64)>>;
/// The tenant and the person that each bearer token stands for.
type Accounts = HashMap<String, (Owner, Principal)>;
type Answer = Result<Json<Value>, HttpError>;

fn refund(bank: Arc<Bank>) -> Tool {
    let pay = move |refund: Refund, call: ToolContext| {
        bank.lock().unwrap().push((call.session().owner.to_string(), refund.order, refund.cents));
        async { Ok("Refunded") }
    };
    Tool::new("refund", "Refund an order", pay).needs_approval_by(Role::Admin)
}

/// Each tenant is an owner, so it has its own tickets and its own cap: $20 a month, or $30 on the larger plan.
fn support(refund: Tool) -> AgentBuilder {
    let agent = keelwork::standard().system("You resolve support tickets.").tool(refund);
    agent.configure("budget", json!({"owner_period": "month"})).owner_cap(|turn| async move {
        let is_large = turn.session.owner.as_str() == "zenith";
        Ok(Cap::AtMost(Usd::from_cents(if is_large { 3000 } else { 2000 })))
    })
}

/// The application's own routes, with Keelwork's (approvals, feeds and the rest) under `/agent`.
fn app(agent: Agent, accounts: Accounts) -> keelwork::Result<Router> {
    let server = Server::new(agent.clone(), |request: &Parts| request.extensions.get::<Caller>().cloned())?;
    let routes = Router::new().route("/tickets/{id}", post(open).get(look)).nest("/agent", server.router());
    Ok(routes.layer(middleware::map_request_with_state(Arc::new(accounts), sign_in)).with_state(agent))
}

/// The application's own sign-in, whose result Keelwork's routes read too.
async fn sign_in(State(accounts): State<Arc<Accounts>>, mut request: Request) -> Result<Request, StatusCode> {
    let token = request.headers().get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let (tenant, person) = token.and_then(|token| accounts.get(token)).ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(Caller::new(tenant.clone(), person.clone()));
    Ok(request)
}

/// Opens a ticket. The key makes a repeated request find the first one's turn, which a disconnect leaves running.
async fn open(agent: State<Agent>, caller: Extension<Caller>, Path(id): Path<String>, text: String) -> Answer {
    let ticket = agent.session(&caller.owner, id).await?.acting_as(caller.principal.clone());
    Ok(report(ticket.turn(text).key("opened").detached().output_as::<Resolution>().await?))
}

async fn look(agent: State<Agent>, caller: Extension<Caller>, Path(id): Path<String>) -> Answer {
    let ticket = agent.existing_session(&caller.owner, id).await?.acting_as(caller.principal.clone());
    Ok(report(ticket.follow(TurnNumber::FIRST).detached().await?))
}

fn report(turn: Outcome) -> Json<Value> {
    let resolution = turn.output::<Resolution>().ok();
    Json(json!({"status": turn.status, "limit": turn.limit, "approvals": turn.approvals, "resolution": resolution}))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let accounts = serde_json::from_str(&std::env::var("ACCOUNTS").map_err(|_| "set ACCOUNTS as the README shows")?)?;
    // A cap on money needs the model's prices, in dollars for a million tokens. Take them from the provider.
    let prices = json!({"prices": {"anthropic:claude-sonnet-5": {"input": 3, "output": 15}}});
    let agent = support(refund(Arc::default())).model("anthropic:claude-sonnet-5").configure("models", prices);
    let agent = agent.plugin(Sqlite::at("support.db")).plugin(WorkerPlugin::new()).build().await?;
    Ok(axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app(agent, accounts)?).await?)
}

#[cfg(test)]
mod tests;

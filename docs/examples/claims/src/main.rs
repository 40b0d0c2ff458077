//! A claims desk for two insurers. Each command is a process of its own, and any of them can be killed.

mod payout;
mod team;
#[cfg(test)]
mod tests;

use std::{env, error::Error, time::Duration};

use keelwork::sessions::WorkerPlugin;
use keelwork::{Postgres, Principal, Role, Sqlite};
use payout::{Bank, pay_claim};
use serde_json::json;
use team::Visit;

const USAGE: &str = "usage: [INSURER=acme|globex] claims say TEXT | approve APPROVAL | paid HOLD REFERENCE | work";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let builder = team::team(pay_claim(Bank("bank.txt".into())), team::register())?.owner_model(team::model_of);
    let builder = match env::var_os("DATABASE_URL") {
        Some(_) => builder.plugin(Postgres::new()),
        None => builder.plugin(Sqlite::at("claims.db")),
    };
    let arguments: Vec<String> = env::args().skip(1).collect();
    // Only a worker notices that a time has passed, or that another process has died.
    let builder = if arguments == ["work"] { builder.plugin(WorkerPlugin::new()) } else { builder };
    let agent = builder.build().await?;

    let insurer = env::var("INSURER").unwrap_or_else(|_| "acme".into());
    let host = agent.session(format!("{insurer}/customer-1"), "claims").await?.with_context(Visit { insurer })?;
    let customer = host.acting_as(Principal::new("customer-1", Role::User));
    let adjuster = host.acting_as(Principal::new("adjuster-1", Role::Admin));
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["say", text] => drop(customer.turn(text).await?),
        ["approve", approval] => drop(adjuster.approve(approval).await?),
        ["paid", hold, reference] => drop(host.signal(hold, json!({ "reference": reference })).await?),
        ["work"] => std::future::pending().await,
        _ => return Err(USAGE.into()),
    }
    agent.await_idle().await;

    if let Some(turn) = host.state().await?.last_turn().filter(|turn| !turn.reply.text().is_empty()) {
        println!("agent: {}", turn.reply.text());
    }
    for wait in host.waits().await? {
        println!("waiting for the {} {}", wait.kind.name(), wait.name.as_deref().unwrap_or(wait.wait.as_str()));
    }
    Ok(agent.shutdown(Duration::from_secs(10)).await?)
}

//! What an operator does with a store.

use std::time::Duration;

use futures_util::TryStreamExt;
use keelwork::sessions::{ExportStream, Prune, Search};
use keelwork::{Agent, Timestamp, budget::Ledger, log::List};
use serde_json::{Value, json};

use super::{chats, lists};
use crate::home::{Home, REPLY_COST, owner};
use crate::seed::{self, SESSION};
use crate::site::{Client, Site, session, unsupported};
use crate::{Result, peers::Peers, require, require_eq, turn::of_type};

const USER_MESSAGE: &str = "user.message";

pub(super) async fn export(site: &Site) -> Result<Duration> {
    let (objects, time) = match &site.client {
        Client::Library(agent) => time_export(site, async { Ok(session(agent).await?.export()) }).await?,
        Client::Command => site.timed(site.command(&["sessions", "export", SESSION])).await?,
        Client::Http(_) => return unsupported(),
    };
    require_eq("the exported messages", of_type(&objects, USER_MESSAGE).count(), site.size)?;
    Ok(time)
}

pub(super) async fn export_owner(site: &Site) -> Result<Duration> {
    let Client::Library(agent) = &site.client else { return unsupported() };
    let (objects, time) = time_export(site, async { Ok(agent.export_owner(&owner()?)) }).await?;
    require_eq("the exported messages", of_type(&objects, USER_MESSAGE).count(), site.size)?;
    Ok(time)
}

/// Times the reading of an export and its writing as JSON, as the command does both.
async fn time_export(
    site: &Site,
    export: impl Future<Output = Result<ExportStream>>,
) -> Result<(Vec<Value>, Duration)> {
    let write = async {
        let mut items = export.await?;
        let mut lines = Vec::new();
        while let Some(item) = items.try_next().await? {
            lines.push(serde_json::to_string(&item)?);
        }
        Ok(lines)
    };
    let (lines, time) = site.timed(write).await?;
    Ok((lines.iter().map(|line| serde_json::from_str(line)).collect::<serde_json::Result<_>>()?, time))
}

/// One more session waits, and so must be kept.
pub(super) async fn prune(site: &Site) -> Result<Duration> {
    site.turn(seed::question()).await?.wait()?;
    let prune = async {
        match &site.client {
            Client::Library(agent) => prune_every_page(agent).await,
            Client::Command => site.command(&["sessions", "prune", "--older-than", "1ms"]).await.map(drop),
            Client::Http(_) => unsupported(),
        }
    };
    let ((), time) = site.timed(prune).await?;
    require_eq("the sessions that are left", session_count(site).await?, 1)?;
    Ok(time)
}

async fn prune_every_page(agent: &Agent) -> Result {
    let mut prune = Prune::new(owner()?, Duration::from_millis(1));
    loop {
        prune.after = agent.prune(prune.clone()).await?.next;
        if prune.after.is_none() {
            return Ok(());
        }
    }
}

pub(super) async fn erase(site: &Site) -> Result<Duration> {
    let Client::Library(agent) = &site.client else { return unsupported() };
    require_eq("the sessions to erase", session_count(site).await?, site.size)?;
    let ((), time) = site.timed(async { Ok(agent.erase_owner(&owner()?).await?) }).await?;
    require_eq("the sessions that are left", session_count(site).await?, 0)?;
    Ok(time)
}

async fn session_count(site: &Site) -> Result<usize> {
    Ok(site.inspect(async |agent| lists::all_chats(agent, Search::new(List::new(owner()?))).await).await?.len())
}

pub(super) fn cap_owner(_: &Home, _: &Peers, _: usize) -> Result<Value> {
    Ok(json!({"budget": {"owner_max_cost_usd": 1000}}))
}

pub(super) async fn spend(site: &Site) -> Result<Duration> {
    let before = site.inspect(nanos_spent).await?;
    require(before >= site.size as u64 * REPLY_COST.as_nanos(), "the seeded turns are not in the ledger")?;
    let time = chats::plain_turn(site).await?;
    require_eq("the owner's spend", site.inspect(nanos_spent).await?, before + REPLY_COST.as_nanos())?;
    Ok(time)
}

async fn nanos_spent(agent: &Agent) -> Result<u64> {
    let ledger = agent.port::<Ledger>().ok_or("the agent has no ledger")?;
    Ok(ledger.balance(&owner()?, Timestamp::now()).await?.spent.as_nanos())
}

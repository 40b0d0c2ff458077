//! Finding sessions. Each case reads every page.

use std::time::Duration;

use keelwork::sessions::{ListPending, Search};
use keelwork::{Agent, TurnStatus, log::List};
use serde_json::Value;

use crate::seed::{RARE, RARE_LABEL, RARE_WORD, session_id};
use crate::site::{Client, Site, unsupported};
use crate::{Result, home::owner, require_eq, served::Served};

pub(super) async fn all_pending(site: &Site) -> Result<Duration> {
    time_list(site, pending(site), site.size).await
}

pub(super) async fn few_pending(site: &Site) -> Result<Duration> {
    time_list(site, pending(site), RARE).await
}

pub(super) async fn by_activity(site: &Site) -> Result<Duration> {
    let list = async {
        match site.client {
            Client::Command => Ok(ids(&site.command(&["sessions", "list"]).await?, "id")),
            _ => find(site, Search::new(recent()?), "").await,
        }
    };
    time_list(site, list, site.size).await
}

pub(super) async fn by_status(site: &Site) -> Result<Duration> {
    let search = Search::new(recent()?.status(TurnStatus::Suspended));
    time_list(site, find(site, search, "&status=suspended"), RARE).await
}

pub(super) async fn by_label(site: &Site) -> Result<Duration> {
    let (name, value) = RARE_LABEL;
    let search = Search::new(recent()?.label(name, value));
    time_list(site, find(site, search, &format!("&label={name}:{value}")), RARE).await
}

pub(super) async fn by_word(site: &Site) -> Result<Duration> {
    let search = Search::new(recent()?).words(RARE_WORD);
    time_list(site, find(site, search, &format!("&q={RARE_WORD}")), RARE).await
}

fn recent() -> Result<List> {
    Ok(List::new(owner()?).recent())
}

/// Times `list`, which must give the ids of the first `count` sessions that were seeded.
async fn time_list(site: &Site, list: impl Future<Output = Result<Vec<String>>>, count: usize) -> Result<Duration> {
    let (mut found, time) = site.timed(list).await?;
    found.sort();
    require_eq("the sessions", found, (0..count).map(session_id).collect())?;
    Ok(time)
}

/// `search` and `query` ask for the same, of the library and over HTTP.
async fn find(site: &Site, search: Search, query: &str) -> Result<Vec<String>> {
    match &site.client {
        Client::Library(agent) => all_chats(agent, search).await,
        Client::Http(server) => all_pages(server, &format!("/sessions?order=recent{query}"), "sessions", "id").await,
        Client::Command => unsupported(),
    }
}

async fn pending(site: &Site) -> Result<Vec<String>> {
    match &site.client {
        Client::Library(agent) => {
            let mut list = ListPending::new(owner()?);
            let mut found = Vec::new();
            loop {
                let page = agent.pending(list.clone()).await?;
                found.extend(page.items.iter().map(|(session, _)| session.id.to_string()));
                list.after = page.next;
                if list.after.is_none() {
                    return Ok(found);
                }
            }
        }
        Client::Http(server) => all_pages(server, "/pending?limit=100", "pending", "session").await,
        Client::Command => Ok(ids(&site.command(&["pending"]).await?, "session")),
    }
}

pub(super) async fn all_chats(agent: &Agent, mut search: Search) -> Result<Vec<String>> {
    let mut found = Vec::new();
    loop {
        let page = agent.chats(search.clone()).await?;
        found.extend(page.items.iter().map(|head| head.header.key.id.to_string()));
        search.list.after = page.next;
        if search.list.after.is_none() {
            return Ok(found);
        }
    }
}

/// The `field` of each item in the member `list` of every page.
async fn all_pages(server: &Served, path: &str, list: &str, field: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let mut page = server.get(path).await?;
    loop {
        found.extend(ids(page[list].as_array().ok_or("a page has no list")?, field));
        if page["has_more"] != true {
            return Ok(found);
        }
        let cursor = page["cursor"].as_str().ok_or("a page has no cursor")?;
        let escaped: String = cursor.bytes().map(|byte| format!("%{byte:02X}")).collect();
        page = server.get(&format!("{path}&after={escaped}")).await?;
    }
}

fn ids(items: &[Value], field: &str) -> Vec<String> {
    items.iter().filter_map(|item| item[field].as_str()).map(str::to_owned).collect()
}

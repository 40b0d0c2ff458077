//! What a chat application does with one session.

use std::time::Duration;

use keelwork::sessions::{Import, Relabel};
use keelwork::{EventBody, SessionKey};
use serde_json::json;

use crate::script::{MARK, Reply, Script};
use crate::site::{Client, Site, session, session_path, unsupported};
use crate::{Result, home::OWNER, require_eq, seed::SESSION};

/// The cost of a turn that uses no feature, against which the other rows can be read.
pub(super) async fn plain_turn(site: &Site) -> Result<Duration> {
    site.time_turn(Script::saying("Hello"), "Hello").await
}

pub(super) async fn relabel(site: &Site) -> Result<Duration> {
    let change = async {
        match &site.client {
            Client::Library(agent) => {
                session(agent).await?.relabel(Relabel::new().title("Refund").set("team", "sales")).await?;
            }
            Client::Http(server) => {
                server
                    .json("PATCH", &session_path(""), json!({"title": "Refund", "labels": {"team": "sales"}}))
                    .await?;
            }
            Client::Command => return unsupported(),
        }
        Ok(())
    };
    let ((), time) = site.timed(change).await?;
    let summary = site.inspect(async |agent| Ok(session(agent).await?.summary().await?)).await?;
    require_eq("the title", summary.title.as_deref(), Some("Refund"))?;
    require_eq("the label", summary.labels.get("team").map(String::as_str), Some("sales"))?;
    Ok(time)
}

/// The model counts the marks that it is sent, so it would tell of a turn that was not withdrawn.
pub(super) async fn redo(site: &Site) -> Result<Duration> {
    let last = site.turn(Script::saying(MARK)).await?;
    let (turn, time) = site.timed(site.redo(last.number, &Script::new(Reply::Marks).prompt())).await?;
    turn.require_reply("0")?;
    Ok(time)
}

pub(super) async fn fork(site: &Site) -> Result<Duration> {
    let fork = async {
        match &site.client {
            Client::Library(agent) => _ = session(agent).await?.fork("copy").await?,
            Client::Http(server) => _ = server.json("POST", &session_path("/fork"), json!({"id": "copy"})).await?,
            Client::Command => _ = site.command(&["sessions", "fork", SESSION, "--session", "copy"]).await?,
        }
        Ok(())
    };
    let ((), time) = site.timed(fork).await?;
    require_eq("the copy's messages", user_messages(site, "copy").await?, site.size)?;
    Ok(time)
}

pub(super) async fn import(site: &Site) -> Result<Duration> {
    let turns: Vec<_> =
        (0..site.size).map(|order| (format!("Where is order {order}?"), format!("{order} is on its way."))).collect();
    let import = async {
        match &site.client {
            Client::Library(agent) => {
                let mut history = Import::new(SessionKey::new(OWNER, SESSION)?);
                for (question, reply) in turns {
                    history = history.user(question, None).assistant(reply, None);
                }
                agent.import(history).await?;
            }
            Client::Http(server) => {
                let messages = turns.iter().flat_map(|(question, reply)| {
                    [json!({"role": "user", "text": question}), json!({"role": "assistant", "text": reply})]
                });
                server.json("POST", &session_path("/import"), json!({"messages": Vec::from_iter(messages)})).await?;
            }
            Client::Command => return unsupported(),
        }
        Ok(())
    };
    let ((), time) = site.timed(import).await?;
    require_eq("the imported messages", user_messages(site, SESSION).await?, site.size)?;
    Ok(time)
}

/// How many messages of users a stored session has.
pub(super) async fn user_messages(site: &Site, id: &str) -> Result<usize> {
    let events = site.inspect(async |agent| Ok(agent.existing_session(OWNER, id).await?.events().await?)).await?;
    Ok(events.iter().filter(|event| matches!(event.body, EventBody::UserMessage(_))).count())
}

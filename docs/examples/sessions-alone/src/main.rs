//! Keeps conversations in a SQLite file, for a program that gets its replies elsewhere.

use std::{path::Path, sync::Arc};

use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
use keelwork_core::{Result, SessionKey, event::EventBody, message::AssistantMessage, turn::Ending};
use keelwork_sessions::SessionManager;
use keelwork_sqlite::SqliteLog;

/// Stores one exchange, and gives the whole conversation.
async fn record(file: &Path, owner: &str, question: &str, reply: &str) -> Result<Vec<String>> {
    let log = SqliteLog::open(file).await?;
    let (sessions, key) = (SessionManager::new(Arc::new(log.clone())), SessionKey::new(owner, "chat")?);
    sessions.open(key.clone().into()).await?;

    if let Begun::Held(turn) = sessions.begin(Begin::new(key.clone(), NewTurn::message(question))).await? {
        turn.append(EventBody::AssistantMessage(AssistantMessage::new("my:model", reply)))?;
        turn.end(Ending::Completed).await?;
    }
    let state = sessions.state(&key).await?;
    log.close().await?;
    Ok(state.history().iter().map(|message| message.parts().text().into_owned()).collect())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [file, owner, question, reply] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: example-sessions-alone FILE OWNER QUESTION REPLY".into());
    };
    println!("{}", record(file.as_ref(), owner, question, reply).await?.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests;

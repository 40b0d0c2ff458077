//! The stores that cases begin with. Each is made once, by real turns, and then copied.

use std::collections::hash_map::{Entry, HashMap};
use std::fs;

use keelwork::notes::{Notebook, NotesOptions};
use keelwork::{Agent, TurnStatus, log::SessionLog, sessions::Relabel};
use serde_json::json;
use tempfile::TempDir;

use crate::home::{Home, OWNER};
use crate::script::{MARK, Reply, Script};
use crate::{Result, host, peers::Peers, require_eq};

/// The session that turns run in.
pub(crate) const SESSION: &str = "chat";
/// How many of [`Seed::Sessions`] are rare.
pub(crate) const RARE: usize = 10;
pub(crate) const RARE_LABEL: (&str, &str) = ("team", "billing");
pub(crate) const RARE_WORD: &str = "heliotrope";
pub(crate) const MAX_NOTES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Seed {
    Empty,
    /// The turns of [`SESSION`], each with a tool call.
    Turns,
    /// Sessions of one turn.
    Idle,
    /// The same, but the oldest are rare: they wait for an answer, and have a label and a word of their own.
    Sessions,
    /// Sessions that all wait for an answer.
    Waiting,
    /// Notes that each hold the [`MARK`].
    Notes,
}

pub(crate) fn session_id(number: usize) -> String {
    format!("session-{number:06}")
}

/// Asks the user, and replies with the answer.
pub(crate) fn question() -> Script {
    Script::new(Reply::Results).call("ask_user", json!({"question": "Which colour?"}))
}

#[derive(Default)]
pub(crate) struct Seeds(HashMap<(Seed, usize), (Home, TempDir)>);

impl Seeds {
    pub(crate) async fn copy(&mut self, seed: Seed, size: usize, to: &Home, peers: &Peers) -> Result {
        let (made, _) = match self.0.entry((seed, size)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(make(seed, size, peers).await?),
        };
        for suffix in ["db", "db-wal"] {
            let file = made.database().with_extension(suffix);
            if file.exists() {
                fs::copy(file, to.database().with_extension(suffix))?;
            }
        }
        Ok(())
    }
}

async fn make(seed: Seed, size: usize, peers: &Peers) -> Result<(Home, TempDir)> {
    let folder = tempfile::tempdir()?;
    let home = Home::create(folder.path())?;
    // A small context gets old turns compacted, so that the size of a request does not hide other growth.
    home.configure(peers, json!({"sqlite": {"synchronous": "normal"}, "memory": {"budget_tokens": 6000}}))?;
    let agent = host::builder(&home)?.configure("tools", json!({"allow_unsynced": true})).build().await?;
    for number in 0..size {
        match seed {
            Seed::Empty => break,
            Seed::Turns => add_turn(&agent, SESSION, usual_turn(number).call("ls", json!({}))).await?,
            Seed::Sessions if number < RARE => add_rare(&agent, &session_id(number)).await?,
            Seed::Idle | Seed::Sessions => add_turn(&agent, &session_id(number), usual_turn(number)).await?,
            Seed::Waiting => add_waiting(&agent, &session_id(number), question().prompt()).await?,
            Seed::Notes => _ = notebook(&agent)?.add(OWNER, &format!("Fact {number} is about {MARK}.")).await?,
        }
    }
    host::stop(&agent).await?;
    Ok((home, folder))
}

pub(crate) fn notebook(agent: &Agent) -> Result<Notebook> {
    let mut options = NotesOptions::default();
    options.max_notes = MAX_NOTES;
    Ok(Notebook::new(agent.port::<dyn SessionLog>().ok_or("the agent has no store")?, options))
}

fn usual_turn(number: usize) -> Script {
    Script::saying(format!("Order {number} left the warehouse this morning, and should arrive within three days."))
}

async fn add_turn(agent: &Agent, id: &str, script: Script) -> Result {
    let outcome = agent.session(OWNER, id).await?.turn(script.prompt()).await?;
    require_eq("a seeded turn", outcome.status, TurnStatus::Completed)
}

async fn add_waiting(agent: &Agent, id: &str, prompt: String) -> Result {
    let outcome = agent.session(OWNER, id).await?.turn(prompt).await?;
    require_eq("a seeded question", outcome.status, TurnStatus::Suspended)
}

/// The word comes last, so that it is not in the session's title.
async fn add_rare(agent: &Agent, id: &str) -> Result {
    let (name, value) = RARE_LABEL;
    agent.session(OWNER, id).await?.relabel(Relabel::new().set(name, value)).await?;
    add_waiting(agent, id, question().prompt() + RARE_WORD).await
}

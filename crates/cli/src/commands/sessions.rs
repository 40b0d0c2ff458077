//! `keelwork sessions`.

use std::cmp::Reverse;

use clap::Subcommand;
use keelwork::log::{Head, List, Read};
use keelwork::{Error, Event, EventBody, Owner, Result, Seq, SessionId, Timestamp, TurnNumber};
use serde::Serialize;
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::store::{OWNER, Store, WORKSPACE};
use crate::terminal::{Console, Tone, shield, table};
use crate::{help, history, host::Host, shell_line::ShellLine};

/// How many events are read from each end of a session to describe it, so that a list costs the same for long ones.
const GLANCE: u64 = 16;
const DAMAGED: &str = "damaged";

#[derive(Debug, Subcommand)]
pub(crate) enum Sessions {
    /// List sessions, the latest first
    #[command(after_help = help::LIST)]
    List,
    /// Print a session's journal
    #[command(after_help = help::SHOW)]
    Show {
        /// The session
        id: SessionId,
    },
    /// Copy a session's closed turns to a new session, and print its id
    #[command(after_help = help::FORK)]
    Fork {
        /// The session
        id: SessionId,
        /// The copy's id [default: a random one]
        #[arg(long, value_name = "ID")]
        session: Option<SessionId>,
        /// The last turn to copy, or 0 for none [default: the last that has ended]
        #[arg(long, value_name = "N")]
        turn: Option<u64>,
    },
    /// Remove a session for good
    #[command(after_help = help::REMOVE)]
    Remove {
        /// The session
        id: SessionId,
        /// Remove it even if the outcome of one of its calls is unknown
        #[arg(long)]
        force: bool,
    },
}

#[derive(Serialize)]
struct Summary {
    id: SessionId,
    /// Both times are unknown if the session's head is damaged.
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
    turns: u64,
    /// The last turn's outcome, or `open`, `empty` or `damaged`.
    status: String,
    /// Where it began.
    workspace: Option<String>,
    /// The start of its first message.
    title: String,
}

impl Summary {
    fn of_damaged(id: SessionId) -> Self {
        Self {
            id,
            created_at: None,
            updated_at: None,
            turns: 0,
            status: DAMAGED.into(),
            workspace: None,
            title: String::new(),
        }
    }
}

pub(super) async fn manage(
    command: Sessions,
    host: &Host,
    shell: &ShellLine,
    console: &mut Console,
) -> Result<Status, Failure> {
    let store = host.store().await?;
    let result = match command {
        Sessions::List => list(&store, console).await,
        Sessions::Show { id } => super::journal::show(&store, &id, shell, console).await,
        Sessions::Fork { id, session, turn } => fork(&store, &id, session, turn.map(TurnNumber), console).await,
        Sessions::Remove { id, force } => remove(&store, &id, force, host, console).await,
    };
    store.close().await;
    Ok(result.map(|()| Status::Completed)?)
}

async fn list(store: &Store, console: &mut Console) -> Result<()> {
    let mut list = List::new(Owner::new(OWNER)?);
    let mut summaries = Vec::new();
    loop {
        let page = store.agent().list(list.clone()).await?;
        for head in &page.items {
            summaries.push(summarise(store, head).await?);
        }
        summaries.extend(page.damaged.into_iter().map(|session| Summary::of_damaged(session.id)));
        list.after = page.items.last().map(Into::into);
        if !page.has_more {
            break;
        }
    }
    summaries.sort_by_key(|summary| Reverse(summary.updated_at));
    if console.is_json() {
        summaries.iter().for_each(|summary| console.record("session", summary));
    } else if summaries.is_empty() {
        console.note(Tone::Plain, "There are no sessions yet. Start one with `keelwork run` or `keelwork chat`.");
    } else {
        let rows = summaries.into_iter().map(|Summary { id, updated_at, turns, status, title, .. }| {
            [
                id.to_string(),
                updated_at.map(|at| format!("{:.16}", at.to_string()).replace('T', " ")).unwrap_or_default(),
                turns.to_string(),
                status,
                title,
            ]
        });
        let heading = ["ID", "UPDATED (UTC)", "TURNS", "STATUS", "FIRST MESSAGE"].map(String::from);
        let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
        table(&rows).iter().for_each(|line| console.print(Tone::Plain, line));
    }
    Ok(())
}

async fn summarise(store: &Store, head: &Head) -> Result<Summary> {
    let glance = async |after| {
        let mut read = Read::new(head.header.key.clone(), Seq(after));
        read.limit = GLANCE as usize;
        match store.agent().steps().sessions().events(read).await {
            // One session that is damaged, or was just removed, must not hide the others.
            Err(error) if matches!(error.code(), "store.corrupt" | "session.not_found") => Ok(None),
            events => events.map(Some),
        }
    };
    let first = glance(0).await?;
    let last = glance(head.last_seq.0.saturating_sub(GLANCE)).await?;
    let title =
        first.iter().flatten().find_map(|event| event.body.parts()).map(|parts| shield::line(&parts.text(), 50));
    Ok(Summary {
        id: head.header.key.id.clone(),
        created_at: Some(head.created_at),
        updated_at: Some(head.updated_at),
        turns: last.iter().flatten().filter_map(|event| event.turn).max().unwrap_or_default().0,
        status: last.as_deref().map_or_else(|| DAMAGED.into(), status),
        workspace: head.header.labels.get(WORKSPACE).cloned(),
        title: title.unwrap_or_default(),
    })
}

fn status(last_events: &[Event]) -> String {
    let latest = last_events.iter().rev().find_map(|event| match &event.body {
        EventBody::TurnEnded(ended) => Some(ended.outcome.to_string()),
        EventBody::TurnStarted(_) | EventBody::TurnResumed(_) | EventBody::AssistantMessage(_) => Some("open".into()),
        _ => None,
    });
    latest.unwrap_or_else(|| if last_events.is_empty() { "empty" } else { "open" }.into())
}

async fn fork(
    store: &Store,
    id: &SessionId,
    copy: Option<SessionId>,
    turn: Option<TurnNumber>,
    console: &mut Console,
) -> Result<()> {
    let session = store.session(id).await?;
    let copy = copy.unwrap_or_else(SessionId::random);
    match turn {
        Some(turn) => session.fork_at(turn, &copy).await?,
        None => session.fork(&copy).await?,
    };
    if console.is_json() {
        console.record("forked", &json!({"id": copy, "from": id}));
    } else {
        console.print(Tone::Plain, copy.as_str());
    }
    Ok(())
}

async fn remove(store: &Store, id: &SessionId, force: bool, host: &Host, console: &mut Console) -> Result<()> {
    let session = store.session(id).await?;
    history::forget(&host.home, &session).await?;
    let removed = if force { session.force_remove().await } else { session.remove().await };
    removed.map_err(|error| match error.code() {
        "session.unknown_calls" => Error::new("session.unknown_calls", format!("{} with --force", error.message())),
        _ => error,
    })?;
    if console.is_json() {
        console.record("removed", &json!({"id": id}));
    } else {
        console.note(Tone::Plain, &format!("Removed session {id}."));
    }
    Ok(())
}

//! `keelwork sessions`.

use std::time::Duration;

use clap::Subcommand;
use futures_util::TryStreamExt;
use keelwork::log::{Head, List};
use keelwork::sessions::{Exported, KeptBecause, Prune, SessionStatus, SessionSummary};
use keelwork::{Error, Owner, Result, SessionId, Timestamp, TurnNumber};
use serde::Serialize;
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::store::{OWNER, Store, WORKSPACE};
use crate::terminal::{Console, Tone, shield, table};
use crate::{help, host::Host, shell_line::ShellLine};

/// The most columns of a title in the table, and of a first message that stands in for one.
const TITLE_COLUMNS: usize = 50;

#[derive(Debug, Subcommand)]
pub(crate) enum Sessions {
    /// List sessions, most recent first
    #[command(after_help = help::LIST)]
    List,
    /// Print a session's journal
    #[command(after_help = help::SHOW)]
    Show {
        /// The session
        id: SessionId,
    },
    /// Copy a session's finished turns to a new session, and print its id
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
    /// Remove a session permanently
    #[command(after_help = help::REMOVE)]
    Remove {
        /// The session
        id: SessionId,
        /// Remove the session even if it has a tool call whose outcome is unknown
        #[arg(long)]
        force: bool,
    },
    /// Print everything stored for a session, as one JSON object per line
    #[command(after_help = help::EXPORT)]
    Export {
        /// The session
        id: SessionId,
    },
    /// Permanently remove sessions that have not been used recently
    #[command(after_help = help::PRUNE)]
    Prune {
        /// Remove sessions whose last turn or message is older than this, such as 12h, 30d or 6months
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        older_than: Duration,
    },
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|cause| format!("{cause}; write a duration such as 12h, 30d or 6months"))
}

#[derive(Serialize)]
struct Summary {
    id: SessionId,
    /// The times are unknown if the session's head is damaged.
    created_at: Option<Timestamp>,
    active_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
    turns: u64,
    /// The last turn's outcome, or `open`, `empty` or `damaged`.
    status: &'static str,
    /// Where it began.
    workspace: Option<String>,
    /// Its title, or else the start of its first message.
    title: String,
}

impl Summary {
    fn of(head: &Head) -> Self {
        let SessionSummary { key, title, preview, status, turns, mut labels, .. } = head.into();
        Self {
            id: key.id,
            created_at: Some(head.created_at),
            active_at: Some(head.active_at),
            updated_at: Some(head.updated_at),
            turns,
            status: match status {
                None => "empty",
                Some(SessionStatus::Running) => "open",
                Some(ended @ SessionStatus::Ended(_)) => ended.as_str(),
            },
            workspace: labels.remove(WORKSPACE),
            title: title.unwrap_or_else(|| shield::line(&preview.unwrap_or_default(), TITLE_COLUMNS)),
        }
    }

    fn of_damaged(id: SessionId) -> Self {
        Self {
            id,
            created_at: None,
            active_at: None,
            updated_at: None,
            turns: 0,
            status: "damaged",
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
        Sessions::Remove { id, force } => remove(&store, &id, force, console).await,
        Sessions::Export { id } => export(&store, &id, console).await,
        Sessions::Prune { older_than } => prune(&store, older_than, console).await,
    };
    store.close().await;
    Ok(result.map(|()| Status::Completed)?)
}

async fn list(store: &Store, console: &mut Console) -> Result<()> {
    let mut list = List::new(Owner::new(OWNER)?).recent();
    let mut summaries = Vec::new();
    loop {
        let page = store.agent().list(list.clone()).await?;
        list.after = page.next();
        summaries.extend(page.items.iter().map(Summary::of));
        summaries.extend(page.damaged.into_iter().map(|session| Summary::of_damaged(session.id)));
        if list.after.is_none() {
            break;
        }
    }
    if console.is_json() {
        summaries.iter().for_each(|summary| console.record("session", summary));
    } else if summaries.is_empty() {
        console.note(Tone::Plain, "There are no sessions yet. Start one with `keelwork run` or `keelwork chat`.");
    } else {
        let rows = summaries.into_iter().map(|Summary { id, active_at, turns, status, title, .. }| {
            [
                id.to_string(),
                active_at.map(|at| format!("{:.16}", at.to_string()).replace('T', " ")).unwrap_or_default(),
                turns.to_string(),
                status.to_owned(),
                shield::line(&title, TITLE_COLUMNS),
            ]
        });
        let heading = ["ID", "ACTIVE (UTC)", "TURNS", "STATUS", "TITLE"].map(String::from);
        let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
        table(&rows).iter().for_each(|line| console.print(Tone::Plain, line));
    }
    Ok(())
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

async fn remove(store: &Store, id: &SessionId, force: bool, console: &mut Console) -> Result<()> {
    let session = store.session(id).await?;
    let removed = if force { session.force_remove().await } else { session.remove().await };
    removed.map_err(|error| match error.code() {
        "session.unknown_calls" => Error::new("session.unknown_calls", format!("{} with --force", error.message())),
        _ => error,
    })?;
    report_removed(id, console);
    Ok(())
}

fn report_removed(id: &SessionId, console: &mut Console) {
    if console.is_json() {
        console.record("removed", &json!({"id": id}));
    } else {
        console.note(Tone::Plain, &format!("Removed session {id}."));
    }
}

/// It prints all that can be read, and then fails if anything could not.
async fn export(store: &Store, id: &SessionId, console: &mut Console) -> Result<()> {
    let mut items = store.session(id).await?.export();
    let mut result = Ok(());
    while let Some(item) = items.try_next().await? {
        if let Exported::Damaged(session) = &item {
            result = Err(damaged(session));
        }
        console.json(&item);
    }
    result
}

pub(super) fn damaged(id: &SessionId) -> Error {
    Error::new("store.corrupt", format!("session `{id}` is damaged, so this output is incomplete; restore a backup"))
}

async fn prune(store: &Store, older_than: Duration, console: &mut Console) -> Result<()> {
    let mut prune = Prune::new(Owner::new(OWNER)?, older_than);
    let mut is_any_old = false;
    loop {
        let page = store.agent().prune(prune.clone()).await?;
        is_any_old |= !page.removed.is_empty() || !page.kept.is_empty();
        page.removed.iter().for_each(|session| report_removed(&session.id, console));
        for (session, reason) in page.kept {
            if console.is_json() {
                console.record("kept", &json!({"id": session.id, "reason": reason}));
            } else {
                console.note(Tone::Warning, &format!("Kept session {}: {}.", session.id, explain(reason)));
            }
        }
        prune.after = page.next;
        if prune.after.is_none() {
            break;
        }
    }
    if !is_any_old && !console.is_json() {
        console.note(Tone::Plain, "No session is that old.");
    }
    Ok(())
}

fn explain(reason: KeptBecause) -> &'static str {
    match reason {
        KeptBecause::Running => "its turn has not ended",
        KeptBecause::Waiting => "it is waiting for a decision, or has work to resume",
        KeptBecause::Unknown => "the outcome of one of its calls is unknown",
        KeptBecause::ActiveChild => "one of its tasks was active more recently",
        KeptBecause::Scheduled => "it has a schedule or an unfinished task",
        KeptBecause::Unreadable => "it is damaged, or was written by a newer version of Keelwork",
    }
}

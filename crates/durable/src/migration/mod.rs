//! Converting the contents of a store that an earlier release wrote. Nothing else knows format 1.
//!
//! A store first changes its own tables, and then calls [`convert_format_1`] before it lets anything else in.

mod conversation;
mod guided;
mod ledger;
mod stellar;
mod stored;
mod tasks;

use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt, stream};
use keelwork_core::log::{Commit, Head, List, Position, SessionKind, SessionLog};
use keelwork_core::{Error, Result, SessionKey};
use tokio::sync::Semaphore;

use crate::names;
use crate::retry::{self, Conflicts, Settled};

const PAGE: usize = 1000;
/// How many sessions are converted at once. Their commits share a sync.
const CONCURRENCY: usize = 256;
/// How many of those are being read, and so have their history in memory.
const READERS: usize = 8;
const MAX_NAMED: usize = 100;

/// What [`convert_format_1`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many sessions it committed to.
    pub converted: u64,
    /// How many it could not read, and left as they were. Each is logged as a warning.
    pub skipped: u64,
    /// The first 100 of those.
    pub damaged: Vec<SessionKey>,
}

impl Report {
    fn skip(&mut self, session: SessionKey, error: Option<Error>) {
        let code = error.as_ref().map(Error::code);
        tracing::warn!(owner = %session.owner, session = %session.id, code, "a damaged session was not converted");
        self.skipped += 1;
        if self.damaged.len() < MAX_NAMED {
            self.damaged.push(session);
        }
    }
}

/// Gives old conversations the engine's labels, and converts the records of Keelwork's plugins.
///
/// It may be killed and repeated, and may run beside another process that converts the store or already works on it.
/// No session's last activity changes.
///
/// # Errors
///
/// The store's, except for damage to single sessions, which is in the report. Call it again.
pub async fn convert_format_1(log: &dyn SessionLog) -> Result<Report> {
    let readers = Semaphore::new(READERS);
    let mut report = Report::default();
    let mut list = List::all_owners();
    list.kind = None;
    list.limit = PAGE;
    loop {
        let page = retry::call(retry::deadline(), || log.list_all_owners(list.clone())).await?;
        list.after = page.items.last().map(Position::from);
        for session in page.damaged {
            if session.id.as_str() == guided::SESSION {
                guided::quarantine(log, &session.owner).await?;
            }
            report.skip(session, None);
        }
        let conversions: Vec<_> = page.items.into_iter().map(|head| convert(log, head, &readers)).collect();
        let mut outcomes = pin!(stream::iter(conversions).buffer_unordered(CONCURRENCY));
        while let Some(outcome) = outcomes.try_next().await? {
            match outcome {
                Outcome::Converted => report.converted += 1,
                Outcome::Unchanged => {}
                Outcome::Damaged(session, error) => report.skip(session, Some(error)),
            }
        }
        if !page.has_more {
            return Ok(report);
        }
    }
}

enum Outcome {
    Converted,
    Unchanged,
    Damaged(SessionKey, Error),
}

async fn convert(log: &dyn SessionLog, head: Head, readers: &Semaphore) -> Result<Outcome> {
    let session = head.header.key.clone();
    match commit_plan(log, head, readers).await {
        Err(error) if matches!(error.code(), "store.corrupt" | "store.newer_format") => {
            Ok(Outcome::Damaged(session, error))
        }
        // A process that has finished converting may remove a session while it is being read here.
        Err(error) if error.code() == "session.not_found" => Ok(Outcome::Unchanged),
        outcome => outcome,
    }
}

async fn commit_plan(log: &dyn SessionLog, mut head: Head, readers: &Semaphore) -> Result<Outcome> {
    let session = head.header.key.clone();
    let mut conflicts = Conflicts::default();
    loop {
        let reading = readers.acquire().await;
        let Some(commit) = plan(log, &head).await? else { return Ok(Outcome::Unchanged) };
        drop(reading);
        if let Settled::Committed(_) = retry::commit(log, &commit, retry::deadline()).await? {
            return Ok(Outcome::Converted);
        }
        conflicts.lost(&session).await?;
        match retry::call(retry::deadline(), || log.head(&session)).await? {
            Some(latest) => head = latest,
            None => return Ok(Outcome::Unchanged),
        }
    }
}

/// The commit on `head` that converts the session, or `None` if it needs none. After a conflict it is asked again.
///
/// Each plugin's records have a module with a function like this one, chosen here by the start of the id. A module may
/// first write other sessions, if that is harmless to repeat. It reports a record that it cannot read as `store.corrupt`.
async fn plan(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let id = head.header.key.id.as_str();
    match head.header.kind {
        SessionKind::Conversation => conversation::plan(log, head).await,
        SessionKind::Internal if id == guided::SESSION => guided::plan(log, head).await,
        SessionKind::Internal if stellar::is_wallet(id) => stellar::plan(log, head).await,
        SessionKind::Internal if id.starts_with(names::TASK_PREFIX) => tasks::plan_task(log, head).await,
        SessionKind::Internal if id.starts_with(names::SCHEDULE_PREFIX) => tasks::plan_schedule(head),
        SessionKind::Internal if id.starts_with("keelwork:places:") => tasks::remove_places(log, head).await,
        SessionKind::Internal if id.starts_with(names::LEDGER_PREFIX) => ledger::plan(log, head).await,
        SessionKind::Internal => Ok(None),
    }
}

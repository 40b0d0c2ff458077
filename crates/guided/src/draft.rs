//! One reading of an owner's session, and the commit that is built on it.

use std::{sync::Arc, time::Duration};

use keelwork_core::log::{Commit, Create, Entry, Head, Read, Record, SessionLog, Watch};
use keelwork_core::{Error, Owner, Result, Seq, SessionKey, Timestamp};
use serde_json::json;
use tokio::time::sleep;

use crate::book::{Book, Dossier, Line, SESSION};
use crate::refusal::{corrupt, not_found};
use crate::{GuidedEvent, GuidedRef, GuidedStatus, Transition};

/// How often a call of the store is made that keeps failing.
const ATTEMPTS: u32 = 4;
const MAX_CONFLICTS: u64 = 200;

pub(crate) struct Draft {
    log: Arc<dyn SessionLog>,
    head: Head,
    entries: Vec<Entry>,
    pub(crate) book: Book,
    /// Called whenever an attempt at the commit has failed and another is to follow.
    pub(crate) on_failure: Option<Box<dyn Fn() + Send + Sync>>,
}

/// How often one change has lost to another writer.
#[derive(Default)]
pub(crate) struct Conflicts(u64);

/// Makes a harmless call again while its failure may pass.
pub(crate) async fn patiently<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    for attempt in 1..ATTEMPTS {
        match call().await {
            Err(error) if error.is_retryable() => {}
            answer => return answer,
        }
        sleep(Duration::from_millis(10 << attempt)).await;
    }
    call().await
}

impl Draft {
    /// It writes nothing, and gives `None` if the owner has never had a task.
    pub(crate) async fn open(log: &Arc<dyn SessionLog>, owner: &Owner) -> Result<Option<Self>> {
        let session = SessionKey::new(owner, SESSION)?;
        patiently(|| log.head(&session)).await?.map(|head| Self::on(log, head)).transpose()
    }

    pub(crate) async fn create(log: &Arc<dyn SessionLog>, owner: &Owner) -> Result<Self> {
        let create = Create::internal(SessionKey::new(owner, SESSION)?);
        Self::on(log, patiently(|| log.create(create.clone())).await?)
    }

    fn on(log: &Arc<dyn SessionLog>, head: Head) -> Result<Self> {
        Ok(Self { log: log.clone(), book: Book::of(&head)?, head, entries: Vec::new(), on_failure: None })
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.head.now
    }

    pub(crate) fn last_seq(&self) -> Seq {
        self.head.last_seq
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.head.header.key.owner
    }

    /// Waits until this reading may be out of date.
    pub(crate) async fn changed(&self) -> Result<()> {
        let Head { header, revision, .. } = &self.head;
        self.log.changed(Watch::new(header.key.clone(), header.incarnation, *revision)).await
    }

    /// From 1 to `limit` records after `after`, with no gap, and none that is newer than this reading.
    pub(crate) async fn records(&self, after: Seq, limit: u64) -> Result<Vec<Record>> {
        let mut read = Read::new(self.head.header.key.clone(), after);
        read.incarnation = Some(self.head.header.incarnation);
        read.limit = limit.min(self.head.last_seq.0.saturating_sub(after.0)) as usize;
        let records = if read.limit == 0 { Vec::new() } else { patiently(|| self.log.read(read.clone())).await? };
        if records.is_empty() || !records.iter().zip(after.0 + 1..).all(|(record, seq)| record.seq.0 == seq) {
            return Err(corrupt(format_args!("a record after {after} is missing")));
        }
        Ok(records)
    }

    pub(crate) async fn line(&self, seq: Seq) -> Result<Line> {
        Line::of(&self.records(Seq(seq.0.saturating_sub(1)), 1).await?[0])
    }

    pub(crate) fn newest(&self) -> Result<Option<Dossier>> {
        let number = self.book.tasks.saturating_sub(1);
        self.book.newest.as_ref().map(|stored| Dossier::read(stored, self.owner(), number)).transpose()
    }

    /// The task that `target` names, if it is at the revision named.
    pub(crate) async fn find(&self, target: &GuidedRef) -> Result<Dossier> {
        let found = match target.id {
            None => self.newest()?.filter(|dossier| dossier.task.is_unfinished()),
            Some(id) if self.book.is_newest(id.number()) => self.newest()?,
            Some(id) => self.filed(id.number()).await?,
        };
        let dossier = found.filter(|found| target.id.is_none_or(|id| id == found.task.id)).ok_or_else(not_found)?;
        match (target.revision, dossier.task.revision) {
            (Some(expected), revision) if expected != revision => {
                let message = format!("the task is at revision {revision}, not {expected}; read it again");
                Err(Error::new("task.conflict", message))
            }
            _ => Ok(dossier),
        }
    }

    pub(crate) fn append(&mut self, line: &Line) -> Seq {
        self.entries.push(line.entry());
        Seq(self.head.last_seq.0 + self.entries.len() as u64)
    }

    /// Applies `transition` to the task, and appends its event.
    pub(crate) fn step(&mut self, dossier: &mut Dossier, transition: Transition) -> Result<()> {
        let event;
        (dossier.task, event) = dossier.task.apply(transition, self.now())?;
        let has_stopped = event.status == GuidedStatus::Paused || event.status.has_ended();
        if has_stopped && self.book.is_newest(event.task.number()) {
            self.book.holder = None;
        }
        self.announce(dossier, event);
        Ok(())
    }

    pub(crate) fn announce(&mut self, dossier: &mut Dossier, event: GuidedEvent) {
        let operation = event.operation.as_ref().and_then(|_| dossier.task.operation.clone().map(Box::new));
        dossier.mark(self.append(&Line::Transition { event, operation }));
    }

    /// As [`save`](Self::save), with `dossier` in the place of its former self.
    pub(crate) async fn save_with(mut self, dossier: &Dossier, conflicts: &mut Conflicts) -> Result<bool> {
        match dossier.task.id.number() {
            number if self.book.is_newest(number) => self.book.newest = Some(json!(dossier)),
            number => self.file(number, json!(dossier)).await?,
        }
        self.save(conflicts).await
    }

    /// Commits the book and the records as one. `false` means that another writer came first: read and decide again.
    pub(crate) async fn save(self, conflicts: &mut Conflicts) -> Result<bool> {
        let Self { log, head, entries, book, on_failure } = self;
        let mut commit = Commit::on(&head);
        commit.wake_at = if book.cleanups.is_empty() { book.holder.map(|it| it.expires_at) } else { Some(head.now) };
        commit.urgent = entries.is_empty();
        (commit.entries, commit.state) = (entries, Some(json!(book).to_string().into()));
        let pause = |pause| {
            if let Some(on_failure) = &on_failure {
                on_failure();
            }
            sleep(pause)
        };
        if commit.send(&*log, pause).await?.is_some() {
            return Ok(true);
        }
        conflicts.0 += 1;
        if conflicts.0 > MAX_CONFLICTS {
            let message = "other writers kept changing the owner's guided tasks; try again";
            return Err(Error::new("session.contended", message).with_retryable(true));
        }
        sleep(Duration::from_millis(conflicts.0.min(10))).await;
        Ok(false)
    }
}

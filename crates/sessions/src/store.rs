//! Talking to the store: retried writes, and checked reads.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::Event;
use keelwork_core::log::{
    Commit, CommitOutcome, Head, Read, Receipt, Record, Remove, RemoveOutcome, SessionKind, SessionLog, retire_id,
    session_not_found,
};
use keelwork_core::{Error, Incarnation, Result, Seq, SessionId, SessionKey};
use tokio::time::{Instant, sleep, timeout_at};

/// How often a write is tried whose failure is not known to pass.
const ATTEMPTS: u32 = 3;

/// A commit's outcome once it is known.
pub(crate) enum Settled {
    Committed(Receipt),
    Conflict,
    Expired,
}

#[derive(Clone)]
pub(crate) struct Store(pub(crate) Arc<dyn SessionLog>);

impl Store {
    /// Sends `commit`, with the same id each time, until its outcome is known or it is time to `give_up`.
    pub(crate) async fn commit(&self, commit: &Commit, give_up: Instant) -> Result<Settled> {
        self.send(commit, give_up).await.inspect_err(|error| {
            let SessionKey { owner, id, .. } = &commit.session;
            tracing::error!(%owner, session = %id, %error, "a write to the store failed");
        })
    }

    async fn send(&self, commit: &Commit, give_up: Instant) -> Result<Settled> {
        let (mut attempt, mut in_doubt) = (0, false);
        loop {
            attempt += 1;
            let error = match timeout_at(give_up, self.0.commit(commit.clone())).await {
                Ok(CommitOutcome::Committed(receipt)) => return Ok(Settled::Committed(receipt)),
                Ok(CommitOutcome::Conflict) => return Ok(Settled::Conflict),
                Ok(CommitOutcome::Expired) => return Ok(Settled::Expired),
                Ok(CommitOutcome::Failed(error)) => error,
                Ok(CommitOutcome::Indeterminate(error)) => {
                    in_doubt = true;
                    error
                }
                Err(_) => return Err(doubt(no_answer())),
            };
            if !pause(&error, attempt, give_up).await {
                return Err(if in_doubt { doubt(error) } else { error });
            }
        }
    }

    /// Removes a session if it is still at `head`.
    pub(crate) async fn remove(&self, head: &Head, give_up: Instant) -> Result<RemoveOutcome> {
        let remove = Remove::new(head.header.key.clone(), head.header.incarnation, head.revision);
        let removal = persist(give_up, || self.0.remove(remove.clone()));
        // No client has a cursor into any other.
        if head.header.kind == SessionKind::Conversation && head.last_seq > Seq(0) {
            self.retiring(&head.header.key, head.header.incarnation, give_up, removal).await
        } else {
            removal.await
        }
    }

    /// Removes a session if its head still cannot be read.
    pub(crate) async fn remove_damaged(&self, session: &SessionKey, give_up: Instant) -> Result<RemoveOutcome> {
        let removal = persist(give_up, || self.0.remove_damaged(session));
        self.retiring(session, Incarnation::random(), give_up, removal).await
    }

    /// Retires the id before `removal`, so that no crash leaves it free and unmarked.
    async fn retiring(
        &self,
        session: &SessionKey,
        incarnation: Incarnation,
        give_up: Instant,
        removal: impl Future<Output = Result<RemoveOutcome>>,
    ) -> Result<RemoveOutcome> {
        let retire = || persist(give_up, || retire_id(&*self.0, session, incarnation));
        match retire().await {
            Ok(()) => removal.await,
            // Removal is how room is made.
            Err(error) if error.code() == "store.full" => {
                let outcome = removal.await?;
                retire().await.map(|()| outcome)
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn head(&self, session: &SessionKey) -> Result<Head> {
        check_id(session).map_err(|_| session_not_found(session))?;
        self.0.head(session).await?.ok_or_else(|| session_not_found(session))
    }

    /// The next records after `after`, up to the last that `head` knows of. There is at least one.
    pub(crate) async fn page(&self, head: &Head, after: Seq) -> Result<Vec<Record>> {
        let mut read = Read::new(head.header.key.clone(), after);
        read.incarnation = Some(head.header.incarnation);
        read.limit = read.limit.min(usize::try_from(head.last_seq.0 - after.0).unwrap_or(usize::MAX));
        let records = self.records(read).await?;
        if records.is_empty() { Err(gap(&head.header.key, after)) } else { Ok(records) }
    }

    pub(crate) async fn events(&self, read: Read) -> Result<Vec<Event>> {
        check_id(&read.session).map_err(|_| session_not_found(&read.session))?;
        let session = read.session.id.clone();
        self.records(read).await?.iter().map(|record| Event::decode(&session, record)).collect()
    }

    async fn records(&self, read: Read) -> Result<Vec<Record>> {
        let (session, mut last) = (read.session.clone(), read.after);
        let records = self.0.read(read).await?;
        for record in &records {
            if record.seq != last.next() {
                return Err(gap(&session, last));
            }
            last = record.seq;
        }
        Ok(records)
    }
}

/// Refuses the ids of plugins' own records, so that whoever can name a session cannot touch a ledger.
pub(crate) fn check_id(session: &SessionKey) -> Result<()> {
    if !session.id.as_str().starts_with(SessionId::RESERVED_PREFIX) {
        return Ok(());
    }
    let message = format!("session ids that start with `{}` are reserved; choose another", SessionId::RESERVED_PREFIX);
    Err(Error::new("input.invalid_id", message))
}

/// Repeats a call that is safe to repeat, as a commit is repeated.
pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(give_up: Instant, call: impl Fn() -> F) -> Result<T> {
    let mut attempt = 0;
    loop {
        attempt += 1;
        match timeout_at(give_up, call()).await.map_err(|_| no_answer())? {
            Err(error) if error.code().starts_with("store.") && pause(&error, attempt, give_up).await => {}
            result => return result,
        }
    }
}

/// Waits before another attempt, or says that there should be none.
async fn pause(error: &Error, attempt: u32, give_up: Instant) -> bool {
    let wait = Duration::from_millis(5 << attempt.min(7));
    let again = (error.is_retryable() || attempt < ATTEMPTS) && Instant::now() + wait < give_up;
    if again {
        tracing::debug!(code = error.code(), attempt, "retrying a store call");
        sleep(wait).await;
    }
    again
}

fn no_answer() -> Error {
    Error::new("store.unavailable", "the store did not answer in time; check that it is running").with_retryable(true)
}

fn doubt(error: Error) -> Error {
    let message = format!("{}. The write may have been stored; repeat it with the same key", error.message());
    Error::new(error.code().to_owned(), message).with_retryable(error.is_retryable()).with_source(error)
}

fn gap(session: &SessionKey, after: Seq) -> Error {
    let message = format!("event {} of session `{}` is missing; restore it from a backup", after.next(), session.id);
    Error::new("store.corrupt", message)
}

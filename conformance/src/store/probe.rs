//! The terms in which the store checks are written: a session under test, races and waits.

use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::log::{
    Commit, CommitOutcome, Create, Entry, Head, Header, Labels, Read, Receipt, Record, Remove, RemoveOutcome,
    SessionLog, Watch,
};
use keelwork_core::{Blob, Bytes, Incarnation, Revision, Seq, SessionKey, Timestamp};
use tokio::time::{sleep, timeout};

use crate::{Checked, Failure};

pub(super) type Log = Arc<dyn SessionLog>;

/// What "a second or so" may stretch to on a busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// One incarnation of a session, reached through one handle.
#[derive(Clone)]
pub(super) struct Probe {
    pub(super) log: Log,
    pub(super) key: SessionKey,
    pub(super) incarnation: Incarnation,
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the session `{}` of `{}`", self.key.id, self.key.owner)
    }
}

/// An empty session, yet to be created.
pub(super) fn draft(owner: &str, id: &str) -> Checked<Create> {
    Ok(Create::new(SessionKey::new(owner, id)?.into()))
}

pub(super) fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub(super) fn note(n: u64) -> Entry {
    Entry::new("note", format!(r#"{{"n":{n}}}"#))
}

pub(super) fn naming(blobs: &[&Blob]) -> Entry {
    let mut entry = Entry::new("image", "{}");
    entry.blobs = blobs.iter().map(|blob| blob.id()).collect();
    entry
}

/// `entries` as a new session's records, written long ago.
pub(super) fn numbered(entries: impl IntoIterator<Item = Entry>) -> Vec<Record> {
    let record = |(entry, seq)| Record::new(Seq(seq), Timestamp::from_millis(1000 + seq), entry);
    entries.into_iter().zip(1..).map(record).collect()
}

/// `head` without the clock's reading, so that two can be compared.
pub(super) fn timeless(mut head: Head) -> Head {
    head.now = Timestamp::default();
    head
}

pub(super) fn committed(outcome: CommitOutcome) -> Checked<Receipt> {
    match outcome {
        CommitOutcome::Committed(receipt) => Ok(receipt),
        other => Err(Failure::new(format!("a valid commit ended as {other:?}"))),
    }
}

impl Probe {
    pub(super) async fn new(log: &Log, owner: &str, id: &str) -> Checked<Self> {
        Self::create(log, draft(owner, id)?).await
    }

    pub(super) async fn create(log: &Log, create: Create) -> Checked<Self> {
        let probe = Self::of(log, &create.header);
        let found = log.create(create).await?.header.incarnation;
        ensure!(found == probe.incarnation, "creating {probe} met one that should not be there");
        Ok(probe)
    }

    /// The session that `header` names, whether or not it exists.
    pub(super) fn of(log: &Log, header: &Header) -> Self {
        Self { log: log.clone(), key: header.key.clone(), incarnation: header.incarnation }
    }

    pub(super) fn through(&self, log: &Log) -> Self {
        Self { log: log.clone(), ..self.clone() }
    }

    /// A commit, not yet sent.
    pub(super) fn commit(&self, expected: u64, entries: impl IntoIterator<Item = Entry>) -> Commit {
        let mut commit = Commit::new(self.key.clone(), self.incarnation, Revision(expected));
        commit.entries.extend(entries);
        commit
    }

    /// A commit that changes everything: records, state, labels, activity, wake time and blobs. All are made from `n`.
    pub(super) fn full_commit(&self, expected: u64, n: u64) -> Commit {
        let blob = Blob::new(format!("blob {n}"));
        let mut commit = self.commit(expected, [note(n), naming(&[&blob]), note(n)]);
        commit.state = Some(note(n).payload);
        commit.labels = Some(labels(&[("n", &n.to_string())]));
        commit.active = true;
        commit.wake_at = Some(Timestamp::from_millis(n + 1));
        commit.blobs.push(blob);
        commit
    }

    /// Sends a commit that must apply.
    pub(super) async fn apply(&self, commit: Commit) -> Checked<Receipt> {
        committed(self.log.commit(commit).await)
    }

    /// Sends a commit on the present head, as `edit` leaves it, in a later millisecond than the last. It must apply.
    pub(super) async fn change(&self, edit: impl FnOnce(&mut Commit)) -> Checked<Receipt> {
        self.tick().await?;
        let mut commit = Commit::on(&self.head().await?);
        edit(&mut commit);
        self.apply(commit).await
    }

    /// Waits for the next millisecond of the store's clock.
    pub(super) async fn tick(&self) -> Checked {
        clock_reaches(self, self.head().await?.now + Duration::from_millis(1)).await
    }

    /// Sends a commit that must end as `expected` and change nothing.
    pub(super) async fn idle(&self, commit: Commit, expected: CommitOutcome, what: &str) -> Checked {
        let before = self.contents().await?;
        ensure_eq!(self.log.commit(commit).await, expected, "the outcome of {what}");
        ensure_eq!(self.contents().await?, before, "the session after {what}");
        Ok(())
    }

    /// Requires that the session holds the work of `commits`, whole and in order, and nothing else.
    pub(super) async fn holds(&self, commits: &[Commit]) -> Checked {
        let (head, records) = self.contents().await?;
        let entries = commits.iter().flat_map(|commit| &commit.entries);
        let seen: Vec<_> = records.iter().map(|record| (record.seq, &record.entry)).collect();
        ensure_eq!(seen, (1..).map(Seq).zip(entries).collect::<Vec<_>>(), "the list of records");
        ensure_eq!((head.revision.0, head.last_seq.0), (commits.len() as u64, seen.len() as u64), "revision and seq");
        let state = commits.iter().rev().find_map(|commit| commit.state.clone()).unwrap_or_default();
        ensure_eq!(head.state, state, "the state");
        let labels = commits.iter().rev().find_map(|commit| commit.labels.clone()).unwrap_or_default();
        ensure_eq!(head.header.labels, labels, "the map of labels");
        ensure_eq!(head.wake_at, commits.last().and_then(|commit| commit.wake_at), "the wake time");
        for blob in commits.iter().flat_map(|commit| &commit.blobs) {
            ensure_eq!(self.blob(blob).await?.as_ref(), Some(blob.bytes()), "a committed blob");
        }
        Ok(())
    }

    pub(super) async fn head(&self) -> Checked<Head> {
        self.log.head(&self.key).await?.ok_or_else(|| Failure::new(format!("{self} is missing")))
    }

    pub(super) async fn records(&self) -> Checked<Vec<Record>> {
        let mut all: Vec<Record> = Vec::new();
        loop {
            let after = all.last().map_or(Seq(0), |record| record.seq);
            let page = self.log.read(Read::new(self.key.clone(), after)).await?;
            let Some(last) = page.last() else { return Ok(all) };
            ensure!(last.seq > after, "a read after {after} ended with record {}", last.seq);
            all.extend(page);
        }
    }

    pub(super) async fn contents(&self) -> Checked<(Head, Vec<Record>)> {
        Ok((timeless(self.head().await?), self.records().await?))
    }

    pub(super) async fn blob(&self, blob: &Blob) -> Checked<Option<Bytes>> {
        Ok(self.log.blob(&self.key.owner, blob.id()).await?)
    }

    pub(super) async fn try_remove(&self, expected: u64) -> Checked<RemoveOutcome> {
        Ok(self.log.remove(Remove::new(self.key.clone(), self.incarnation, Revision(expected))).await?)
    }

    pub(super) async fn remove(&self, expected: u64) -> Checked {
        ensure_eq!(self.try_remove(expected).await?, RemoveOutcome::Removed, "the outcome of a removal");
        Ok(())
    }

    pub(super) fn watch(&self, revision: u64) -> Watch {
        Watch::new(self.key.clone(), self.incarnation, Revision(revision))
    }

    /// Requires that several watchers of `revision`, already waiting, all notice `change`.
    pub(super) async fn notices(&self, revision: u64, change: impl Future<Output = Checked>) -> Checked {
        let watchers = race((0..3).map(|_| {
            let probe = self.clone();
            async move {
                // An early return is allowed, so only the head can tell.
                loop {
                    probe.log.changed(probe.watch(revision)).await?;
                    if probe.log.head(&probe.key).await?.is_none_or(|head| head.revision.0 != revision) {
                        return Ok(());
                    }
                    sleep(Duration::from_millis(1)).await;
                }
            }
        }));
        sleep(Duration::from_millis(100)).await;
        change.await?;
        soon("waking the watchers", watchers).await?.map(drop)
    }
}

/// Starts each racer on its own task at once, and collects their results in order.
pub(super) fn race<T, F, I>(racers: I) -> impl Future<Output = Checked<Vec<T>>> + use<T, F, I>
where
    T: Send + 'static,
    F: Future<Output = Checked<T>> + Send + 'static,
    I: IntoIterator<Item = F>,
{
    let mut tasks = tokio::task::JoinSet::new();
    for (place, racer) in racers.into_iter().enumerate() {
        tasks.spawn(async move { (place, racer.await) });
    }
    async move {
        let mut results = tasks.join_all().await;
        results.sort_by_key(|(place, _)| *place);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

/// Sends all of `commits` at once, each through the next of `logs`.
pub(super) async fn race_commits(logs: &[Log], commits: &[Commit]) -> Checked<Vec<CommitOutcome>> {
    let racers: Vec<_> = logs.iter().cloned().cycle().zip(commits.to_vec()).collect();
    race(racers.into_iter().map(|(log, commit)| async move { Ok(log.commit(commit).await) })).await
}

/// Requires that, of many rivals for each revision, one wins whole and the rest conflict.
pub(super) async fn one_writer_wins(logs: &[Log]) -> Checked {
    let probe = Probe::new(&logs[0], "ann", "s").await?;
    let mut won = Vec::new();
    for revision in 0..20 {
        let rivals: Vec<_> = (0..8).map(|n| probe.full_commit(revision, revision * 8 + n)).collect();
        let outcomes = race_commits(logs, &rivals).await?;
        let winners: Vec<_> = (0..8).filter(|n| outcomes[*n] != CommitOutcome::Conflict).collect();
        ensure!(winners.len() == 1, "rivals for one revision ended as {outcomes:?}");
        committed(outcomes[winners[0]].clone())?;
        won.push(rivals[winners[0]].clone());
    }
    probe.holds(&won).await
}

/// Requires that rival creates of one name all return the same winner.
pub(super) async fn one_create_wins(logs: &[Log]) -> Checked {
    for round in 0..10 {
        let rivals = (0..8).map(|n| {
            let log = logs[n % logs.len()].clone();
            async move {
                let mut create = draft("ann", &format!("s{round}"))?;
                create.records = numbered([note(n as u64)]);
                Ok((create.clone(), log.create(create).await?.header))
            }
        });
        let results = race(rivals).await?;
        let winner = &results[0].1;
        ensure!(results.iter().all(|(_, header)| header == winner), "rival creates returned different sessions");
        let sent = results.iter().find(|(create, _)| create.header == *winner).map(|(create, _)| &create.records);
        ensure_eq!(Some(&Probe::of(&logs[0], winner).records().await?), sent, "the list of the winner's records");
    }
    Ok(())
}

pub(super) async fn soon<T>(what: &str, future: impl Future<Output = T>) -> Checked<T> {
    timeout(PATIENCE, future).await.map_err(|_| Failure::new(format!("{what} took more than {PATIENCE:?}")))
}

/// Waits until the store's clock has reached `instant`.
pub(super) async fn clock_reaches(probe: &Probe, instant: Timestamp) -> Checked {
    let wait = async {
        while probe.head().await?.now < instant {
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    };
    soon("a short move of the store's clock", wait).await?
}

//! What one session owes another: a start, a cancellation or an outcome.
//!
//! No commit spans two sessions. So the debtor records the debt in the commit that incurs it, and stays due. Its
//! [handler](crate::Handler) has the other session store what is owed, in a way that is harmless to repeat, and only
//! then clears the debt. After a crash at any point the debtor is still due, and the next worker pays again.
//!
//! | Debtor | The debt is recorded | It is cleared by |
//! | --- | --- | --- |
//! | A document | In its value: see [`Debtor`] | [`Documents::pay`] |
//! | A conversation with the label [`CREDITOR`] | By the commit in which one of its turns ends or is suspended | [`acknowledge`] or [`release`] |
//!
//! So a creditor that waits for a conversation need not be due, or watch it. Whichever process ends the turn makes the
//! conversation due.

use keelwork_core::event::TurnEnded;
use keelwork_core::log::{Commit, Head, Header, Labels, SessionLog};
use keelwork_core::{Queue, Result, SessionId, SessionKey, Timestamp, label};

use crate::retry::{self, Conflicts, Settled};
use crate::{Document, Documents};

/// The label of a conversation whose turns another session waits for. It holds that session's id.
pub const CREDITOR: &str = "keelwork.creditor";
/// The label of a conversation that owes its creditor an outcome. It holds the wake time that the conversation would
/// have without the debt, and is empty if it would have none.
const OWES: &str = "keelwork.owes";

/// A document that can owe another session something. Its [wake time](Document::wake) must have come while it does.
pub trait Debtor: Document {
    /// What it can owe.
    type Debt: PartialEq + Sync;
    /// The other session's answer.
    type Receipt: Sync;

    /// What it owes now.
    fn debt(&self) -> Option<Self::Debt>;

    /// Notes that `debt` has been paid. `now` is the store's clock.
    fn clear(&mut self, debt: &Self::Debt, receipt: &Self::Receipt, now: Timestamp);
}

impl<T: Debtor> Documents<T> {
    /// Awaits `payment`, and then clears `debt` if the document under `key` still has it.
    ///
    /// `payment` has the other session store what is owed. Several processes may pay one debt, so it must be harmless to
    /// repeat. If it fails, the debt stays.
    pub async fn pay(
        &self,
        key: &SessionKey,
        debt: T::Debt,
        payment: impl Future<Output = Result<T::Receipt>>,
    ) -> Result<()> {
        let receipt = payment.await?;
        let cleared = self.change(key, |draft| {
            let now = draft.now();
            if let Some(debtor) = draft.value.as_mut().filter(|debtor| debtor.debt().as_ref() == Some(&debt)) {
                debtor.clear(&debt, &receipt, now);
            }
            Ok(())
        });
        cleared.await
    }
}

/// The session that waits for the turns of the conversation with this header.
pub fn creditor(header: &Header) -> Option<SessionKey> {
    let id = SessionId::new(header.labels.get(CREDITOR)?).ok()?;
    Some(header.key.sibling(id))
}

/// Whether a turn of the conversation has ended or been suspended since the last [acknowledgement](acknowledge).
pub fn owes_outcome(head: &Head) -> bool {
    head.header.labels.contains_key(OWES)
}

/// Makes `commit` record a conversation's debt, if it incurs one or has one. `labels` are those before the commit.
///
/// An implementation of `Sessions` calls this on each commit, after it has set the labels and the wake time.
pub fn record(commit: &mut Commit, labels: &Labels, now: Timestamp) {
    let ends_turn = || commit.entries.iter().any(|entry| entry.kind == TurnEnded::KIND);
    if labels.contains_key(CREDITOR) && (labels.contains_key(OWES) || ends_turn()) {
        owe_outcome(commit, labels, now);
    }
}

pub(crate) fn owe_outcome(commit: &mut Commit, labels: &Labels, now: Timestamp) {
    let own_wake = commit.wake_at.replace(now).map(|at| at.to_string());
    commit.labels.get_or_insert_with(|| labels.clone()).insert(OWES.to_owned(), own_wake.unwrap_or_default());
}

/// Clears a conversation's debt, once the creditor has stored what the conversation showed at `head`.
///
/// If it has changed since `head` the debt stays, since a later turn may have ended.
pub async fn acknowledge(log: &dyn SessionLog, head: &Head) -> Result<()> {
    retry::commit(log, &without_debt(head, &[]), retry::deadline()).await.map(drop)
}

/// Ends the wait for a conversation: it owes nothing more, and its later turns are for the worker of `agent`.
pub async fn release(log: &dyn SessionLog, conversation: &SessionKey, agent: &Queue) -> Result<()> {
    update(log, conversation, |head| {
        head.header.labels.contains_key(CREDITOR).then(|| {
            let mut commit = without_debt(head, &[CREDITOR, label::QUEUE]);
            commit.queue = Some(agent.clone());
            commit
        })
    })
    .await
}

/// Makes the creditor of a conversation due, because the conversation has been removed and will pay nothing.
pub async fn wake_creditor(log: &dyn SessionLog, removed: &Header) -> Result<()> {
    let Some(creditor) = creditor(removed) else { return Ok(()) };
    update(log, &creditor, |head| {
        let mut commit = Commit::on(head);
        commit.wake_at = Some(head.now);
        Some(commit)
    })
    .await
}

/// A commit that clears the debt at `head`, and removes the labels `more` too.
fn without_debt(head: &Head, more: &[&str]) -> Commit {
    let mut commit = Commit::on(head);
    let mut labels = head.header.labels.clone();
    if let Some(own_wake) = labels.remove(OWES) {
        commit.wake_at = Timestamp::try_from(own_wake).ok();
    }
    labels.retain(|name, _| !more.contains(&name.as_str()));
    commit.labels = Some(labels);
    commit
}

/// Sends the commit that `plan` makes of the session's latest head, if the session exists and there is one.
async fn update(log: &dyn SessionLog, session: &SessionKey, plan: impl Fn(&Head) -> Option<Commit>) -> Result<()> {
    let mut conflicts = Conflicts::default();
    loop {
        let head = retry::call(retry::deadline(), || log.head(session)).await?;
        let Some(commit) = head.as_ref().and_then(&plan) else { return Ok(()) };
        if let Settled::Committed(_) = retry::commit(log, &commit, retry::deadline()).await? {
            return Ok(());
        }
        conflicts.lost(session).await?;
    }
}

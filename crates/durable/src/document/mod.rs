//! Typed values in a store. Each is the state of an internal session, and is changed by compare-and-swap.

mod draft;
mod format;

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

pub use draft::Draft;
use draft::Write;
pub(crate) use format::encode;
pub use format::{Document, Stored, Wake};
use keelwork_core::log::{Head, List, Page, Position, Record, Remove, RemoveOutcome};
use keelwork_core::log::{SessionKind, SessionLog, Watch};
use keelwork_core::{Result, Seq, SessionKey};
use tokio::time::Instant;

use crate::journal;
use crate::retry::{self, Conflicts, Settled};

/// The documents of type `T` in a store. Clones are cheap.
///
/// A document's id must start with [`RESERVED_PREFIX`](keelwork_core::SessionId::RESERVED_PREFIX), which keeps
/// applications from opening it as a conversation. Put your plugin's name next, as in `keelwork:acme-quota:2027`.
/// Its storage does not grow with the number of changes, except for the records that you [append](Draft::append).
///
/// # Errors
///
/// Calls are [retried](crate::retry), and then give the store's error. A document that cannot be read is never taken
/// for a missing one: it is `store.corrupt`, or `store.newer_format` if it has a higher [format](Document::FORMAT).
pub struct Documents<T> {
    log: Arc<dyn SessionLog>,
    patience: Duration,
    of: PhantomData<fn() -> T>,
}

impl<T: Document> Documents<T> {
    /// The documents in `log`.
    pub fn new(log: Arc<dyn SessionLog>) -> Self {
        Self { log, patience: retry::PATIENCE, of: PhantomData }
    }

    /// Sets how long each call of the store is retried.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The store.
    pub fn log(&self) -> &Arc<dyn SessionLog> {
        &self.log
    }

    /// The document under `key`, if there is one.
    pub async fn get(&self, key: &SessionKey) -> Result<Option<Stored<T>>> {
        self.head(key).await?.map_or(Ok(None), Stored::decode)
    }

    /// Applies `rule` to the latest document, stores what it leaves in the draft, and returns its answer.
    ///
    /// If another writer comes first, `rule` runs again on the newer document, so it must have no other effect. Nothing
    /// is written if it fails or changes nothing.
    ///
    /// # Errors
    ///
    /// The rule's, the store's, or `session.contended`. After an error of the store the change may be stored or not.
    pub async fn change<R>(&self, key: &SessionKey, rule: impl Fn(&mut Draft<T>) -> Result<R>) -> Result<R> {
        let mut conflicts = Conflicts::default();
        loop {
            let mut draft = self.draft(key).await?;
            let answer = rule(&mut draft)?;
            if self.save(&draft).await? {
                return Ok(answer);
            }
            conflicts.lost(key).await?;
        }
    }

    /// The first half of [`change`](Self::change), for a decision that has to await something. It writes nothing.
    pub async fn draft(&self, key: &SessionKey) -> Result<Draft<T>> {
        Draft::new(key.clone(), self.head(key).await?)
    }

    /// The second half of [`change`](Self::change). `false` means that the draft was not stored: take a new one and
    /// decide again, counting the attempts with [`Conflicts`].
    pub async fn save(&self, draft: &Draft<T>) -> Result<bool> {
        self.save_observed(draft, || ()).await
    }

    /// As [`save`](Self::save), and calls `on_failure` after each attempt at a commit that fails.
    pub async fn save_observed(&self, draft: &Draft<T>, on_failure: impl Fn()) -> Result<bool> {
        match draft.write()? {
            Write::Nothing => Ok(true),
            Write::Create(create) => {
                let head = retry::call(self.give_up_at(), || self.log.create(create.clone())).await?;
                Ok(head.header.incarnation == create.header.incarnation && !create.state.is_empty())
            }
            Write::Commit(commit) => {
                let settled = retry::commit_observed(&*self.log, &commit, self.give_up_at(), on_failure).await?;
                Ok(matches!(settled, Settled::Committed(_)))
            }
            Write::Remove(head) => self.remove(head).await,
            Write::Clear(head) => self.remove(head).await.map(|_| false),
        }
    }

    /// Removes a document and its records. `false` if it has changed since `head`, and is kept.
    pub async fn remove(&self, head: &Head) -> Result<bool> {
        let remove = Remove::new(head.header.key.clone(), head.header.incarnation, head.revision);
        let outcome = retry::call(self.give_up_at(), || self.log.remove(remove.clone())).await?;
        Ok(outcome == RemoveOutcome::Removed)
    }

    /// A page of one owner's documents. Give `list` a prefix or a label that only documents of this type have; its
    /// kind is ignored. Those that cannot be read are in [`Page::damaged`].
    pub async fn page(&self, mut list: List) -> Result<Page<Stored<T>>> {
        list.kind = Some(SessionKind::Internal);
        let mut page = Page::take([], 0);
        loop {
            let heads = retry::call(self.give_up_at(), || self.log.list(list.clone())).await?;
            let is_last = !heads.has_more || heads.items.is_empty();
            list.after = heads.items.last().map(Position::from);
            page.has_more = heads.has_more;
            page.damaged.extend(heads.damaged);
            for head in heads.items {
                let key = head.header.key.clone();
                match Stored::decode(head) {
                    Ok(Some(stored)) => {
                        page.items.push(stored);
                        list.limit = list.limit.saturating_sub(1);
                    }
                    Ok(None) => {}
                    Err(error) if error.code() == "store.corrupt" => page.damaged.push(key),
                    Err(error) => return Err(error),
                }
            }
            if is_last || list.limit == 0 {
                return Ok(page);
            }
        }
    }

    /// The [appended](Draft::append) records after `after`, in order: `limit` of them, or all up to `head`.
    pub async fn records(&self, head: &Head, after: Seq, limit: usize) -> Result<Vec<Record>> {
        journal::records(&*self.log, head, after, limit, self.patience).await
    }

    /// Waits until the document has moved on from `head`, or is gone. It may return early.
    pub async fn changed(&self, head: &Head) -> Result<()> {
        self.log.changed(Watch::new(head.header.key.clone(), head.header.incarnation, head.revision)).await
    }

    async fn head(&self, key: &SessionKey) -> Result<Option<Head>> {
        retry::call(self.give_up_at(), || self.log.head(key)).await
    }

    fn give_up_at(&self) -> Instant {
        Instant::now() + self.patience
    }
}

impl<T> Clone for Documents<T> {
    fn clone(&self) -> Self {
        Self { log: self.log.clone(), patience: self.patience, of: PhantomData }
    }
}

impl<T> fmt::Debug for Documents<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Documents").field("of", &std::any::type_name::<T>()).finish_non_exhaustive()
    }
}

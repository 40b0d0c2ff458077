//! Documents in a store: each is the state of an internal session, and is changed by compare-and-swap.

use std::{sync::Arc, time::Duration};

use keelwork_core::log::{Commit, Create, Head, List, Page, Remove, RemoveOutcome, SessionLog, Watch};
use keelwork_core::{Error, Owner, Result, SessionId, SessionKey, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A reader drops the fields that it does not know when it writes a document back. So a field that must be kept needs a
/// higher format, which an earlier reader refuses.
const FORMAT: u32 = 1;
/// How often a change is worked out again after losing a race.
const MAX_CONFLICTS: usize = 200;
/// How long a claim stands if whoever made it does not finish.
pub(crate) const HOLD: Duration = Duration::from_secs(60);
/// How many sessions the first read of a page asks for.
const FIRST_READ: usize = 16;

pub(crate) trait Document: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync {
    /// When a worker should look at it.
    fn wake_at(&self) -> Option<Timestamp>;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    document: T,
}

#[derive(Clone)]
pub(crate) struct Shelf(pub(crate) Arc<dyn SessionLog>);

impl Shelf {
    pub(crate) async fn get<T: Document>(&self, key: &SessionKey) -> Result<Option<(Head, T)>> {
        let Some(head) = self.0.head(key).await? else { return Ok(None) };
        Ok(decode(&head)?.map(|document| (head, document)))
    }

    /// Makes an empty place for a document, which is removed with `parent`.
    pub(crate) async fn make_room(&self, key: &SessionKey, parent: Option<&SessionId>) -> Result<()> {
        let mut create = Create::internal(key.clone());
        create.header.parent = parent.cloned();
        let found = self.0.create(create).await?;
        // A place that was made for another session, and never filled, would be removed with that one.
        if found.state.is_empty() && found.header.parent.as_ref() != parent {
            self.remove(&found).await?;
            return Err(contended(key));
        }
        Ok(())
    }

    /// Applies `rule` to the latest document, and stores and returns what it makes of it. `None` if there is no place.
    pub(crate) async fn change<T: Document>(
        &self,
        key: &SessionKey,
        rule: impl Fn(&mut Option<T>, Timestamp) -> Result<()>,
    ) -> Result<Option<T>> {
        for _ in 0..MAX_CONFLICTS {
            let Some(head) = self.0.head(key).await? else { return Ok(None) };
            let before = decode(&head)?;
            let mut after = before.clone();
            rule(&mut after, head.now)?;
            let Some(document) = after.as_ref().filter(|_| after != before) else { return Ok(before) };
            let state = serde_json::to_vec(&Versioned { format: FORMAT, document })
                .map_err(|cause| Error::new("event.unstorable", format!("the task is not JSON: {cause}")))?;
            let mut commit = Commit::on(&head);
            (commit.state, commit.wake_at) = (Some(state.into()), document.wake_at());
            if commit.send(&*self.0, tokio::time::sleep).await?.is_some() {
                return Ok(after);
            }
        }
        Err(contended(key))
    }

    /// Up to `limit` documents whose ids are `prefix` and then something greater than `after`.
    pub(crate) async fn page<T: Document>(
        &self,
        owner: &Owner,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<T>> {
        let (mut list, mut found) = (List::new(owner.clone()), Vec::new());
        // The store knows no prefixes. So the reads start small, and name no kind: to fill a page with one kind it would
        // pass over all the owner's later conversations.
        (list.kind, list.limit) = (None, FIRST_READ.min(limit.saturating_add(1)));
        list.after = Some(SessionKey::new(owner, format!("{prefix}{}", after.unwrap_or_default()))?.into());
        loop {
            let page = self.0.list(list.clone()).await?;
            let ours = page.items.partition_point(|head| head.header.key.id.as_str().starts_with(prefix));
            for head in &page.items[..ours] {
                found.extend(decode(head)?);
            }
            if found.len() > limit || ours < page.items.len() || !page.has_more {
                return Ok(Page::take(found, limit));
            }
            list.after = page.items.last().map(Into::into);
            list.limit = (2 * list.limit).min(limit.saturating_add(1) - found.len());
        }
    }

    /// Removes a document. `false` if it has changed since `head`.
    pub(crate) async fn remove(&self, head: &Head) -> Result<bool> {
        let remove = Remove::new(head.header.key.clone(), head.header.incarnation, head.revision);
        Ok(self.0.remove(remove).await? == RemoveOutcome::Removed)
    }

    /// Waits until a session has moved on from `head`. It may return early.
    pub(crate) async fn changed(&self, head: &Head) -> Result<()> {
        self.0.changed(Watch::new(head.header.key.clone(), head.header.incarnation, head.revision)).await
    }
}

fn decode<T: Document>(head: &Head) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    if head.state.is_empty() {
        return Ok(None);
    }
    let id = &head.header.key.id;
    let damaged = |cause| Error::new("store.corrupt", format!("`{id}` is damaged: {cause}; restore it from a backup"));
    if serde_json::from_slice::<Format>(&head.state).map_err(damaged)?.format != FORMAT {
        return Err(Error::new("store.newer_format", format!("`{id}` was written by a later Keelwork; upgrade")));
    }
    serde_json::from_slice(&head.state).map(Some).map_err(damaged)
}

pub(crate) fn contended(key: &SessionKey) -> Error {
    let message = format!("`{}` was changed by another writer meanwhile; try again", key.id);
    Error::new("session.contended", message).with_retryable(true)
}

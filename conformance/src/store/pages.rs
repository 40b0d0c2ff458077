//! Reading a store's lists to their ends, and holding each page to its limit and its word on whether more follow.

use keelwork_core::log::{AllOwners, Due, Head, List, Owners, Page, Position};
use keelwork_core::{Owner, Result, SessionKey};

use super::probe::Log;
use crate::Checked;

/// The items of every page. `ask` is given the last item so far.
async fn all_pages<T, F>(limit: usize, ask: impl Fn(Option<&T>) -> F) -> Checked<Vec<T>>
where
    F: Future<Output = Result<Page<T>>>,
{
    /// More than any check stores.
    const MAX_ITEMS: usize = 2000;
    let mut items = Vec::new();
    loop {
        let page = ask(items.last()).await?;
        ensure!(page.items.len() <= limit, "a page of at most {limit} has {}", page.items.len());
        ensure!(page.damaged.is_empty(), "sound sessions are said to be damaged: {:?}", page.damaged);
        ensure!(!page.items.is_empty() || !page.has_more, "an empty page says that more follow");
        ensure!(!page.items.is_empty() || items.is_empty(), "a page said that more followed, and none did");
        ensure!(items.len() < MAX_ITEMS, "the pages never end");
        items.extend(page.items);
        if !page.has_more {
            return Ok(items);
        }
    }
}

fn after<Whose: Clone>(list: &List<Whose>, last: Option<&Head>) -> List<Whose> {
    let mut next = list.clone();
    next.after = last.map(Position::from).or(next.after);
    next
}

/// The ids in one owner's list.
pub(super) async fn listed(log: &Log, list: List) -> Checked<Vec<String>> {
    let heads = all_pages(list.limit, |last| log.list(after(&list, last))).await?;
    ensure!(heads.iter().all(|head| head.header.key.owner == list.owner), "a list has another owner's session");
    Ok(heads.iter().map(|head| head.header.key.id.to_string()).collect())
}

/// The sessions in a list across owners.
pub(super) async fn listed_across(log: &Log, list: List<AllOwners>) -> Checked<Vec<SessionKey>> {
    let heads = all_pages(list.limit, |last| log.list_all_owners(after(&list, last))).await?;
    Ok(heads.into_iter().map(|head| head.header.key).collect())
}

/// The owners, read `limit` at a time.
pub(super) async fn all_owners(log: &Log, limit: usize) -> Checked<Vec<String>> {
    let ask = |last: Option<&Owner>| {
        let mut owners = Owners::default();
        owners.after = last.cloned();
        owners.limit = limit;
        log.owners(owners)
    };
    Ok(all_pages(limit, ask).await?.iter().map(Owner::to_string).collect())
}

/// The places that `due` gives.
pub(super) async fn due_places(log: &Log, due: Due) -> Checked<Vec<Position>> {
    let ask = |last: Option<&Position>| {
        let mut next = due.clone();
        next.after = last.cloned().or(next.after);
        log.due(next)
    };
    all_pages(due.limit, ask).await
}

/// The sessions that are due in the default queue, read `limit` at a time.
pub(super) async fn all_due(log: &Log, limit: usize) -> Checked<Vec<SessionKey>> {
    let mut due = Due::default();
    due.limit = limit;
    Ok(due_places(log, due).await?.into_iter().map(|place| place.session).collect())
}

//! Finding what waits for a person, or for a worker that has not come.

use std::time::Duration;

use keelwork_core::log::{Due, List, QueueHead};
use keelwork_core::sessions::{ListPending, Pending, PendingPage};
use keelwork_core::{Owner, Result, SessionKey, label};

use crate::{change::Shared, journal};

/// How long work may be due before its queue is reported.
const OVERDUE_AFTER: Duration = Duration::from_secs(60);

pub(crate) async fn page(shared: &Shared, request: ListPending) -> Result<PendingPage> {
    let owner = request.owner.as_ref();
    let mut page = PendingPage::default();
    if request.after.is_none() {
        page.items = overdue_queues(shared, owner).await?;
    }
    let mut list = List::all_owners().label(label::PENDING, label::YES);
    list.after = request.after;
    list.limit = request.limit.max(1);
    let found = journal::page_of(&shared.store, owner, list).await?;
    page.next = found.next();
    page.damaged = found.damaged;
    for head in found.items {
        let session = head.header.key;
        match shared.load(&shared.slots.slot(&session)).await {
            Ok((_, folded)) => page.items.extend(shared.listed(&session, &folded.state).await?),
            Err(error) if error.code() == "store.corrupt" => page.damaged.push(session),
            Err(error) if error.code() == "session.not_found" => {}
            Err(error) => return Err(error),
        }
    }
    Ok(page)
}

async fn overdue_queues(shared: &Shared, owner: Option<&Owner>) -> Result<Vec<(SessionKey, Pending)>> {
    let mut overdue = Vec::new();
    for QueueHead { queue, wake_at, now, .. } in shared.store.0.queues().await? {
        if now.since(wake_at) <= OVERDUE_AFTER {
            continue;
        }
        let due = shared.store.0.due(Due::new(queue.clone())).await?.items;
        let longest = due.into_iter().find(|due| owner.is_none_or(|owner| due.session.owner == *owner));
        if let Some(longest) = longest.filter(|longest| now.since(longest.at) > OVERDUE_AFTER) {
            overdue.push((longest.session, Pending::Overdue { queue, since: longest.at }));
        }
    }
    Ok(overdue)
}

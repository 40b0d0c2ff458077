//! The indexes of lists and queues, and the searches over them.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};

use keelwork_core::log::{Due, Head, List, Order, Owners, Page, Position, QueueHead, SessionKind};
use keelwork_core::{Digest, Owner, Queue, SessionId, Timestamp};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::fault::{Fallible, Fault};
use crate::rows;
use crate::tables::{HEADS, name, stored_key};

/// The name of a list or a queue, a time, an owner and an id.
type Key<'a> = (&'a str, u64, &'a str, &'a str);

/// Each session is here once for every list that it belongs to. In a list by id, the time is 0.
const LISTS: TableDefinition<Key, ()> = TableDefinition::new("lists");
/// Only the sessions that have a wake time.
const QUEUES: TableDefinition<Key, ()> = TableDefinition::new("queues");

/// What a list narrows sessions down to. A list with further filters checks each head that it finds.
#[derive(Clone, Copy)]
enum Filter<'a> {
    Nothing,
    Parent(&'a SessionId),
    Label(&'a str, &'a str),
}

/// It is a digest, because a label may be of any size.
fn list_name(owner: Option<&Owner>, kind: Option<SessionKind>, filter: Filter, order: Order) -> String {
    let (parent, label) = match filter {
        Filter::Nothing => (None, None),
        Filter::Parent(parent) => (Some(parent), None),
        Filter::Label(name, value) => (None, Some((name, value))),
    };
    let parts = keelwork_core::serde_json::json!([owner, kind, parent, label, order == Order::Recent]);
    Digest::of(parts.to_string().as_bytes()).to_string()
}

/// The name of each list that the session is in, and its time there.
fn lists_of(head: &Head) -> BTreeSet<(String, u64)> {
    let header = &head.header;
    let labels = header.labels.iter().map(|(name, value)| Filter::Label(name, value));
    let mut lists = BTreeSet::new();
    for filter in labels.chain(header.parent.as_ref().map(Filter::Parent)).chain([Filter::Nothing]) {
        for owner in [Some(&header.key.owner), None] {
            for kind in [Some(header.kind), None] {
                lists.insert((list_name(owner, kind, filter, Order::Id), 0));
                lists.insert((list_name(owner, kind, filter, Order::Recent), head.active_at.as_millis()));
            }
        }
    }
    lists
}

pub(crate) fn create_tables(write: &WriteTransaction) -> Fallible<()> {
    write.open_table(LISTS)?;
    write.open_table(QUEUES)?;
    Ok(())
}

/// Moves a session's entries from where its `old` head had them to where its `new` one does.
pub(crate) fn update(write: &WriteTransaction, old: Option<&Head>, new: Option<&Head>) -> Fallible<()> {
    let Some(head) = new.or(old) else { return Ok(()) };
    let (owner, id) = name(&head.header.key);
    let mut queues = write.open_table(QUEUES)?;
    if let Some(Head { queue, wake_at: Some(at), .. }) = old {
        queues.remove((queue.as_str(), at.as_millis(), owner, id))?;
    }
    if let Some(Head { queue, wake_at: Some(at), .. }) = new {
        queues.insert((queue.as_str(), at.as_millis(), owner, id), ())?;
    }

    // An ordinary step changes neither, and must not pay for the lists.
    if old.zip(new).is_some_and(|(old, new)| old.header == new.header && old.active_at == new.active_at) {
        return Ok(());
    }
    let [old, new] = [old, new].map(|head| head.map(lists_of).unwrap_or_default());
    let mut lists = write.open_table(LISTS)?;
    for (list, at) in old.difference(&new) {
        lists.remove((list.as_str(), *at, owner, id))?;
    }
    for (list, at) in new.difference(&old) {
        lists.insert((list.as_str(), *at, owner, id), ())?;
    }
    Ok(())
}

/// Removes the entries of a session whose head is damaged, which takes reading them all.
pub(crate) fn remove_damaged(write: &WriteTransaction, session: (&str, &str)) -> Fallible<()> {
    for table in [LISTS, QUEUES] {
        write.open_table(table)?.retain(|(_, _, owner, id), ()| (owner, id) != session)?;
    }
    Ok(())
}

fn key_of<'a>(name: &'a str, at: u64, position: &'a Position) -> Key<'a> {
    (name, at, position.session.owner.as_str(), position.session.id.as_str())
}

pub(crate) fn list(db: &Database, list: &List<Option<Owner>>) -> Fallible<Page<Head>> {
    let snapshot = db.begin_read()?;
    let lists = snapshot.open_table(LISTS)?;
    let heads = snapshot.open_table(HEADS)?;
    let label = list.labels.first().map(|(name, value)| Filter::Label(name, value));
    let filter = list.parent.as_ref().map(Filter::Parent).or(label).unwrap_or(Filter::Nothing);
    let list_name = list_name(list.owner.as_ref(), list.kind, filter, list.order);
    let list_name = list_name.as_str();

    let first = (list_name, 0, list.owner.as_ref().map_or("", Owner::as_str), list.prefix.as_str());
    let entries: Box<dyn Iterator<Item = _>> = match (list.order, &list.after) {
        (Order::Id, after) => {
            let after = after.as_ref().map(|after| key_of(list_name, 0, after)).filter(|after| *after >= first);
            Box::new(lists.range((after.map_or(Included(first), Excluded), Excluded((list_name, 1, "", ""))))?)
        }
        (Order::Recent, after) => {
            let end = (list_name, list.active_before.map_or(u64::MAX, Timestamp::as_millis), "", "");
            let end = after.as_ref().map_or(end, |after| key_of(list_name, after.at.as_millis(), after).min(end));
            Box::new(lists.range((list_name, 0, "", "")..end)?.rev())
        }
    };
    let mut found = Vec::new();
    let mut readable = 0;
    for entry in entries {
        let (key, _) = entry?;
        let (_, _, owner, id) = key.value();
        let has_prefix = id.starts_with(&list.prefix);
        // The head after a page tells whether more follow. One owner's ids with a prefix are next to each other.
        if readable > list.limit || (!has_prefix && list.owner.is_some() && list.order == Order::Id) {
            break;
        }
        if has_prefix {
            let session = stored_key((owner, id))?;
            match heads.get((owner, id))?.map(|row| rows::head(session.clone(), row.value())) {
                Some(Ok(head)) if list.matches(&head) => {
                    readable += 1;
                    found.push(Ok(head));
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => found.push(Err(session)),
            }
        }
    }
    Ok(Page::take_readable(found, list.limit))
}

/// The least text that sorts after `name`. No name holds a control character.
pub(crate) fn just_after(name: &str) -> String {
    format!("{name}\0")
}

pub(crate) fn owners(db: &Database, owners: &Owners) -> Fallible<Page<Owner>> {
    let heads = db.begin_read()?.open_table(HEADS)?;
    let mut found = Vec::new();
    while found.len() <= owners.limit {
        // Each look-up jumps over one owner's sessions.
        let start = just_after(found.last().or(owners.after.as_ref()).map_or("", Owner::as_str));
        let Some((name, _)) = heads.range((start.as_str(), "")..)?.next().transpose()? else { break };
        found.push(stored_key(name.value())?.owner);
    }
    Ok(Page::take(found, owners.limit))
}

pub(crate) fn due(db: &Database, due: &Due) -> Fallible<Page<Position>> {
    let queues = db.begin_read()?.open_table(QUEUES)?;
    let horizon = (due.queue.as_str(), (Timestamp::now() + due.within).as_millis());
    let start = match &due.after {
        Some(after) => key_of(due.queue.as_str(), after.at.as_millis(), after),
        None => (due.queue.as_str(), 0, "", ""),
    };
    let mut found = Vec::new();
    for entry in queues.range((Excluded(start), Unbounded))? {
        let (key, _) = entry?;
        let (queue, at, owner, id) = key.value();
        if (queue, at) > horizon || found.len() > due.limit {
            break;
        }
        found.push(Position { at: Timestamp::from_millis(at), session: stored_key((owner, id))? });
    }
    Ok(Page::take(found, due.limit))
}

pub(crate) fn queues(db: &Database) -> Fallible<Vec<QueueHead>> {
    let queues = db.begin_read()?.open_table(QUEUES)?;
    let mut found: Vec<QueueHead> = Vec::new();
    loop {
        let start = just_after(found.last().map_or("", |head| head.queue.as_str()));
        let Some((key, _)) = queues.range((start.as_str(), 0, "", "")..)?.next().transpose()? else { return Ok(found) };
        let (queue, at, ..) = key.value();
        let queue = Queue::new(queue).map_err(Fault::corrupt)?;
        found.push(QueueHead::new(queue, Timestamp::from_millis(at), Timestamp::now()));
    }
}

//! The [keys](super::keys) by which sessions and blobs are found, and the searches over them.
//!
//! | Index | A key is its tag, and then |
//! | --- | --- |
//! | Names | owner, id |
//! | Lists by id | filter, owner, id |
//! | One owner's lists by activity | digest of the owner, filter, time, owner, id |
//! | Everybody's lists by activity | filter, time, owner, id |
//! | Queues | queue, time, owner, id |
//! | Blobs | SHA-256 of the owner and the blob's id |
//!
//! A name ends with a zero byte, and a time is big-endian. A filter is a digest of a session's kind together with its
//! parent, one of its labels, or nothing. Digests are short and may collide, so a list checks each head that it finds.

use std::collections::BTreeSet;
use std::ops::Range;

use keelwork_core::log::{Due, Head, List, Order, Owners, Page, Position, QueueHead, SessionKind};
use keelwork_core::{BlobId, Digest, Owner, Queue, SessionId, SessionKey, Timestamp};
use rusqlite::Connection;

use super::keys::{END, Scan};
use super::read;
use crate::fault::Faulty;

const NAMES: u8 = 1;
const BY_ID: u8 = 2;
const OWNERS_BY_ACTIVITY: u8 = 3;
const ALL_BY_ACTIVITY: u8 = 4;
const QUEUES: u8 = 5;
const BLOBS: u8 = 6;

/// The tags of the keys that lead to sessions.
pub(super) const SESSION_TAGS: Range<u8> = NAMES..BLOBS;
/// The tags of the keys that lead to blobs.
pub(super) const BLOB_TAGS: Range<u8> = BLOBS..BLOBS + 1;

const DIGEST_BYTES: usize = 8;

/// What a list narrows sessions of one kind down to.
#[derive(Clone, Copy)]
enum Filter<'a> {
    Nothing,
    Parent(&'a SessionId),
    Label(&'a str, &'a str),
}

impl Filter<'_> {
    fn digest(self, kind: SessionKind) -> Vec<u8> {
        let kind = match kind {
            SessionKind::Conversation => 'c',
            SessionKind::Internal => 'i',
        };
        digest(&match self {
            Self::Nothing => kind.to_string(),
            Self::Parent(parent) => format!("{kind}p{parent}"),
            Self::Label(name, value) => format!("{kind}l{}:{name}{value}", name.len()),
        })
    }
}

fn digest(text: &str) -> Vec<u8> {
    Digest::of(text.as_bytes()).to_bytes()[..DIGEST_BYTES].to_vec()
}

/// The start of the keys of one list.
fn list_prefix(order: Order, owner: Option<&Owner>, filter: &[u8]) -> Vec<u8> {
    match (order, owner) {
        (Order::Id, _) => [&[BY_ID], filter].concat(),
        // The owner comes first, so that a commit finds all these keys of a small owner in one page.
        (Order::Recent, Some(owner)) => [&[OWNERS_BY_ACTIVITY], &digest(owner.as_str())[..], filter].concat(),
        (Order::Recent, None) => [&[ALL_BY_ACTIVITY], filter].concat(),
    }
}

fn name(name: impl AsRef<str>) -> Vec<u8> {
    [name.as_ref().as_bytes(), &[0]].concat()
}

fn names(key: &SessionKey) -> Vec<u8> {
    [name(&key.owner), name(&key.id)].concat()
}

fn time(at: Timestamp) -> Vec<u8> {
    at.as_millis().to_be_bytes().to_vec()
}

fn position(at: Timestamp, key: &SessionKey) -> Vec<u8> {
    [time(at), names(key)].concat()
}

/// The first name in `bytes`, and what follows it.
fn parse_name(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let end = bytes.iter().position(|byte| *byte == 0)?;
    Some((str::from_utf8(&bytes[..end]).ok()?, &bytes[end + 1..]))
}

fn parse_names(bytes: &[u8]) -> Option<SessionKey> {
    let (owner, rest) = parse_name(bytes)?;
    SessionKey::new(owner, parse_name(rest)?.0).ok()
}

fn parse_position(bytes: &[u8]) -> Option<Position> {
    let (millis, rest) = bytes.split_first_chunk()?;
    Some(Position { at: Timestamp::from_millis(u64::from_be_bytes(*millis)), session: parse_names(rest)? })
}

/// The next key of `scan` that can be parsed. No request can name another, so only the log can report it.
fn next<T>(db: &Connection, scan: &mut Scan, parse: impl Fn(&[u8]) -> Option<T>) -> Faulty<Option<T>> {
    while let Some(key) = scan.next(db)? {
        match parse(&key) {
            Some(found) => return Ok(Some(found)),
            None => tracing::warn!("a row of keelwork_keys has a damaged name, and is skipped"),
        }
    }
    Ok(None)
}

/// A page of what `next` gives.
fn page<T>(limit: usize, mut next: impl FnMut() -> Faulty<Option<T>>) -> Faulty<Page<T>> {
    // The item after a page tells whether more follow.
    let items = std::iter::from_fn(|| next().transpose()).take(limit.saturating_add(1));
    Ok(Page::take(items.collect::<Faulty<Vec<_>>>()?, limit))
}

pub(super) fn name_key(key: &SessionKey) -> Vec<u8> {
    [vec![NAMES], names(key)].concat()
}

pub(super) fn blob_key(owner: &Owner, id: BlobId) -> Vec<u8> {
    let digest = Digest::of(&[&name(owner)[..], &id.to_bytes()].concat());
    [&[BLOBS], &digest.to_bytes()[..]].concat()
}

/// The session's key in its queue, if it has a wake time.
pub(super) fn queue_key(head: &Head) -> Option<Vec<u8>> {
    head.wake_at.map(|at| [vec![QUEUES], name(&head.queue), position(at, &head.header.key)].concat())
}

/// Every key that leads to the session.
pub(super) fn all_keys(head: &Head) -> BTreeSet<Vec<u8>> {
    let header = &head.header;
    let names = names(&header.key);
    let position = position(head.active_at, &header.key);
    let labels = header.labels.iter().map(|(name, value)| Filter::Label(name, value));
    let mut keys: BTreeSet<_> = queue_key(head).into_iter().chain([name_key(&header.key)]).collect();
    for filter in labels.chain(header.parent.as_ref().map(Filter::Parent)).chain([Filter::Nothing]) {
        let filter = filter.digest(header.kind);
        keys.insert([list_prefix(Order::Id, None, &filter), names.clone()].concat());
        for owner in [Some(&header.key.owner), None] {
            keys.insert([list_prefix(Order::Recent, owner, &filter), position.clone()].concat());
        }
    }
    keys
}

/// Where in the order of ids the owner's ids with this prefix begin.
fn first_with_prefix(owner: &Owner, prefix: &str) -> Vec<u8> {
    [&name(owner), prefix.as_bytes()].concat()
}

/// The walk through the narrowest index that has every session of `list`.
fn scan(list: &List<Option<Owner>>) -> Scan {
    let label = list.labels.first().map(|(name, value)| Filter::Label(name, value));
    let filter = list.parent.as_ref().map(Filter::Parent).or(label).unwrap_or(Filter::Nothing);
    let kinds = list.kind.map_or(vec![SessionKind::Conversation, SessionKind::Internal], |kind| vec![kind]);
    let prefixes = kinds.into_iter().map(|kind| list_prefix(list.order, list.owner.as_ref(), &filter.digest(kind)));
    let mut scan = Scan { prefixes: prefixes.collect(), ..Scan::of(Vec::new()) };
    match list.order {
        Order::Id => {
            if let Some(owner) = &list.owner {
                scan.low = first_with_prefix(owner, &list.prefix);
                scan.high = [&scan.low, END].concat();
            }
            if let Some(after) = &list.after {
                scan.skip(&names(&after.session));
            }
        }
        Order::Recent => {
            let after = list.after.as_ref().map(|after| position(after.at, &after.session));
            scan.high = after.into_iter().chain(list.active_before.map(time)).min().unwrap_or(scan.high);
            scan.is_descending = true;
        }
    }
    scan
}

pub(crate) fn list(db: &Connection, list: &List<Option<Owner>>) -> Faulty<Page<Head>> {
    let parse = |bytes: &[u8]| match list.order {
        Order::Id => parse_names(bytes),
        Order::Recent => parse_position(bytes).map(|position| position.session),
    };
    let mut scan = scan(list);
    let mut found = Vec::new();
    let mut readable = 0;
    // The head after a page tells whether more follow.
    while readable <= list.limit
        && let Some(key) = next(db, &mut scan, parse)?
    {
        if !key.id.as_str().starts_with(&list.prefix) {
            // Across owners, jump to this owner's ids with the prefix, or past them to the next owner.
            match list.order {
                Order::Id if *key.id.as_str() < *list.prefix => {
                    scan.jump_to(first_with_prefix(&key.owner, &list.prefix))
                }
                Order::Id => scan.skip(&name(&key.owner)),
                Order::Recent => {}
            }
        } else if list.owner.as_ref().is_none_or(|owner| *owner == key.owner) {
            match read::head(db, &key) {
                Ok(Some(head)) if list.matches(&head) => {
                    readable += 1;
                    found.push(Ok(head));
                }
                Ok(Some(_)) => {}
                Err(fault) if !fault.is_damage() => return Err(fault),
                Ok(None) | Err(_) => found.push(Err(key)),
            }
        }
    }
    Ok(Page::take_readable(found, list.limit))
}

pub(crate) fn owners(db: &Connection, owners: &Owners) -> Faulty<Page<Owner>> {
    let mut scan = Scan::of(vec![NAMES]);
    let mut last = owners.after.clone();
    page(owners.limit, || {
        if let Some(owner) = &last {
            scan.skip(&name(owner));
        }
        last = next(db, &mut scan, parse_names)?.map(|key| key.owner);
        Ok(last.clone())
    })
}

/// The first of the owner's sessions, of any kind and damaged or not.
pub(super) fn sessions_of(db: &Connection, owner: &Owner, limit: usize) -> Faulty<Page<SessionKey>> {
    let mut scan = Scan { low: name(owner), high: [&name(owner), END].concat(), ..Scan::of(vec![NAMES]) };
    page(limit, || next(db, &mut scan, parse_names))
}

pub(crate) fn due(db: &Connection, due: &Due) -> Faulty<Page<Position>> {
    let mut scan = Scan::of([vec![QUEUES], name(&due.queue)].concat());
    scan.high = [&time(Timestamp::now() + due.within), END].concat();
    if let Some(after) = &due.after {
        scan.skip(&position(after.at, &after.session));
    }
    page(due.limit, || next(db, &mut scan, parse_position))
}

pub(crate) fn queues(db: &Connection) -> Faulty<Vec<QueueHead>> {
    let now = Timestamp::now();
    let parse = |bytes: &[u8]| {
        let (queue, rest) = parse_name(bytes)?;
        Some(QueueHead::new(Queue::new(queue).ok()?, parse_position(rest)?.at, now))
    };
    let mut scan = Scan::of(vec![QUEUES]);
    let mut queues = Vec::new();
    while let Some(head) = next(db, &mut scan, parse)? {
        scan.skip(&name(&head.queue));
        queues.push(head);
    }
    Ok(queues)
}

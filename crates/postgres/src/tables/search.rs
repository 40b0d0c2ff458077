//! The port's searches. Each reads one range of one index, so a page costs the same in a store of any size.

use keelwork_core::log::{Due, Head, List, Order, Owners, Page, Position, QueueHead, SessionKind};
use keelwork_core::{Owner, Queue, SessionId};
use tokio_postgres::{Row, types::Type};

use super::format::Schema;
use super::read::{head_of, key_of};
use super::{Statement, column, count, json_of, millis, timestamp};
use crate::connect::Pool;
use crate::fault::{Fault, Faulty};

/// A place in an index, which no session need have.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cursor<'a> {
    at: i64,
    owner: &'a str,
    id: &'a str,
}

impl<'a> From<&'a Position> for Cursor<'a> {
    fn from(place: &'a Position) -> Self {
        Self { at: millis(place.at), owner: place.session.owner.as_str(), id: place.session.id.as_str() }
    }
}

impl<'a> Statement<'a> {
    fn with_cursor(self, cursor: &Cursor<'_>) -> Self {
        self.with(Type::INT8, cursor.at)
            .with(Type::TEXT, cursor.owner.to_owned())
            .with(Type::TEXT, cursor.id.to_owned())
    }
}

pub(crate) async fn list(db: &Pool, schema: &Schema, list: &List<Option<Owner>>) -> Faulty<Page<Head>> {
    // No id holds this character, and the server would refuse it.
    if list.prefix.contains('\0') {
        return Ok(Page::take([], 0));
    }
    let mut found = Vec::new();
    // The head after a page tells whether more follow. One statement finds them all, unless some rows are damaged.
    let mut wanted = list.limit.saturating_add(1);
    let mut select = select_heads(schema, list, &start_of(list), wanted);
    loop {
        let rows = db.query(&select).await?;
        let is_end = rows.len() < wanted;
        for row in &rows {
            let Some(key) = unless_damaged(key_of(row)) else { continue };
            let head = head_of(row).map_err(|_| key);
            wanted -= usize::from(head.is_ok());
            found.push(head);
        }
        let Some(last) = rows.last().filter(|_| !is_end && wanted > 0) else {
            return Ok(Page::take_readable(found, list.limit));
        };
        let after = Cursor {
            at: column(last, "listed_at")?,
            owner: column(last, "listed_owner")?,
            id: column(last, "listed_id")?,
        };
        select = select_heads(schema, list, &after, wanted);
    }
}

/// The place just before a list's page.
fn start_of(list: &List<Option<Owner>>) -> Cursor<'_> {
    let owner = list.owner.as_ref().map_or("", Owner::as_str);
    let first = Cursor { at: list.active_before.map_or(i64::MAX, millis), owner, id: "" };
    match (list.after.as_ref().map(Cursor::from), list.order) {
        (None, _) => first,
        (Some(after), Order::Id) => after,
        (Some(after), Order::Recent) => after.min(first),
    }
}

fn select_heads<'a>(schema: &Schema, list: &'a List<Option<Owner>>, after: &Cursor<'_>, limit: usize) -> Statement<'a> {
    let (range, order) = match (&list.owner, list.order) {
        (Some(_), Order::Id) => ("owner = $3 AND id > $4 AND active_at < $5", "listed_owner, listed_id"),
        (None, Order::Id) => ("(owner, id) > ($3, $4) AND active_at < $5", "listed_owner, listed_id"),
        // With `owner =`, the planner might filter the index of all owners' activity, which has the same order.
        (Some(_), Order::Recent) => (
            "owner >= $3 AND (owner, active_at, id) < ($3, $2, $4)",
            "listed_owner DESC, listed_at DESC, listed_id DESC",
        ),
        (None, Order::Recent) => {
            ("(active_at, owner, id) < ($2, $3, $4)", "listed_at DESC, listed_owner DESC, listed_id DESC")
        }
    };
    // The first term picks the range. `OFFSET 0` keeps the look-up of each head from becoming a join of whole tables.
    let select = schema.call(&format!(
        "SELECT head.*, listed_at, listed_owner, listed_id, keelwork.clock()
         FROM (
             SELECT of_kind.* FROM unnest($6) AS wanted (is_internal), LATERAL (
                 SELECT session, active_at AS listed_at, owner AS listed_owner, id AS listed_id
                 FROM keelwork.listings AS listing
                 WHERE term = (keelwork.terms($7, $8))[1] AND is_internal = wanted.is_internal AND {range}
                     AND ($9 = '' OR id >= $9) AND ($10 IS NULL OR id < $10)
                     AND (cardinality(keelwork.terms($7, $8)) <= 2 OR keelwork.terms($7, $8)
                         <@ ARRAY(SELECT term FROM keelwork.listings WHERE session = listing.session))
                 ORDER BY {order} LIMIT $11
             ) AS of_kind
             ORDER BY {order} LIMIT $11
         ) AS page, LATERAL (SELECT * FROM keelwork.sessions WHERE number = session OFFSET 0) AS head
         WHERE keelwork.require_format($1) ORDER BY {order}"
    ));
    let are_internal = list.kind.map_or(vec![false, true], |kind| vec![kind == SessionKind::Internal]);
    let labels: String = list.labels.iter().map(|label| json_of(&[label.clone()].into())).collect();
    select
        .in_index_order()
        .with_cursor(after)
        .with(Type::INT8, list.active_before.map_or(i64::MAX, millis))
        .with(Type::BOOL_ARRAY, are_internal)
        .with(Type::TEXT, list.parent.as_ref().map(SessionId::as_str))
        .with(Type::TEXT, labels)
        .with(Type::TEXT, &list.prefix)
        .with(Type::TEXT, end_of_prefix(&list.prefix))
        .with(Type::INT8, count(limit))
}

/// The least text that comes after all that starts with `prefix`, if there is one.
fn end_of_prefix(prefix: &str) -> Option<String> {
    let mut end = prefix.trim_end_matches(char::MAX).to_owned();
    let last = end.pop()?;
    end.extend((last..=char::MAX).nth(1));
    Some(end)
}

pub(crate) async fn owners(db: &Pool, schema: &Schema, owners: &Owners) -> Faulty<Page<Owner>> {
    // It leaps from each owner to the next, past their sessions.
    let select = schema.call(
        r#"WITH RECURSIVE found (owner) AS (
             SELECT $2 COLLATE "C"
             UNION ALL
             SELECT next.* FROM found, LATERAL (
                 SELECT owner FROM keelwork.sessions WHERE owner > found.owner ORDER BY owner LIMIT 1) AS next)
         SELECT owner FROM found WHERE keelwork.require_format($1) OFFSET 1 LIMIT $3"#,
    );
    let select = select.with(Type::TEXT, owners.after.as_ref().map_or("", Owner::as_str));
    page(db, select, owners.limit, |row| Owner::new(column::<&str>(row, "owner")?).map_err(damaged_name)).await
}

pub(crate) async fn due(db: &Pool, schema: &Schema, due: &Due) -> Faulty<Page<Position>> {
    // An index can be searched only with a clock that stands still.
    let select = schema.call(
        "SELECT wake_at, owner, id FROM keelwork.sessions
         WHERE keelwork.require_format($1) AND queue = $2 AND (wake_at, owner, id) > ($3, $4, $5)
             AND wake_at <= floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint + $6
         ORDER BY wake_at, owner, id LIMIT $7",
    );
    let select = select
        .with(Type::TEXT, due.queue.as_str())
        .with_cursor(&due.after.as_ref().map_or(Cursor { at: i64::MIN, owner: "", id: "" }, Cursor::from))
        .with(Type::INT8, count(due.within.as_millis()).min(i64::MAX / 2));
    page(db, select, due.limit, |row| Ok(Position { at: timestamp(column(row, "wake_at")?), session: key_of(row)? }))
        .await
}

pub(crate) async fn queues(db: &Pool, schema: &Schema) -> Faulty<Vec<QueueHead>> {
    // It leaps from the front of each queue to the front of the next.
    let select = schema.call(
        r#"WITH RECURSIVE found (queue, wake_at) AS (
             SELECT '' COLLATE "C", 0::bigint
             UNION ALL
             SELECT next.* FROM found, LATERAL (
                 SELECT queue, wake_at FROM keelwork.sessions WHERE queue > found.queue AND wake_at IS NOT NULL
                 ORDER BY queue, wake_at LIMIT 1) AS next)
         SELECT *, keelwork.clock() FROM found WHERE keelwork.require_format($1) OFFSET 1"#,
    );
    let head_of = |row: &Row| {
        let queue = Queue::new(column::<&str>(row, "queue")?).map_err(damaged_name)?;
        Ok(QueueHead::new(queue, timestamp(column(row, "wake_at")?), timestamp(column(row, "clock")?)))
    };
    Ok(db.query(&select.in_index_order()).await?.iter().map(head_of).filter_map(unless_damaged).collect())
}

/// Runs `select`, whose last parameter is still to be given: its limit.
async fn page<T>(db: &Pool, select: Statement<'_>, limit: usize, item_of: fn(&Row) -> Faulty<T>) -> Faulty<Page<T>> {
    // The row after a page tells whether more follow.
    let rows = db.query(&select.in_index_order().with(Type::INT8, count(limit.saturating_add(1)))).await?;
    let mut page = Page::take(rows.iter().map(item_of).filter_map(unless_damaged), limit);
    page.has_more |= rows.len() > limit && !page.items.is_empty();
    Ok(page)
}

fn damaged_name(_: keelwork_core::Error) -> Fault {
    Fault::Damaged("a name".into())
}

/// No request can name a row whose name is damaged, so only the log can report it.
fn unless_damaged<T>(named: Faulty<T>) -> Option<T> {
    named.inspect_err(|_| tracing::warn!("a row of the table `sessions` has a damaged name, and is skipped")).ok()
}

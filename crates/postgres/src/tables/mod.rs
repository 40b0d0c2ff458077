//! The stored format, and the port's operations as statements.

pub(crate) mod format;
pub(crate) mod read;
pub(crate) mod search;
pub(crate) mod write;

use keelwork_core::log::{Labels, SessionKind};
use keelwork_core::{Incarnation, SessionKey, Timestamp, Unique};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql, Type};

use crate::fault::{Fault, Faulty};

/// SQL with its parameters. Their types are sent along, so that it need not be prepared first.
pub(crate) struct Statement<'a> {
    pub(crate) sql: String,
    /// The planner must follow an index that has the order asked for, whatever its statistics say.
    pub(crate) is_in_index_order: bool,
    parameters: Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>,
}

impl<'a> Statement<'a> {
    fn new(sql: String) -> Self {
        Self { sql, is_in_index_order: false, parameters: Vec::new() }
    }

    fn in_index_order(self) -> Self {
        Self { is_in_index_order: true, ..self }
    }

    /// Adds the next parameter.
    fn with(mut self, kind: Type, value: impl ToSql + Send + Sync + 'a) -> Self {
        self.parameters.push((Box::new(value), kind));
        self
    }

    /// Adds a session's owner and id.
    fn with_key(self, key: &'a SessionKey) -> Self {
        self.with(Type::TEXT, key.owner.as_str()).with(Type::TEXT, key.id.as_str())
    }

    pub(crate) fn parameters(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        self.parameters.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect()
    }
}

fn column<'a, T: FromSql<'a>>(row: &'a Row, name: &str) -> Faulty<T> {
    row.try_get(name).map_err(|_| Fault::Damaged(format!("the column `{name}`")))
}

fn only(rows: &[Row]) -> Faulty<&Row> {
    rows.first().ok_or_else(|| Fault::Damaged("a function of the schema".into()))
}

/// A revision, seq or limit as a `bigint`. No session gets as far as the largest, so that stands for all beyond it.
fn count(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn millis(at: Timestamp) -> i64 {
    count(at.as_millis())
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis.try_into().unwrap_or(0))
}

fn bytes_of(incarnation: Incarnation) -> Vec<u8> {
    incarnation.0.to_bytes().into()
}

fn incarnation_of(bytes: &[u8]) -> Option<Incarnation> {
    Some(Incarnation(Unique::from_bytes(bytes.try_into().ok()?)))
}

/// Labels as they are stored, which is also the form that the function `terms` reads.
fn json_of(labels: &Labels) -> String {
    serde_json::to_string(labels).expect("a map of strings serializes")
}

fn kind_name(kind: SessionKind) -> &'static str {
    match kind {
        SessionKind::Conversation => "conversation",
        SessionKind::Internal => "internal",
    }
}

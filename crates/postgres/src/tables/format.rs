//! The schema's name and version, and bringing it up to date.

use std::time::Duration;

use keelwork_core::{Queue, log::KEPT_RECEIPTS};
use tokio_postgres::types::Type;

use super::{Statement, column, only};
use crate::connect::{Connection, Pool};
use crate::fault::{Fault, Faulty};

pub(crate) const LATEST: i32 = 2;

/// Stops the processes of format 1. It is committed by itself, before the tables change: those processes lock `format`
/// and `sessions` in either order, so a transaction that wanted both would deadlock with them.
///
/// A statement that waited for this lock goes on with its earlier snapshot, in which an `UPDATE` would not show. A new
/// column's default shows in every snapshot.
const FENCE: &str = "ALTER TABLE keelwork.format DROP version, ADD version integer NOT NULL DEFAULT 2, ADD unfinished text DEFAULT 'tables';";

/// Follows the [`FENCE`].
const TABLES: &str = concat!(include_str!("functions.sql"), include_str!("format-2.sql"));

/// The first half of the advisory lock that migrations take: `KEEL`.
const LOCK_CLASS: i32 = 0x4B45_454C;

/// A schema's name, which the options have checked to need no escaping.
pub(crate) struct Schema(String);

impl Schema {
    pub(crate) fn new(name: &str) -> Self {
        Self(name.to_owned())
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// `sql`, which is written for the schema `keelwork`, for this one.
    pub(super) fn statement<'a>(&self, sql: &str) -> Statement<'a> {
        Statement::new(sql.replace("keelwork.", &format!("\"{}\".", self.0)))
    }

    /// As [`statement`](Self::statement), with the format that this program knows as `$1`. The SQL must pass that to
    /// `require_format`.
    pub(super) fn call<'a>(&self, sql: &str) -> Statement<'a> {
        self.statement(sql).with(Type::INT4, LATEST)
    }

    /// `sql` with the constants that it names, and then the end of its transaction.
    fn script(&self, sql: &str) -> String {
        let sql = sql.replace(":kept_receipts", &KEPT_RECEIPTS.to_string());
        let sql = sql.replace(":default_queue", &format!("'{}'", Queue::default()));
        self.statement(&format!("{sql}; COMMIT")).sql
    }
}

/// What there is of a store. An upgrade passes through the last four in order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Found {
    NoSchema,
    EmptySchema,
    Format1,
    /// Nothing of format 1 runs any more, and the tables are as it left them.
    Fenced,
    /// The tables are up to date, and what they hold is yet to be converted.
    Unconverted,
    Ready,
}

/// Creates or upgrades the tables. A schema that is up to date is only read, so its user needs no right to alter it.
///
/// After a fault the connection must be dropped, which rolls back the step that was under way.
pub(crate) async fn migrate(db: &Connection, schema: &Schema, timeout: Duration) -> Faulty<Found> {
    let name = schema.name();
    let tables_of_format_1 = include_str!("format-1.sql");
    let create = format!("{tables_of_format_1} {FENCE} {TABLES} UPDATE keelwork.format SET unfinished = NULL");
    // Of processes that start together one does each step, and the others find it done when they get the lock.
    let lock = format!("SELECT pg_advisory_xact_lock({LOCK_CLASS}, hashtext('{name}'))");
    loop {
        let found = look(db, schema).await?;
        let step = match found {
            Found::NoSchema => format!("CREATE SCHEMA \"{name}\"; {create}"),
            Found::EmptySchema => create.clone(),
            Found::Format1 => FENCE.to_owned(),
            Found::Fenced => format!("{TABLES} UPDATE keelwork.format SET unfinished = 'contents'"),
            Found::Unconverted | Found::Ready => return Ok(found),
        };
        db.begin().await?;
        let is_upgrade = matches!(found, Found::Format1 | Found::Fenced);
        if is_upgrade {
            // It takes as long as the store is large, for the process that does it and for those that wait.
            let limit_locks = format!("SET LOCAL lock_timeout = {}", timeout.as_millis());
            db.execute_without_limit(&format!("SET LOCAL statement_timeout = 0; {lock}; {limit_locks}")).await?;
        } else {
            db.execute(&lock).await?;
        }
        if look(db, schema).await? != found {
            db.execute("ROLLBACK").await?;
        } else if is_upgrade {
            db.execute_without_limit(&schema.script(&step)).await?;
        } else {
            db.execute(&schema.script(&step)).await?;
        }
    }
}

/// Ends an upgrade, once the contents are converted.
pub(crate) async fn finish(db: &Pool, schema: &Schema) -> Faulty<()> {
    db.query(&schema.call("UPDATE keelwork.format SET unfinished = NULL WHERE version = $1")).await.map(drop)
}

async fn look(db: &Connection, schema: &Schema) -> Faulty<Found> {
    let survey = Statement::new(
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1) AS has_schema,
             EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'format') AS has_format,
             current_setting('server_encoding') AS encoding, current_setting('server_version_num')::integer AS release"
            .to_owned(),
    );
    let rows = db.query_within(&survey.with(Type::TEXT, schema.name())).await?;
    let row = only(&rows)?;
    let refuse = |reason: &str| Err(Fault::Refused(reason.to_owned()));
    if column::<i32>(row, "release")? < 14_00_00 {
        return refuse("runs a PostgreSQL version older than 14; upgrade the server");
    }
    if !matches!(column(row, "encoding")?, "UTF8" | "SQL_ASCII") {
        return refuse(
            "has an encoding that cannot store all Unicode names; use a database created with ENCODING 'UTF8'",
        );
    }
    if !column::<bool>(row, "has_format")? {
        return Ok(if column(row, "has_schema")? { Found::EmptySchema } else { Found::NoSchema });
    }
    // Other formats have other columns.
    let select =
        schema.statement("SELECT version, to_jsonb(format) ->> 'unfinished' AS unfinished FROM keelwork.format");
    let damage = || Fault::Damaged("the format's version".into());
    let rows = db.query_within(&select).await?;
    let row = rows.first().ok_or_else(damage)?;
    match (column(row, "version")?, column(row, "unfinished")?) {
        (1, None) => Ok(Found::Format1),
        (LATEST, Some("tables")) => Ok(Found::Fenced),
        (LATEST, Some("contents")) => Ok(Found::Unconverted),
        (LATEST, None) => Ok(Found::Ready),
        (version, _) if version > LATEST => Err(Fault::Newer(version)),
        _ => Err(damage()),
    }
}

//! The schema's name and version, and bringing it up to date.

use tokio_postgres::types::Type;

use super::{Statement, column, only};
use crate::connect::Connection;
use crate::fault::{Fault, Faulty};

/// Each makes the next format of the one before. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

pub(crate) const LATEST: i32 = MIGRATIONS.len() as i32;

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
}

/// What there is of a store.
enum Found {
    NoSchema,
    EmptySchema,
    Format(i32),
}

/// Creates or upgrades the schema. One that is up to date is only read, so its user needs no right to alter it.
///
/// After a fault the connection must be dropped, which rolls everything back.
pub(crate) async fn migrate(db: &Connection, schema: &Schema) -> Faulty<()> {
    if matches!(look(db, schema).await?, Found::Format(LATEST)) {
        return Ok(());
    }
    // Of processes that start together one does the work, and the others find it done when they get the lock.
    let name = schema.name();
    db.begin().await?;
    db.execute(&format!("SELECT pg_advisory_xact_lock({LOCK_CLASS}, hashtext('{name}'))")).await?;
    let (mut script, done) = match look(db, schema).await? {
        Found::Format(LATEST) => return db.execute("ROLLBACK").await,
        Found::NoSchema => (format!("CREATE SCHEMA \"{name}\";"), 0),
        Found::EmptySchema => (String::new(), 0),
        Found::Format(older) => ("LOCK TABLE keelwork.format;".to_owned(), older as usize),
    };
    script.extend(MIGRATIONS[done..].iter().copied());
    script += &format!("UPDATE keelwork.format SET version = {LATEST}; COMMIT");
    db.execute(&schema.statement(&script).sql).await
}

async fn look(db: &Connection, schema: &Schema) -> Faulty<Found> {
    let survey = Statement::new(
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1) AS has_schema,
             EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'format') AS has_format,
             current_setting('server_encoding') AS encoding, current_setting('server_version_num')::integer AS release"
            .to_owned(),
    );
    let rows = db.query_within(&survey.with(Type::TEXT, schema.name())).await?;
    let (row, refuse) = (only(&rows)?, |reason: &str| Err(Fault::Refused(reason.to_owned())));
    if column::<i32>(row, "release")? < 14_00_00 {
        return refuse("runs a release before 14; upgrade the server");
    }
    if !matches!(column(row, "encoding")?, "UTF8" | "SQL_ASCII") {
        return refuse("has an encoding that cannot hold every name; use a database created with ENCODING 'UTF8'");
    }
    if !column::<bool>(row, "has_format")? {
        return Ok(if column(row, "has_schema")? { Found::EmptySchema } else { Found::NoSchema });
    }
    let rows = db.query_within(&schema.statement("SELECT max(version) AS version FROM keelwork.format")).await?;
    match column(only(&rows)?, "version")? {
        Some(version @ 1..=LATEST) => Ok(Found::Format(version)),
        Some(version) if version > LATEST => Err(Fault::Newer(version)),
        _ => Err(Fault::Damaged("the format's version".into())),
    }
}

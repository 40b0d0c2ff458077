//! What can go wrong, whether a write may have applied all the same, and how it is put to the caller.

use std::{error::Error as _, io};

use keelwork_core::{Error, log::blob_missing};
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::tables::format;

pub(crate) type Faulty<T> = Result<T, Fault>;

// The states that the schema's functions raise.
const NEWER_FORMAT: &str = "KW001";
const BLOB_MISSING: &str = "KW002";
const EXPIRED: &str = "KW003";

const UNAVAILABLE: &str = "store.unavailable";
const RESTORE: &str = "check that nothing else writes to its tables, and restore a backup";

/// A failure that has not yet been given its code or the database's name.
#[derive(Debug)]
pub(crate) enum Fault {
    /// No connection could be made, so nothing was sent.
    Connect(tokio_postgres::Error),
    /// No connection was to be had in time, so nothing was sent.
    NoConnection,
    /// A statement failed, or its connection did.
    Statement(tokio_postgres::Error),
    /// A statement was sent, and no answer came in time.
    Silence,
    /// A stored value is not one that this crate writes. The text names the part.
    Damaged(String),
    /// The schema is of this later format.
    Newer(i32),
    /// The store will not do this. The text gives the cause and the remedy.
    Refused(String),
}

impl Fault {
    pub(crate) fn closed() -> Self {
        Self::Refused("was closed by this process; connect again".into())
    }

    /// The server's own report on a statement that it rolled back.
    ///
    /// A fatal error is no such report: a server that is told to stop sends one even after it has committed. Nor is a
    /// connection error, which a proxy sends when it has lost the server.
    fn rollback(&self) -> Option<&DbError> {
        let Self::Statement(error) = self else { return None };
        error.as_db_error().filter(|report| {
            let state = report.code().code();
            report.parsed_severity() == Some(Severity::Error) && !state.starts_with("08") && state != "40003"
        })
    }

    pub(crate) fn is_expiry(&self) -> bool {
        self.rollback().is_some_and(|report| report.code().code() == EXPIRED)
    }

    /// Whether the server, the database or the user has all the connections that it may.
    pub(crate) fn is_connection_limit(&self) -> bool {
        matches!(self, Self::Connect(error) if error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS))
    }

    /// Whether a write that met this may have been applied.
    pub(crate) fn leaves_doubt(&self) -> bool {
        matches!(self, Self::Statement(_) | Self::Silence | Self::Damaged(_)) && self.rollback().is_none()
    }

    /// Whether the connection that met this is of no more use. One that has turned read-only is to a demoted server.
    pub(crate) fn spoils_connection(&self) -> bool {
        self.rollback().is_none_or(|report| report.code().code() == "25006")
    }

    /// The error for the caller. `name` is the database as a person would know it.
    pub(crate) fn explain(self, name: &str) -> Error {
        if let Some((state, detail)) = self.rollback().and_then(|report| Some((report.code().code(), report.detail()?)))
        {
            match (state, detail.parse(), detail.parse()) {
                (BLOB_MISSING, Ok(blob), _) => return blob_missing(blob),
                (NEWER_FORMAT, _, Ok(found)) => return Self::Newer(found).explain(name),
                _ => {}
            }
        }
        let (code, rest) = match &self {
            Self::Connect(error) | Self::Statement(error) => match error.as_db_error() {
                Some(report) => classify_report(report),
                None => classify_transport(error, matches!(self, Self::Connect(_))),
            },
            Self::NoConnection => (
                UNAVAILABLE,
                "did not provide a connection in time; check that the server is reachable, or raise `max_connections`"
                    .into(),
            ),
            Self::Silence => (UNAVAILABLE, "did not answer in time; check the server and the network".into()),
            Self::Damaged(part) => ("store.corrupt", format!("is damaged: {part} is corrupt; {RESTORE}")),
            Self::Newer(found) => (
                "store.newer_format",
                format!(
                    "has format {found}, but this program supports formats up to {}; upgrade the program",
                    format::LATEST
                ),
            ),
            Self::Refused(reason) => ("store.failed", reason.clone()),
        };
        let error = Error::new(code, format!("{name} {rest}")).with_retryable(code == UNAVAILABLE);
        match self {
            Self::Connect(source) | Self::Statement(source) => error.with_source(source),
            _ => error,
        }
    }
}

/// Only the report's first line is passed on, since its detail may quote a row.
fn classify_report(report: &DbError) -> (&'static str, String) {
    let state = report.code().code();
    let said = report.message();
    let (code, what, remedy) = match (state, state.get(..2).unwrap_or_default()) {
        ("53100", _) => ("store.full", "cannot grow", "make room on its disk, then try again"),
        ("XX001" | "XX002", _) | (_, "23") => ("store.corrupt", "is damaged", RESTORE),
        ("53300", _) => (
            UNAVAILABLE,
            "has too many connections",
            "raise the server's `max_connections`, or lower `postgres.max_connections`",
        ),
        ("57014" | "55P03", _) => (UNAVAILABLE, "cancelled a statement", "try again, or raise `timeout_seconds`"),
        ("25006", _) | (_, "08" | "40" | "53" | "57" | "58") => (UNAVAILABLE, "is unavailable", "try again"),
        // At login this state means a database that is closed, as for maintenance.
        ("55000", _) if report.parsed_severity() == Some(Severity::Fatal) => {
            (UNAVAILABLE, "is unavailable", "try again")
        }
        (_, "28" | "3D") => ("store.failed", "refused the login", "check the URL, and the server's pg_hba.conf"),
        ("42501", _) => (
            "store.failed",
            "refused a statement",
            "grant the user that privilege, or make the user the schema's owner",
        ),
        _ => ("store.failed", "refused a statement", "check that nothing else uses or alters the store's schema"),
    };
    (code, format!("{what} ({said}); {remedy}"))
}

fn classify_transport(error: &tokio_postgres::Error, connecting: bool) -> (&'static str, String) {
    let said = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    let io = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let is_tls = io.and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<rustls::Error>());
    // With no I/O error behind it, the cause is a setting: a missing password, or a server with no TLS.
    if connecting && (is_tls || (io.is_none() && error.source().is_some())) {
        (
            "store.failed",
            format!("cannot be used ({said}); check the URL's host, password, `sslmode` and `sslrootcert`"),
        )
    } else if connecting {
        (UNAVAILABLE, format!("cannot be reached ({said}); check the URL, and that the primary server is running"))
    } else {
        (UNAVAILABLE, format!("lost its connection ({said}); try again"))
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Statement(error)
    }
}

//! What can go wrong, and how it is put to the caller.

use std::io;

use keelwork_core::Error;
use rusqlite::ErrorCode;

use crate::tables::format;

pub(crate) type Faulty<T> = Result<T, Fault>;

/// A failure that has not yet been given its code or the database's name.
#[derive(Debug)]
pub(crate) enum Fault {
    Sql(rusqlite::Error),
    Io(io::Error),
    /// SQLite read it without complaint, but it is not what was written. The text names the part.
    Damaged(String),
    /// The database is of this later format.
    Newer(i64),
    /// The store will not do this. The text gives the cause and the remedy.
    Refused(&'static str),
}

const RESTORE: &str = "keep a copy of the database and its -wal file, then restore a backup";

impl Fault {
    pub(crate) fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Sql(error) if error.sqlite_error_code() == Some(code))
    }

    /// Whether what was read is not what was written.
    pub(crate) fn is_damage(&self) -> bool {
        match self {
            Self::Damaged(_) => true,
            Self::Sql(error) => classify_sql(error).0 == "store.corrupt",
            Self::Io(_) | Self::Newer(_) | Self::Refused(_) => false,
        }
    }

    /// The error for the caller. `name` is the database as a person would know it.
    pub(crate) fn explain(self, name: &str) -> Error {
        let (code, rest) = match &self {
            Self::Sql(error) => classify_sql(error),
            Self::Io(error) => classify_io(error),
            Self::Damaged(part) => ("store.corrupt", format!("is damaged: {part} is corrupt; {RESTORE}")),
            Self::Newer(found) => (
                "store.newer_format",
                format!(
                    "has format {found}, but this program supports formats up to {}; upgrade the program",
                    format::LATEST
                ),
            ),
            Self::Refused(reason) => ("store.failed", (*reason).to_owned()),
        };
        let error = Error::new(code, format!("{name} {rest}")).with_retryable(code == "store.unavailable");
        match self {
            Self::Sql(source) => error.with_source(source),
            Self::Io(source) => error.with_source(source),
            _ => error,
        }
    }
}

fn full() -> (&'static str, String) {
    ("store.full", "cannot grow: its disk is full or it has reached its size limit; make room, then try again".into())
}

fn classify_sql(error: &rusqlite::Error) -> (&'static str, String) {
    use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error};
    // Only this crate writes these tables, and it checks keys first, so a misfit value or a taken key is damage.
    let misfit = matches!(
        error,
        FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..) | Utf8Error(..)
    );
    match if misfit { Some(ErrorCode::DatabaseCorrupt) } else { error.sqlite_error_code() } {
        Some(ErrorCode::DiskFull) => full(),
        // On a full disk, the first thing to fail is the growth of the -shm file.
        _ if error.sqlite_extended_error_code() == Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => full(),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::ConstraintViolation) => {
            ("store.corrupt", format!("is damaged ({error}); {RESTORE}"))
        }
        Some(ErrorCode::NotADatabase) => (
            "store.corrupt",
            "is damaged, encrypted or not a SQLite file; check the path and the key, or restore a backup".into(),
        ),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed) => {
            ("store.unavailable", "is locked by another connection; try again, or raise the busy timeout".into())
        }
        Some(ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory) => {
            ("store.unavailable", format!("could not be read or written ({error}); check the disk, then try again"))
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => (
            "store.failed",
            format!("cannot be used ({error}); check that this user may write the file and its folder"),
        ),
        Some(ErrorCode::TooBig) => {
            ("store.failed", "cannot hold a record, state or blob of that size; keep each under 1 GB".into())
        }
        _ => ("store.failed", format!("refused a statement ({error}); check that nothing else alters its tables")),
    }
}

fn classify_io(error: &io::Error) -> (&'static str, String) {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => full(),
        _ => ("store.failed", format!("cannot be opened: {error}; check the path and its permissions")),
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<rusqlite::types::FromSqlError> for Fault {
    fn from(_: rusqlite::types::FromSqlError) -> Self {
        Self::Damaged("the type of a value".into())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

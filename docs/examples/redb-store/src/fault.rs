//! redb's errors, under the codes that a store must use.

use std::{fmt::Display, io::ErrorKind};

use keelwork_core::Error;

pub(crate) type Fallible<T> = Result<T, Fault>;

/// A Keelwork error that `?` can make of any of redb's.
pub(crate) struct Fault(pub(crate) Error);

impl Fault {
    pub(crate) fn corrupt(cause: impl Display) -> Self {
        Self(Error::new("store.corrupt", format!("the database is damaged ({cause}); restore a backup")))
    }

    pub(crate) fn failed(cause: impl Display) -> Self {
        Self(Error::new("store.failed", format!("the database cannot be used: {cause}")))
    }
}

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        match error.into() {
            redb::Error::Corrupted(cause) => Self::corrupt(cause),
            redb::Error::Io(error) if error.kind() == ErrorKind::StorageFull => {
                Self(Error::new("store.full", "the disk is full; make room, and open the database again"))
            }
            redb::Error::DatabaseAlreadyOpen => {
                Self(Error::new("store.unavailable", "the database is open elsewhere; close it").with_retryable(true))
            }
            other => Self::failed(other),
        }
    }
}

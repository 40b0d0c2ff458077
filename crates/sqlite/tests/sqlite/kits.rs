//! The conformance kits, on a file of our own and on connections that a host opened.

use std::sync::Arc;

use keelwork_conformance::store::Store;
use keelwork_core::{Result, async_trait, log::SessionLog};
use keelwork_sqlite::{SqliteLog, rusqlite::Connection};
use tempfile::{TempDir, tempdir};

struct OwnFile(TempDir);

#[async_trait]
impl Store for OwnFile {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        Ok(Arc::new(SqliteLog::open(self.0.path().join("sessions.db")).await?))
    }
}

/// With SQLite's default rollback journal, and a table of the host's.
struct HostFile(TempDir);

#[async_trait]
impl Store for HostFile {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        let db = Connection::open(self.0.path().join("host.db")).unwrap();
        db.execute_batch("CREATE TABLE IF NOT EXISTS sessions (cookie)").unwrap();
        Ok(Arc::new(SqliteLog::from_connection(db).await?))
    }
}

struct HostMemory;

#[async_trait]
impl Store for HostMemory {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        Ok(Arc::new(SqliteLog::from_connection(Connection::open_in_memory().unwrap()).await?))
    }
}

mod own_file {
    use super::*;
    keelwork_conformance::session_log_tests!(OwnFile(tempdir().unwrap()));
}

mod own_file_recovery {
    use super::*;
    keelwork_conformance::recovery_tests!(OwnFile(tempdir().unwrap()));
}

mod host_memory {
    keelwork_conformance::session_log_tests!(super::HostMemory);
}

mod host_file_recovery {
    use super::*;
    keelwork_conformance::recovery_tests!(HostFile(tempdir().unwrap()));
}

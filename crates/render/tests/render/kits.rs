//! The kits, in memory and on SQLite.

use std::sync::Arc;

use keelwork_conformance::render::{Process, Subject};
use keelwork_core::{Result, async_trait, log::SessionLog};
use keelwork_render::{JournalFeeds, JournalSurfaces};
use keelwork_sessions::{MemoryLog, SessionManager};
use keelwork_sqlite::SqliteLog;

enum Store {
    Memory(MemoryLog),
    Sqlite(tempfile::TempDir),
}

#[async_trait]
impl Subject for Store {
    async fn open(&self) -> Result<Process> {
        let log: Arc<dyn SessionLog> = match self {
            Self::Memory(log) => Arc::new(log.clone()),
            Self::Sqlite(folder) => Arc::new(SqliteLog::open(folder.path().join("sessions.db")).await?),
        };
        let sessions = Arc::new(SessionManager::new(log.clone()));
        let (feeds, surfaces) = (JournalFeeds::new(sessions.clone(), log), JournalSurfaces::new(sessions.clone()));
        Ok(Process::new(sessions, Arc::new(feeds), Arc::new(surfaces)))
    }
}

mod memory {
    use super::*;

    keelwork_conformance::feeds_tests!(Store::Memory(MemoryLog::new()));
    keelwork_conformance::surfaces_tests!(Store::Memory(MemoryLog::new()));
}

mod sqlite {
    use super::*;

    keelwork_conformance::feeds_tests!(Store::Sqlite(tempfile::tempdir().unwrap()));
    keelwork_conformance::surfaces_tests!(Store::Sqlite(tempfile::tempdir().unwrap()));
}

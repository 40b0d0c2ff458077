//! A session store on [redb](https://www.redb.org), and a plugin that works on any store. Both are written against
//! `keelwork-core`. The store needs `keelwork-durable` only to open files of format 1.
//!
//! Each write is a transaction of its own and is synced before it returns. The file is locked while it is open, so the
//! store serves one process. An urgent commit waits its turn like any other, and a list across owners reads the name of each
//! session that its prefix rules out.

mod fault;
mod format;
mod indexes;
mod log;
mod plugin;
mod quota;
mod rows;
mod tables;

pub use log::RedbLog;
pub use plugin::Redb;
pub use quota::{Quota, QuotaOptions};

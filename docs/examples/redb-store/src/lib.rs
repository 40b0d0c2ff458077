//! A session store on [redb](https://www.redb.org), and a plugin that works on any store. Both are written against
//! `keelwork-core` alone.
//!
//! Each write is a transaction of its own and is synced before it returns. The file is locked while it is open, so the
//! store serves one process. An urgent commit waits its turn like any other.

mod fault;
mod log;
mod plugin;
mod quota;
mod rows;
mod tables;

pub use log::RedbLog;
pub use plugin::Redb;
pub use quota::{Quota, QuotaOptions};

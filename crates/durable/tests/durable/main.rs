//! Documents, leases, retries, the worker and the migration, on the store in memory.

mod documents;
mod leases;
mod migration;
mod retries;
mod rig;
mod worker;

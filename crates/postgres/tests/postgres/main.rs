//! The PostgreSQL store on real servers.
//!
//! Most tests make a schema in the database that `KEELWORK_TEST_POSTGRES_URL` names. Those that reconfigure or restart
//! a server start their own.

mod connecting;
mod costs;
mod crashes;
mod fixture;
mod format;
mod guided;
mod kits;
mod limit;
mod pgbouncer;
mod plugin;
mod races;
mod tap;
mod tls;
mod upgrading;
mod watching;
mod writing;

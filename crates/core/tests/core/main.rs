//! The contract crate, through its public API.

mod cancellation;
mod schema;
mod stored_forms;

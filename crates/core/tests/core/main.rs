//! The contract crate, through its public API.

mod schema;
mod stored_forms;

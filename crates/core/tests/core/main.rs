//! The contract crate, through its public API.

mod cancellation;
mod stored_forms;

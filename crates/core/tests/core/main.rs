//! The contract crate, through its public API.

mod schema;

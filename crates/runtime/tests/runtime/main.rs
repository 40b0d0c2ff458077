//! The plugin graph, through its public API.

mod lifecycle;
mod probe;
mod turn;

//! The plugin graph, through its public API.

mod lifecycle;
mod options;
mod oracle;
mod probe;
mod report;
mod turn;
mod wiring;

//! Named agents: describing one in Rust, the plugin `agents`, and running a delegated turn.

mod child;
mod named;
mod plugin;

pub use named::NamedAgent;
pub use plugin::AgentsPlugin;

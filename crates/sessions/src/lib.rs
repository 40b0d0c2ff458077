//! Sessions.

mod memory;

pub use memory::MemoryLog;

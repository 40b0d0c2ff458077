//! The store that lives in memory.

/// A store that lives in memory.
#[derive(Debug)]
pub struct MemoryLog;

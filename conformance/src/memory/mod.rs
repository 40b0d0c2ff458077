//! The memory kit.

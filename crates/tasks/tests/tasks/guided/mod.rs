//! Guided tasks.

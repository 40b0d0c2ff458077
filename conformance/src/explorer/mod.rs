//! The crash explorer.

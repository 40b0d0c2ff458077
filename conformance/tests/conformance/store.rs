//! The store kits.

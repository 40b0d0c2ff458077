//! Whole agents, through the public API.

mod crashes;

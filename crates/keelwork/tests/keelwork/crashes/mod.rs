//! Agents that are crashed, paused and killed.

mod explored;
mod explorer;
mod forged;
mod intercept;
mod planted;

//! Agents that are crashed, paused and killed.

#[cfg(all(unix, feature = "sqlite"))]
mod child;
mod explored;
mod explorer;
mod forged;
#[cfg(all(unix, feature = "sqlite"))]
mod killed;
mod planted;
mod redone;
#[cfg(all(unix, feature = "sqlite"))]
mod refund;
mod renamed;
mod two_workers;

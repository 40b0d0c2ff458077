//! Budgets, through whole agents.

mod caps;
mod ledger;
mod owners;
mod providers;
mod rig;
mod spend;

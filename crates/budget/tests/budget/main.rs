//! Budgets, through whole agents.

mod caps;
mod groups;
mod ledger;
mod owners;
mod providers;
mod rig;
mod spend;

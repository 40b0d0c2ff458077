//! Memory and budgets, through whole agents.

mod caps;
mod compaction;
mod growth;
mod kit;
mod ledger;
mod owners;
mod providers;
mod results;
mod rig;
mod skills;
mod windows;
mod words;

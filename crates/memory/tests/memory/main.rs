//! Memory and budgets, through whole agents.

mod caps;
mod compaction;
mod growth;
mod kit;
mod owners;
mod results;
mod rig;

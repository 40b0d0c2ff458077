//! The gate: its kit, approvals, repeats and skills.

mod approvals;
mod kit;
mod repairs;
mod repeats;
mod search;
mod skills;
mod untrusted;
mod waits;

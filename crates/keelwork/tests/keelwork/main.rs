//! Whole agents, through the public API.

mod answers;
mod approvals;
mod commits;
mod crashes;
mod events;
mod failures;
mod format;
mod hooks;
mod images;
mod inbox;
mod lifecycle;
mod limits;
mod outages;
mod output;
mod refusals;
mod repairs;
mod repeats;
mod rig;
mod secrets;
mod skills;
mod standing;
mod untrusted;
mod wiring;

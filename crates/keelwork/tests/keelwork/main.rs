//! Whole agents, through the public API.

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
mod repeats;
mod rig;
mod skills;
mod standing;
mod untrusted;
mod wiring;

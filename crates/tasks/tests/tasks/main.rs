//! Tasks, through the public API.

mod agents;
mod background;
mod calendar;
mod crashes;
mod forks;
mod format;
mod guardrails;
mod kits;
mod limits;
mod processes;
mod rig;
mod schedules;
mod tenants;
mod tools;
mod waiting;

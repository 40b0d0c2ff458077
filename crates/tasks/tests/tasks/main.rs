//! Tasks, through the public API.

mod background;
mod calendar;
mod crashes;
mod forks;
mod format;
#[cfg(feature = "guided")]
mod guided;
mod kits;
mod processes;
mod rig;
mod schedules;
mod tools;

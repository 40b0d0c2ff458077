//! Tasks, through the public API.

mod background;
mod calendar;
mod crashes;
#[cfg(feature = "guided")]
mod guided;
mod kits;
mod rig;
mod schedules;
mod tools;

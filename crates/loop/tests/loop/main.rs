//! The loop: its kit, and when a turn goes on or stops.

mod answers;
mod images;
mod kit;
mod limits;
mod output;
mod profile;
mod refusals;
mod streaming;

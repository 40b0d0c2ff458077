//! Guided tasks, through the public API.

mod choices;
mod crashes;
mod device;
mod erasure;
mod feed;
mod hosting;
mod kit;
mod migration;
mod processes;
mod records;
mod reducer;
mod retention;
mod stops;
mod store;
mod work;

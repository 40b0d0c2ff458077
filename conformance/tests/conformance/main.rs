//! Each kit is held against implementations that are broken on purpose.

mod store;
mod turns;

//! Each kit is held against implementations that are broken on purpose.

#[cfg(feature = "recording")]
mod recording;
mod store;
mod turns;

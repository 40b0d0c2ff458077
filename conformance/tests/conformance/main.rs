//! Each kit is held against implementations that are broken on purpose.

mod activation;
#[cfg(feature = "recording")]
mod recording;
mod store;
mod turns;

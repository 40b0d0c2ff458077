//! Tasks, through the public API.

#[cfg(feature = "guided")]
mod guided;

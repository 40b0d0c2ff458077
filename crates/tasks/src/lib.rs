//! Background, scheduled and guided tasks.

#[cfg(feature = "guided")]
pub mod guided;

//! Plumbing that Keelwork's plugins share. A part that needs a library of its own is a feature.
//!
//! A plugin of your own may use it as ours do.

pub mod estimate;
#[cfg(feature = "guardrail")]
pub mod guardrail;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "media")]
pub mod media;
pub mod options;
pub mod owner_model;
pub mod partial;
#[cfg(feature = "secrets")]
pub mod private_file;
pub mod redaction;
pub mod reply;
#[cfg(feature = "schema")]
pub mod schema;
#[cfg(feature = "secrets")]
pub mod secrets;
pub mod slots;
#[cfg(feature = "spelling")]
pub mod spelling;
#[cfg(feature = "text")]
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;
pub mod trace;

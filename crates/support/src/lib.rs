//! Code that Keelwork's plugins share, such as an HTTP client, JSON Schema validation and secret redaction.
//!
//! Depend on this crate only if you are writing a plugin; `keelwork` re-exports the parts that applications use. Pick
//! the module that you need from the list below. Modules with extra dependencies are behind the cargo features
//! `guardrail`, `http`, `media`, `schema`, `secrets`, `spelling`, `text` and `tls`.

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

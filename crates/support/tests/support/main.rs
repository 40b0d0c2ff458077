//! The shared plumbing, through its public API.

#[cfg(feature = "guardrail")]
mod guardrail;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "media")]
mod media;
#[cfg(all(unix, feature = "secrets"))]
mod private_file;
#[cfg(feature = "schema")]
mod schema;
#[cfg(feature = "secrets")]
mod secrets;
#[cfg(feature = "text")]
mod text;

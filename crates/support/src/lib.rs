//! Plumbing that Keelwork's plugins share. Each part is a feature, and a thin layer over a library.
//!
//! A plugin of your own may use it as ours do.

#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "schema")]
pub mod schema;
#[cfg(feature = "secrets")]
pub mod secrets;
#[cfg(feature = "spelling")]
pub mod spelling;
#[cfg(feature = "text")]
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;

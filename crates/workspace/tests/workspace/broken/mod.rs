//! Each check of the kits, against an implementation that breaks its promise.

mod bash;
mod file_system;

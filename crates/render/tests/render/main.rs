//! Feeds and surfaces against their kits, and the kits against broken ones.

mod broken;
mod kits;
mod plugin;

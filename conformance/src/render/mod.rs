//! The kits for feeds and surfaces.

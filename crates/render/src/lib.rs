//! Feeds and surfaces.

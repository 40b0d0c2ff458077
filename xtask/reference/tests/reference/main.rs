//! The fixtures still open and go on, and the reference pages can leave nothing out.

mod fixtures;
mod opened;
mod pages;

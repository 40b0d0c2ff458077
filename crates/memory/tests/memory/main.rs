//! Memory, through whole agents.

mod compaction;
mod growth;
mod kit;
mod media;
mod results;
mod rig;
mod skills;
mod windows;
mod words;

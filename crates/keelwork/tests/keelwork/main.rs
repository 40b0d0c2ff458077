//! What only the whole can show: the preset, and crashes. Each crate tests its own behaviour.

mod crashes;
mod preset;

//! The kits for the ports that make a turn: [`sessions`], the tool [`registry`], the [`step_loop`], and the
//! [`whole_turn`] that they add up to.

pub mod registry;
mod rig;
pub mod sessions;
pub mod step_loop;
pub mod whole_turn;

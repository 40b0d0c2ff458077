//! Each check of the kits for turns catches a fault. The standard implementations run the kits in their own crates.

mod registry;
mod sessions;
mod step_loop;
mod whole_turn;

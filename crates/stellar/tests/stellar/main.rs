//! Payments through an agent, against a stand-in for Horizon.

mod approving;
mod configuring;
mod doubting;
mod explored;
mod history;
mod limiting;
mod paying;
mod rig;
mod stand_in;
mod tls;

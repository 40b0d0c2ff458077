//! Payments through an agent, against the simulated network.

mod approving;
mod configuring;
mod doubting;
mod explored;
mod history;
mod limiting;
mod paying;
mod rig;
mod simulation;
mod tls;

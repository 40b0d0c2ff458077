//! Sessions: their kit, and turns on stores that fail or are shared.

mod agents;
mod critical;
mod events;
mod failures;
mod format;
mod holder;
mod inbox;
mod kit;
mod operations;
mod outages;
mod provider_away;
mod standing;
mod worker;

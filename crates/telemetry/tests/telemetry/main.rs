//! Real agents export to a collector on loopback, which decodes what it gets with OpenTelemetry's own protobuf types.

mod collector;
mod content;
mod delivery;
mod metrics;
mod models;
mod received;
mod rig;
mod tasks;
mod traces;

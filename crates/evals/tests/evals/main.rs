//! Suites, runs and reports through the public API, on real folders and processes.

mod agents;
#[cfg(all(feature = "langfuse", feature = "langsmith"))]
mod exporters;
mod graders;
mod lab;
mod labels;
mod reading;
mod reports;
mod running;
mod sandboxed;
mod statistics;

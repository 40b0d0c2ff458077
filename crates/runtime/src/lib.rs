//! Validates a Keelwork plugin graph, and starts and stops it. It knows nothing of agents.
//!
//! A [`Graph`] gathers [plugins](keelwork_core::plugin), options and bindings. Resolving it opens nothing, and gives a
//! [`Plan`] or a [`GraphError`] that holds every problem. Starting the plan gives a [`Running`] graph.
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//!
//! use keelwork_runtime::{Graph, ProblemKind};
//!
//! struct Greeting(&'static str);
//! keelwork_core::port!(Greeting, "greeting");
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let graph = Graph::new()
//!     .provide("english", Arc::new(Greeting("Hello")))
//!     .provide("french", Arc::new(Greeting("Bonjour")));
//!
//! let report = graph.resolve().unwrap_err();
//! assert_eq!(report.problems()[0].kind(), ProblemKind::AmbiguousPort);
//!
//! let running = graph.bind("greeting", "french").resolve()?.start().await?;
//! assert_eq!(running.get::<Greeting>().unwrap().0, "Bonjour");
//! running.stop(Duration::from_secs(5)).await
//! # }
//! ```

mod activate;
mod entry;
mod graph;
mod mermaid;
mod options;
mod plan;
mod problem;
mod resolve;
mod running;
mod teardown;

pub use graph::Graph;
pub use plan::{Plan, Wire};
pub use problem::{GraphError, Problem, ProblemKind};
pub use running::{Running, TurnScope};

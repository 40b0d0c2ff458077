//! Checks that a set of Keelwork plugins fit together, then starts and stops them. The agent builder does this for you,
//! so you need this crate only to run plugins without an agent.
//!
//! Add [plugins](keelwork_core::plugin), options and bindings to a [`Graph`]. Resolving the graph starts nothing: it
//! returns a [`Plan`], or a [`GraphError`] that lists every problem. Starting the plan returns a [`Running`] graph.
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

//! Evaluates agents: runs them on a suite of tasks, grades the results and reports statistics.
//!
//! Use this crate to compare models or prompts, or to catch regressions in CI. Turn it on with the `evals` feature of
//! `keelwork`. It runs on Linux and macOS, but can sandbox commands only on Linux.
//!
//! Start with [`Eval`]. It runs each *candidate* (an agent, command or function under test) on each [`Task`] of a
//! [`Suite`]. Each attempt is a [`Trial`], which gets a fresh workspace and is saved when it ends. The result is a
//! [`Run`], which you can resume, grade again, summarise, compare and export.
//!
//! ```
//! use keelwork_evals::{Assignment, Eval, Gate, GraderSpec, Suite, Task};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let suite = Suite::new("shouting")
//!     .task(Task::new("plain", "hello").reference("HELLO"))
//!     .task(Task::new("german", "straße").reference("STRASSE"))
//!     .grader(GraderSpec::new("exact"))
//!     .gate(Gate::at_least("pass_rate", 0.9));
//!
//! let run = Eval::new(suite)
//!     .candidate("ascii", |it: Assignment| async move { Ok(it.input.to_ascii_uppercase()) })
//!     .run(folder.path())
//!     .await?;
//!
//! let summary = run.summary();
//! assert_eq!(summary.candidates[0].trials.passed, 1);
//! assert!(summary.complete && !summary.passed);
//! # Ok(())
//! # }
//! ```
//!
//! A candidate is an [`Adapter`]: an async function as above, an [`AgentAdapter`] or a [`CommandAdapter`]. A grader
//! decides whether a trial passed. Choose a built-in one with a [`GraderSpec`], or implement [`Grader`].
//! [`Suite::load`] reads a suite from TOML, and [`Comparison`] tells whether one candidate beat another.
//!
//! # Features
//!
//! `langfuse` and `langsmith` each add an exporter that uploads runs to that service. Neither is on by default.

mod adapter;
mod calibrate;
mod compare;
mod eval;
#[cfg(any(feature = "langfuse", feature = "langsmith"))]
mod export;
mod files;
mod grader;
mod mounts;
mod output;
mod report;
mod retrieval;
mod run;
mod shell;
mod stats;
mod suite;
mod summary;

pub use adapter::{Adapter, AgentAdapter, Assignment, CommandAdapter};
pub use calibrate::Calibration;
pub use compare::{Comparison, Conclusion, Mismatch, Pair, Unpaired};
pub use eval::{Eval, Progress};
#[cfg(any(feature = "langfuse", feature = "langsmith"))]
pub use export::Exported;
#[cfg(feature = "langsmith")]
pub use export::LangSmith;
#[cfg(feature = "langfuse")]
pub use export::Langfuse;
pub use grader::{Case, Grade, Grader, GraderSpec};
use keelwork_core::{Error, Result};
pub use output::{ModelStep, Output, Step, ToolStep};
pub use run::{Change, Grading, Run, Trial, Verdict};
pub use shell::CommandSpec;
pub use stats::{Estimate, Tally};
pub use suite::{AgentSpec, CandidateKind, CandidateSpec, Gate, GateResult, Suite, Task};
pub use summary::{CandidateSummary, Counts, GraderSummary, Summary, Tries};

/// Does file work off the async runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(Error::panicked("eval.panicked", "file work")))
}

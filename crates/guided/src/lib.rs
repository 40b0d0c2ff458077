//! Long work on the outside world that a person can pause, cancel or resume.
//!
//! The host supplies an [`Actuator`], which observes and acts, and a [`GuidedPolicy`], which says what a goal may do.
//! [`GuidedTasks`] supplies the journal: each operation is stored before it runs, a stop voids all earlier plans, and
//! an operation that was cut short stays unknown until evidence settles it. The rules are one pure function,
//! [`GuidedTask::apply`].
//!
//! ```
//! use keelwork_core::{Key, Owner, Timestamp, serde_json::json};
//! use keelwork_guided::{Authorization, GuidedStatus, GuidedTask, Observation, Transition};
//!
//! let now = Timestamp::now();
//! let task = GuidedTask::new(Owner::new("ada")?, "Book a table", Authorization::new(Key::random(), ["click"]), now)?;
//! let (task, _) = task.apply(Transition::Observe(Observation::new(1, json!("The form"))), now)?;
//! let plan = task.propose(Key::new("submit")?, "click", json!("#submit"));
//!
//! let (task, _) = task.apply(Transition::Pause, now)?;
//! let (task, _) = task.apply(Transition::Resume(Observation::new(2, json!("The form"))), now)?;
//! assert_eq!(task.status, GuidedStatus::Active);
//! assert_eq!(task.apply(Transition::Prepare(plan), now).unwrap_err().code(), "task.stale_action");
//! # Ok::<(), keelwork_core::Error>(())
//! ```

mod actuator;
mod choice;
mod choosing;
mod cleanups;
mod document;
mod driver;
mod errors;
mod evidence;
mod feed;
mod history;
mod lease;
mod operation;
mod plugin;
mod policy;
mod prune;
mod recovery;
mod reducer;
mod running;
mod runtime;
mod stops;
mod store;
mod target;
mod task;
mod work;

pub use actuator::{ActError, Actuator, Cleanup, CleanupReason, ObserveCall, OperationCall};
pub use choice::{Choice, ChoiceId, ChoiceOption, ChoiceStatus, Chosen, Offer};
pub use evidence::{Evidence, EvidenceRecord};
pub use feed::{GuidedEvent, GuidedFeed, GuidedPage, GuidedView, OperationView};
pub use history::{GuidedHistory, OwnerHistory};
pub use operation::{Finding, Observation, Operation, OperationStatus, Proposal};
pub use plugin::GuidedPlugin;
pub use policy::{Authorization, AuthorizationRequest, GuidedPolicy, GuidedVerdict};
pub use reducer::{Transition, TransitionKind};
pub use runtime::{GuidedBuilder, GuidedTasks};
pub use target::GuidedRef;
pub use task::{GuidedId, GuidedStatus, GuidedTask};

//! Long-running tasks that act on an external system, such as a browser or a device, and that a person can pause,
//! cancel or resume. Turn on the `guided` feature of `keelwork` to use them.
//!
//! You supply an [`Actuator`], which observes and acts, and a [`GuidedPolicy`], which decides what a goal may do.
//! [`GuidedTasks`] stores each operation before it runs. Stopping a task invalidates all earlier plans. If an operation
//! is interrupted, its outcome stays unknown until evidence settles it. All these rules are in one pure function,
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
//!
//! # In an agent
//!
//! Add `GuidedPlugin::new(move |log| GuidedTasks::builder(log, actuator, policy))`, and get the runtime with
//! `agent.port::<GuidedTasks>()`. The plugin uses the agent's store, recovers tasks on the agent's worker, and closes
//! the tasks that it is running at shutdown.
//!
//! A `GuidedPolicy` can also implement `check_authorization`, which is called before work and after each wait. If it
//! returns `GuidedVerdict::Refuse(reason)`, the caller gets `task.denied` with that reason.
//!
//! Give the builder a `driver`: a function that observes, plans and acts. It is spawned whenever a task is created or
//! resumed. If the driver fails or panics, the task is paused, unless it is blocked.
//!
//! Pass `&task` to act on the task as you last saw it; if it has changed since, the transition fails with
//! `task.conflict`. Pass `&owner` to act on the owner's unfinished task, whatever its state.
//!
//! The store must sync each commit. For tests, `allow_volatile()` allows an in-memory store.
//!
//! # States
//!
//! A task is `active`, `waiting`, `blocked`, `paused`, `completed` or `cancelled`; the last two are terminal. There is
//! no failed task. An operation is `prepared`, `dispatched` or `unknown` (unresolved), or `succeeded`, `failed` or
//! `cancelled`.
//!
//! Each owner can have one unfinished task, across all processes. A cancelled task with an unknown operation still
//! occupies that slot. A task may do only what both its authorization and the actuator allow. Its **revision** rises by
//! one with each transition. Its **epoch** rises when earlier plans become invalid.
//!
//! # Stopping
//!
//! Five methods stop a task: `pause`, `close`, `cancel`, `revoke` and `complete`. Each stores the stop, aborts running
//! work, and queues a cleanup for the actuator with that reason. Call `close_all` before the process ends.
//!
//! If the store fails during a stop, the work is aborted at once, and the write is retried for up to ten seconds. If
//! the stop still cannot be stored, the runtime is poisoned (`task.storage_uncertain`): it accepts reads and stops, but
//! no work for any owner. Report `is_poisoned()` in your health check, and replace the runtime or restart.
//!
//! # Recovery
//!
//! The runtime that created or resumed a task holds its lease, and only that runtime can work on the task. The task is
//! recovered once the lease expires or the store proves that the holder is dead. Starting another process does not
//! trigger recovery. `run` looks for such tasks every five seconds. A recovered task never resumes by itself.
//!
//! | Left with | Do |
//! | --- | --- |
//! | An unknown operation | `reconcile`, which asks the actuator's `read_back`. |
//! | One that cannot be read back | `revoke`, then `acknowledge`. It stays unknown, and the slot is free. |
//! | `task.quarantined`: a record that parses but is not valid | Look at it in `history`, then `acknowledge_quarantine`. Until then it holds the slot. |
//!
//! `add_evidence` stores evidence only if the policy's `check_evidence` accepts it, and the default accepts none. To
//! serve guided tasks over HTTP, give the runtime a `driver`, because no route observes or acts.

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

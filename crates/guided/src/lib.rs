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
//!
//! # In an agent
//!
//! Add `GuidedPlugin::new(move |log| GuidedTasks::builder(log, actuator, policy))`, and take the runtime with
//! `agent.port::<GuidedTasks>()`. The plugin uses the agent's store, recovers tasks on the agent's worker, and closes
//! its own at shutdown.
//!
//! A policy that implements `GuidedPolicy` can also have `check_authorization`, which is asked before work and after
//! each wait. Its `GuidedVerdict::Refuse(reason)` gives the caller `task.denied` with that reason.
//!
//! Give the builder a `driver` to have a function spawned whenever a task is created or resumed, to observe, plan and
//! act. If it fails or panics, the task is paused, unless it is blocked.
//!
//! Pass `&task` to mean that task as you last saw it; if it has changed since, a transition fails with `task.conflict`.
//! Pass `&owner` to mean the owner's unfinished task in whatever state it is. A store that does not sync each commit is
//! refused, though `allow_volatile()` admits one in memory for tests.
//!
//! # States
//!
//! A task is `active`, `waiting`, `blocked`, `paused`, `completed` or `cancelled`; the last two are terminal. There is
//! no failed task. An operation is `prepared`, `dispatched` or `unknown` (unresolved), or `succeeded`, `failed` or
//! `cancelled`.
//!
//! Each owner has one unfinished task, across processes. A cancelled task with an unknown operation keeps that slot. A
//! task may do what both its authorization and the actuator allow. Its **revision** rises by one with each transition,
//! and its **epoch** when earlier plans become void.
//!
//! # Stopping
//!
//! Five methods stop a task: `pause`, `close`, `cancel`, `revoke` and `complete`. Each stores the stop, aborts running
//! work, and queues a cleanup for the actuator with that reason. Call `close_all` before the process ends.
//!
//! If the store fails during a stop, the work is aborted at once, and the call is tried again for up to ten seconds. If
//! the stop cannot be stored, the runtime is poisoned (`task.storage_uncertain`): it takes reads and stops, but no work
//! for any owner. Report `is_poisoned()` in your health check, and replace it or restart.
//!
//! # Recovery
//!
//! The runtime that created or resumed a task holds its lease, and only that one can work on it. The task is recovered
//! once the store proves the holder dead or the lease expires, never because another process has started. `run` looks
//! for such tasks every five seconds, and nothing resumes by itself.
//!
//! | Left with | Do |
//! | --- | --- |
//! | An unknown operation | `reconcile`, which asks the actuator's `read_back`. |
//! | One that cannot be read back | `revoke`, then `acknowledge`. It stays unknown, and the slot is free. |
//! | `task.quarantined`: a record that parses but is not valid | Look at it in `history`, then `acknowledge_quarantine`. Until then it holds the slot. |
//!
//! `add_evidence` appends what the policy's `check_evidence` accepts, which by default is nothing. Over HTTP, give the
//! runtime a `driver`, since no route observes or acts.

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

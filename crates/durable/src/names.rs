//! The names under which Keelwork's plugins keep their records. The plugin and the [migration](crate::migration) that
//! writes its records must spell them alike.

use keelwork_core::{Digest, SessionId};

/// Begins the id of a background task's record.
pub const TASK_PREFIX: &str = "keelwork:task:";
/// The label of a record whose task has not ended. It holds the id of the task's parent.
pub const TASK_UNFINISHED: &str = "keelwork.unfinished_task_of";
/// Names the [queue](crate::plugin_queue) of an agent's tasks.
pub const TASK_QUEUE: &str = "tasks";

/// Begins the id of a schedule's record.
pub const SCHEDULE_PREFIX: &str = "keelwork:schedule:";
/// Names the [queue](crate::plugin_queue) of an agent's schedules.
pub const SCHEDULE_QUEUE: &str = "schedules";

/// Begins the id of an owner's ledger for one period.
pub const LEDGER_PREFIX: &str = "keelwork:spend:";

/// Begins the id of a wallet's book, which goes on with `NETWORK:ACCOUNT`.
pub const WALLET_PREFIX: &str = "keelwork:stellar:";

/// The id under which a wallet's index has the settlement of the tool call with the key `call`.
pub fn wallet_call_id(wallet: &SessionId, call: &str) -> String {
    format!("{wallet}:call:{}", Digest::of(call.as_bytes()))
}

/// The id under which a wallet's index has the payment with this `hash`.
pub fn wallet_payment_id(wallet: &SessionId, hash: &Digest) -> String {
    format!("{wallet}:paid:{hash}")
}

/// The queue of all guided tasks.
pub const GUIDED_QUEUE: &str = "keelwork:guided";
/// Begins the id of a guided task's document.
pub const GUIDED_TASK_PREFIX: &str = "keelwork:guided-task:";
/// Begins the id of a guided task's choice, which goes on with `TASK:CHOICE`.
pub const GUIDED_CHOICE_PREFIX: &str = "keelwork:guided-choice:";
/// Begins the id of a guided task's evidence log, which goes on with the task's id.
pub const GUIDED_EVIDENCE_PREFIX: &str = "keelwork:guided-evidence:";
/// The label of a guided task that has a lease.
pub const GUIDED_LEASED: &str = "keelwork.guided.leased";
/// The label of a guided task that has a pending cleanup.
pub const GUIDED_CLEANUP_PENDING: &str = "keelwork.guided.cleanup";

/// The id of an owner's guided task of this number. Ids count down, so a list of them begins with the newest task.
pub fn guided_task_id(number: u32) -> String {
    format!("{GUIDED_TASK_PREFIX}{:08x}", u32::MAX - number)
}

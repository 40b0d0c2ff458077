//! What a [`Sessions`] promises.
//!
//! The capability `clock` means that [`Subject::pass_time`] works.

mod approvals;
mod inbox;
mod labels;
mod leases;
mod operations;
mod roles;
mod tree;
mod turns;
mod unknown;
mod waits;

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, Settlement, ToolReconciled};
use keelwork_core::message::{ToolResult, ToolStatus};
use keelwork_core::sessions::{Sessions, Settle};
use keelwork_core::{CallId, Result, async_trait, tool::Effect, turn::Ending};
use serde_json::json;

use self::{
    approvals::*, inbox::*, labels::*, leases::*, operations::*, roles::*, tree::*, turns::*, unknown::*, waits::*,
};
use super::rig::{Talk, calls, dispatch};
use crate::{Checked, kit::lacks};

/// Sessions under test, on a store that starts empty. Leases must last less than an hour, and 20 inbox entries wait.
#[async_trait]
pub trait Subject: Send + Sync + 'static {
    /// The sessions as one more process would see them.
    async fn open(&self) -> Result<Arc<dyn Sessions>>;

    /// Moves the store's clock forward, while every holder stands still.
    async fn pass_time(&self, time: Duration) -> Checked {
        let _ = time;
        lacks("clock")
    }
}

const HOUR: Duration = Duration::from_secs(3600);

/// One session, as two processes see it.
async fn two(subject: &dyn Subject) -> Checked<(Talk, Talk)> {
    Ok((Talk::new(subject.open().await?).await?, Talk::new(subject.open().await?).await?))
}

/// A whole turn with one once-only call of `tool`, which ends with `status`.
async fn act(talk: &Talk, tool: &str, status: ToolStatus) -> Checked<CallId> {
    let turn = talk.ask("act").await?;
    let call = calls(&turn, &[(tool, json!({}))])?.remove(0);
    dispatch(&turn, &call, Effect::Once)?;
    turn.append(EventBody::ToolResult(ToolResult::new(&call, status, "result")))?;
    turn.end(Ending::Completed).await?;
    Ok(call.id)
}

async fn settle(talk: &Talk, call: &CallId, settlement: Settlement) -> Result<()> {
    talk.sessions.settle(Settle::new(talk.key.clone(), ToolReconciled::new(call.clone(), settlement))).await
}

kit! { $ sessions_tests, turns::sessions::kit, dyn Subject;
    acknowledged_events_are_stored: "What begin, flush and end have acknowledged, another process reads.",
    subscribers_hear_stored_events_in_order: "A subscriber hears each stored event once, in order, after its commit.",
    owners_are_isolated: "Another owner's session is indistinguishable from a missing one.",
    reads_write_nothing needs clock: "No read changes a session, not even one that needs repair.",
    key_replays_the_outcome: "A repeated key gives the stored outcome, and with other input is a conflict.",
    key_attaches_to_the_running_turn: "A repeated key waits for the running turn and gives its outcome.",
    dropped_turn_is_cancelled: "A turn that is dropped is stored as cancelled, and the next message works.",
    resume_keeps_the_number: "Resuming keeps the turn's number and its open calls, and the last ending wins.",

    one_turn_is_open_at_a_time: "Of rivals for a session one gets the turn, and the others are told that it is busy.",
    cancel_reaches_another_process: "A stored cancel fires the holder's signal in any process.",
    cancel_stops_only_the_turn_it_names: "A cancel that names an earlier turn leaves a later one alone.",
    lost_lease_commits_nothing needs clock: "A holder that has been replaced can commit nothing.",
    next_holder_repairs_the_history needs clock: "After a crash a dispatched once call is unknown, and others stay open.",
    crash_loop_is_parked needs clock: "A turn that keeps losing its holder is parked, and an explicit resume works.",

    first_decision_wins: "The first decision stands: the same again is harmless, and the opposite is a conflict.",
    decision_makes_the_session_due: "A suspended session holds no lease, and is due once it is decided.",
    approval_expires needs clock: "An expired approval cannot be decided, and its session is due.",
    new_message_cancels_approvals: "A new message closes open calls and voids their approvals.",
    unknown_call_can_be_settled: "An unknown call can be settled once, and the model is told.",

    first_answer_wins: "The first answer stands and makes the session due. The same again is harmless.",
    bad_answer_leaves_the_wait_open: "An answer that does not fit, or is someone else's, ends nothing.",
    timeout_is_stored_before_it_is_acted_on needs clock: "A wait expires by a commit, and never by its holder's word.",
    early_signal_is_kept: "A signal that races its wait is kept for it, and one that does not fit is rejected on record.",
    signal_is_taken_once_for_its_key: "A signal counts once, and one for a wait that has ended is refused.",
    second_person_decides_and_a_message_leaves_that_open: "The requester can neither give nor void another's approval.",
    pending_call_continues_beside_a_suspended_turn: "A pending call goes on in its own turn, and supersedes nothing.",
    cancel_call_ends_the_wait_early: "A cancelled call's wait takes no answer, and its turn is given to a worker.",
    waiting_call_is_unknown_in_a_fork_and_stops_a_removal: "Neither a fork nor a removal loses sight of a waiting call.",
    turn_waits_for_its_provider needs clock: "A turn whose provider is away is suspended, and due after its back-off.",

    lesser_role_directs_no_greater_turn: "A lesser role cannot cancel or resume a turn, or settle its calls.",
    lesser_role_decides_no_greater_roles_approval: "An approval is decided only by the turn's role or a greater one.",
    lesser_role_voids_no_usable_approval needs clock: "No lesser role's message or removal voids an approval.",

    inbox_takes_each_id_once: "An entry is taken once for its id, and answered in a turn after the one in flight.",
    inbox_is_bounded: "With 20 entries waiting, one more is refused.",
    inbox_entry_whose_turn_fails_is_dropped: "An entry whose turn fails is dropped on record, and not tried again.",
    steering_reaches_the_holder: "Steering reaches the holder, and what it leaves unread makes the session due.",

    fork_copies_closed_turns: "A fork holds the turns up to a closed one, and then goes its own way.",
    fork_inherits_no_claims: "A fork has no approval, key or inbox entry, and its open calls are closed.",
    remove_refuses_a_live_turn: "A session is not removed while it or a child has a turn running; then both go.",

    fork_remembers_what_it_leaves_out: "A fork remembers the effects of the turns that it leaves out, and tells the model.",
    family_hears_of_unknown_calls needs clock: "A turn learns of the unknown calls of every session under its root.",
    removing_an_unknown_call_needs_force needs clock: "A session that has an unknown call is removed only by force.",
    host_call_completes_only_if_it_succeeded: "The host's own call is partial if it failed or its outcome is unknown.",

    labels_follow_the_journal: "A session is found by its status, and by whether anything is pending, at every point.",
    turns_and_messages_are_activity_and_titles_are_not needs clock: "Recent sessions are those with turns or messages.",
    holder_keeps_labels_that_others_change: "A title or label that is set while a turn runs outlasts the turn.",
    labels_are_bounded_and_the_engines_are_reserved: "A change past a limit, or to a reserved label, changes nothing.",
    fork_has_labels_of_its_own_journal: "A fork has the host's labels and title, and the status of what it copied.",

    owners_are_listed_without_the_reserved_one: "Owners and everybody's sessions can be paged through.",
    pending_lists_approvals_and_unknown_calls: "What is pending is paged with its sessions, for one owner or for all.",
    pending_lists_overdue_queues needs clock: "Work that no worker takes is reported, and not to another owner.",
    export_is_complete: "An export has each of the owner's sessions, labels, events and blobs, and nobody else's.",
    erasure_refuses_running_turns_and_unknown_calls: "An erasure that is refused removes nothing.",
    erasure_leaves_nothing_of_the_owner: "After an erasure the owner has nothing, and other owners have all they had.",
    pruning_keeps_what_is_in_use needs clock: "Old sessions go with their children, and those in use are reported.",
    observer_hears_every_session_and_is_told_of_lag: "A subscriber to all sessions hears each event once, or of its loss.",
}

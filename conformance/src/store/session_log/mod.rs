//! What one handle of a store promises. No check needs a capability.
//!
//! Four promises cannot be seen through the port, so test them in your backend: that a write is as durable as it
//! says, that no method blocks the runtime, that an urgent commit passes queued data, and that a page costs no more in
//! a large store.

mod activity;
mod blobs;
mod commits;
mod erasure;
mod labels;
mod listing;
mod queues;
mod searching;
mod sessions;
mod waking;

use self::{
    activity::*, blobs::*, commits::*, erasure::*, labels::*, listing::*, queues::*, searching::*, sessions::*,
    waking::*,
};
use super::Store;

kit! { $ session_log_tests, store::session_log::kit, dyn Store;
    create_keeps_the_header: "A new session has its header as given, revision 0, no state and the store's time.",
    create_keeps_first_records: "A session's first records keep their times, and commits number on from them.",
    create_keeps_its_dates: "An imported session has the dates that it was given, and is listed by them.",
    create_keeps_state_and_wake: "A new session has the state, the wake time and the queue that it was given.",
    create_leaves_a_taken_name_alone: "Creating a name that is taken changes nothing and returns the existing head.",
    racing_creates_agree: "Of rival creates one wins whole, and all return its head.",
    missing_session_is_not_found: "A missing session has no head, cannot be read or committed to, and is removed.",
    remove_needs_the_revision: "A removal at another revision conflicts and keeps the session.",
    remove_leaves_nothing: "A removed session is gone from every read, and a new one of its name starts clean.",
    old_incarnation_is_fenced: "Whoever names a removed incarnation cannot read, write or remove its successor.",
    owners_are_isolated: "Another owner's session is indistinguishable from a missing one.",
    reads_write_nothing: "No read changes or creates a session.",

    commits_append_without_gaps: "A commit's records follow the last, and its receipt and the head say so.",
    empty_commit_raises_the_revision: "A commit with no entries raises the revision by one.",
    entries_are_verbatim: "Every field of an entry is kept, and its payload byte for byte.",
    large_values_are_whole: "Megabytes of payload or blob, and thousands of entries, are kept whole.",
    state_lasts_until_replaced: "The state is kept byte for byte until a commit sets another.",
    wrong_revision_conflicts: "A commit at any other revision conflicts and changes nothing, urgent or not.",
    repeat_gets_the_first_receipt: "A repeated commit gets its first receipt, however many have followed.",
    internal_session_keeps_its_last_receipts: "An internal session keeps its last `KEPT_RECEIPTS` receipts, no more.",
    racing_repeats_apply_once: "Copies of a commit that are sent at once apply once and get one receipt.",
    deadline_is_honoured: "A commit applies before its deadline, and expires with no change after it.",
    outcomes_have_an_order: "A repeat comes before a conflict, that before expiry, and that before a missing blob.",
    clock_dates_commits: "The store's clock moves, and is the time of a commit, its records and the head.",
    racing_writers_have_one_winner: "Of rivals for a revision one wins whole, and the others conflict.",
    neighbours_do_not_share_fate: "One commit's conflict, expiry or failure does not affect those sent with it.",
    reads_see_whole_commits: "A read sees every commit that has returned, and never part of one.",

    read_pages_in_order: "A read returns the records after its cursor, in order and within its limit.",
    list_pages_in_order: "A list returns whole heads after its cursor, within its limit, and says if more follow.",
    list_filters_by_kind_and_parent: "A list's filters apply together, and before its limit.",
    names_are_compared_by_bytes: "Names that differ in any byte are different, and no character is special.",
    names_are_ordered_by_bytes: "Lists, owners and sessions that are due at one time are in the order of their names' bytes.",

    labels_last_until_replaced: "Labels are kept until a commit sets others, which replace them all.",
    list_filters_by_labels: "A list by labels has the sessions that have all of them.",
    any_label_is_found_by_its_bytes: "A label of any length and characters is kept, and is confused with no other.",
    lists_follow_the_labels: "A session is found by the labels that it has now, and by no others.",
    only_an_active_commit_is_activity: "The last activity is the creation or the last active commit.",
    recent_list_follows_activity: "A recent list has the latest activity first, also among those with a label.",
    recent_list_breaks_ties_by_name: "Among equal times the greatest name is first, and a cursor skips none of them.",
    list_filters_by_activity: "A list by activity has the sessions whose last was strictly before the time.",
    list_filters_by_prefix: "A list by prefix has the ids that start with those bytes.",
    list_crosses_owners_when_asked: "The list across owners is in order of owner and id, and no other list crosses them.",
    filters_apply_together_in_every_list: "Any filters apply together, in either order, for one owner and for all.",
    owners_are_those_with_a_session: "Each owner is listed once, for as long as it has a session of any kind.",

    erasure_leaves_nothing: "An erased owner's sessions, receipts, labels, wake times and blobs are all gone.",
    erasure_spares_other_owners: "An erasure takes nothing of another owner's, however alike the names or blobs.",

    blobs_are_kept: "A blob that an entry names can be read, and named again without its bytes.",
    missing_blob_fails_the_write: "A create or commit that names a missing blob fails and leaves nothing.",
    unreferenced_blob_is_not_kept: "A blob that no entry names, or whose write is refused, is not kept.",
    blob_dies_with_its_last_reference: "A blob lives exactly as long as some session refers to it.",
    blobs_belong_to_one_owner: "Another owner's blob cannot be read, named or taken away.",
    reference_never_dangles: "A commit that races the removal of a blob's last session keeps the blob or fails.",

    due_follows_the_wake_time: "A session is due once its wake time has come, until a commit moves or clears that.",
    due_looks_ahead: "A look ahead finds the sessions that will be due within it.",
    due_pages_across_owners: "Due sessions of every owner and kind are paged together.",
    due_is_oldest_first: "Due sessions come with their wake times, oldest first, and by name among equals.",
    due_serves_one_queue: "A session is due only in its own queue.",
    queue_lasts_until_moved: "A session stays in its queue until a commit moves it, with or without a wake time.",
    queues_give_their_earliest_wake: "Each queue with a wake time is listed in order of name, with its earliest.",
    changed_returns_if_already_so: "A wait ends at once if the session is at another revision, replaced or gone.",
    changed_notices_a_commit: "A commit wakes all who wait for its session.",
    changed_notices_a_removal: "A removal wakes all who wait for its session.",
    changed_notices_an_erasure: "An erasure wakes all who wait for a session of its owner.",
    changed_does_not_spin: "While nothing changes, waits do not return in a busy loop.",
}

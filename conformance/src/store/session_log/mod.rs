//! What one handle of a store promises. No check needs a capability.
//!
//! Three promises cannot be seen through the port, so test them in your backend: that a write is as durable as it
//! says, that no method blocks the runtime, and that an urgent commit passes queued data.

mod blobs;
mod commits;
mod listing;
mod sessions;
mod waking;

use self::{blobs::*, commits::*, listing::*, sessions::*, waking::*};
use super::Store;

kit! { $ session_log_tests, store::session_log::kit, dyn Store;
    create_keeps_the_header: "A new session has its header as given, revision 0, no state and the store's time.",
    create_keeps_first_records: "A session's first records keep their times, and commits number on from them.",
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
    names_are_ordered_by_bytes: "Lists and due sessions are in the order of their names' bytes.",

    blobs_are_kept: "A blob that an entry names can be read, and named again without its bytes.",
    missing_blob_fails_the_write: "A create or commit that names a missing blob fails and leaves nothing.",
    unreferenced_blob_is_not_kept: "A blob that no entry names, or whose write is refused, is not kept.",
    blob_dies_with_its_last_reference: "A blob lives exactly as long as some session refers to it.",
    blobs_belong_to_one_owner: "Another owner's blob cannot be read, named or taken away.",
    reference_never_dangles: "A commit that races the removal of a blob's last session keeps the blob or fails.",

    due_follows_the_wake_time: "A session is due once its wake time has come, until a commit moves or clears that.",
    due_looks_ahead: "A look ahead finds the sessions that will be due within it.",
    due_pages_across_owners: "Due sessions of every kind are paged oldest first.",
    changed_returns_if_already_so: "A wait ends at once if the session is at another revision, replaced or gone.",
    changed_notices_a_commit: "A commit wakes all who wait for its session.",
    changed_notices_a_removal: "A removal wakes all who wait for its session.",
    changed_does_not_spin: "While nothing changes, waits do not return in a busy loop.",
}

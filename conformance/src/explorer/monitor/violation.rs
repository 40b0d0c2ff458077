//! The promises that are checked, and what it is to break one.

use std::fmt;

/// Something that must hold whatever goes wrong. It prints as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Promise {
    /// What the store or the agent said is stored was stored by then, and still is.
    AcknowledgedIsStored,
    /// A session's events are numbered from 1 with no gap, and can be read.
    GaplessJournal,
    /// A tool with effects runs only after its dispatch is committed, and not if a cancel was stored first.
    DispatchBeforeEffect,
    /// A `once` call, or a `once` step, acts at most once.
    AtMostOnce,
    /// A call with the tool and the arguments of an unknown call, or of one that a fork left out, runs only with an
    /// approval. That holds over a [rename](crate::explorer::Explorer::rename) too.
    NoUnaskedRepeat,
    /// A call that may have acted is not reported as cancelled, refused or failed, nor one that never ran as done.
    HonestResult,
    /// Every attempt at a call has the same idempotency key, and no other call has it.
    StableKey,
    /// A call that needs approval runs only with one, for those very arguments.
    ApprovalFirst,
    /// Each call gets exactly one result before the conversation goes on.
    OneResult,
    /// A wait ends once, by its time only when that has come, and its call does nothing before.
    OneEnding,
    /// Each history that is sent to a model passes [`check_history`](crate::check_history).
    ValidHistory,
    /// A session has one open turn at most, and only its holder writes to it.
    OneOpenTurn,
    /// An inbox or steering entry is stored once and read once.
    InboxOnce,
    /// Another owner cannot see a session.
    OwnersAreApart,
    /// A session changes only by the commits that were sent.
    ReadsNeverWrite,
    /// In the end no turn is open or interrupted, and no answer or message waits to be acted on.
    RecoveryFinishes,
    /// The scenario's own assertions hold.
    Scenario,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AcknowledgedIsStored => "what is acknowledged is stored",
            Self::GaplessJournal => "a journal has no gap",
            Self::DispatchBeforeEffect => "no effect precedes its committed dispatch",
            Self::AtMostOnce => "a once call acts at most once",
            Self::NoUnaskedRepeat => "no call repeats an earlier effect without approval",
            Self::HonestResult => "a result tells the truth about its effect",
            Self::StableKey => "a call keeps its own idempotency key",
            Self::ApprovalFirst => "a call that needs approval never runs without it",
            Self::OneResult => "each call gets exactly one result",
            Self::OneEnding => "a wait ends once, before its call goes on",
            Self::ValidHistory => "providers accept every history",
            Self::OneOpenTurn => "a session has one open turn, with one holder",
            Self::InboxOnce => "an inbox entry is stored once and read once",
            Self::OwnersAreApart => "another owner's session looks missing",
            Self::ReadsNeverWrite => "reads never write",
            Self::RecoveryFinishes => "recovery finishes",
            Self::Scenario => "the scenario's own assertions hold",
        })
    }
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Which.
    pub promise: Promise,
    /// What was seen.
    pub seen: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broken promise: {}; seen: {}", self.promise, self.seen)
    }
}

/// The violations so far, each once.
#[derive(Default)]
pub(super) struct Violations(pub(super) Vec<Violation>);

impl Violations {
    pub(super) fn add(&mut self, promise: Promise, seen: String) {
        let violation = Violation { promise, seen };
        if !self.0.contains(&violation) {
            self.0.push(violation);
        }
    }
}

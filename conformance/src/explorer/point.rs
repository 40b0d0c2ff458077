//! The places where a scenario can be broken, and the ways to break it.

use std::fmt;

/// What is done to a scenario at one of its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The process dies before the step has done anything.
    CrashBefore,
    /// The process dies when a write, a tool, an effect or the model has done its work, and before anyone has heard.
    CrashAfter,
    /// A store call fails once, having done nothing.
    FailOnce,
    /// A write and all later ones fail with `store.full`, for two minutes or until a restart.
    KeepFailing,
    /// A write applies, and its caller is told that it may not have.
    LostAck,
    /// As `LostAck`, and then every store call fails with `store.unavailable`, for two minutes or until a restart.
    LostAckThenOutage,
}

impl Fault {
    /// Its name in a point's id, and the words that go before a step.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::CrashBefore => ("crash-before", "a crash just before"),
            Self::CrashAfter => ("crash-after", "a crash just after"),
            Self::FailOnce => ("fail-once", "one failure of"),
            Self::KeepFailing => ("keep-failing", "a full store, starting with"),
            Self::LostAck => ("lost-ack", "a lost acknowledgement of"),
            Self::LostAckThenOutage => ("lost-ack-then-outage", "an outage that swallows the acknowledgement of"),
        }
    }
}

/// Something that a process does, at which it can be broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) kind: StepKind,
    /// It holds nothing random, so that runs can be compared.
    pub(super) what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StepKind {
    Read,
    Write,
    Effect,
}

impl StepKind {
    fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            // A read changes nothing, so a crash after it is the same as one before.
            Self::Read => &[CrashBefore, FailOnce],
            Self::Write => &[CrashBefore, CrashAfter, FailOnce, KeepFailing, LostAck, LostAckThenOutage],
            Self::Effect => &[CrashBefore, CrashAfter],
        }
    }
}

/// One fault at one step. It prints as, say, ``a crash just after the tool `refund` (step 14)``.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    /// The step's place, from 1.
    pub(super) number: usize,
    what: String,
    fault: Fault,
}

impl Point {
    pub(super) fn all(steps: &[Step]) -> impl Iterator<Item = Self> {
        steps.iter().zip(1..).flat_map(|(step, number)| {
            step.kind.faults().iter().map(move |&fault| Self { number, what: step.what.clone(), fault })
        })
    }

    /// What [`Explorer::only`](super::Explorer::only) takes, such as `14:crash-after`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.number, self.fault.words().0)
    }

    /// What goes wrong.
    pub fn fault(&self) -> Fault {
        self.fault
    }

    /// The step, in words.
    pub fn step(&self) -> &str {
        &self.what
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} (step {})", self.fault.words().1, self.what, self.number)
    }
}

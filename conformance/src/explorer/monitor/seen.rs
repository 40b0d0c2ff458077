//! What the monitor has seen, in the order in which it happened.

use std::{collections::BTreeSet, sync::Arc};

use keelwork_core::log::{Entry, Head, Record};
use keelwork_core::tool::{Effect, ToolError};
use keelwork_core::{CallId, Incarnation, Revision, Seq, SessionKey, event::Event};
use serde_json::Value;

use crate::explorer::renames::Renames;

/// A place in the order of all that was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

#[derive(Clone, Default)]
pub(super) struct Seen {
    now: Moment,
    /// How many store handles are watched.
    pub(super) handles: usize,
    pub(super) sessions: Vec<Traffic>,
    pub(super) tools: BTreeSet<String>,
    pub(super) renames: Renames,
    pub(super) invocations: Vec<Invocation>,
    pub(super) steps: Vec<StepSeen>,
    pub(super) claims: Vec<Claim>,
    /// What was wrong with histories that a model was sent.
    pub(super) refused: Vec<String>,
}

/// What passed between the agents and the store about one incarnation of a session.
#[derive(Clone)]
pub(super) struct Traffic {
    pub(super) key: SessionKey,
    pub(super) incarnation: Incarnation,
    /// The last record that the store had admitted to, at each moment.
    confirmed: Vec<(Moment, Seq)>,
    pub(super) acks: Vec<Ack>,
    /// The furthest that the commits which were sent can have taken it.
    pub(super) reachable: Revision,
    /// What it held when its removal was asked for.
    pub(super) remains: Option<Stored>,
    pub(super) removed: bool,
}

/// A session as it was read from the store.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) head: Head,
    pub(super) records: Vec<Record>,
}

/// A write that the store said it had made.
#[derive(Clone)]
pub(super) struct Ack {
    /// The handle that sent it. `None` for a create.
    pub(super) handle: Option<usize>,
    pub(super) revision: Revision,
    pub(super) last_seq: Seq,
    pub(super) entries: Vec<Entry>,
}

/// One run of a tool's own code.
#[derive(Clone)]
pub(super) struct Invocation {
    pub(super) at: Moment,
    pub(super) session: SessionKey,
    pub(super) call: CallId,
    pub(super) key: String,
    pub(super) tool: String,
    pub(super) effect: Effect,
    pub(super) arguments: Value,
    pub(super) needs_approval: bool,
    /// Its effects are those of its steps.
    pub(super) is_durable: bool,
    pub(super) acted: Acted,
}

/// One run of a step's own code.
#[derive(Clone)]
pub(super) struct StepSeen {
    pub(super) at: Moment,
    /// The place of the invocation that it is part of.
    pub(super) invocation: usize,
    pub(super) name: String,
    pub(super) key: String,
    pub(super) effect: Effect,
    pub(super) acted: Acted,
}

/// What the tool itself said.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Acted {
    Yes,
    No,
    /// It said so, or never returned.
    Perhaps,
}

impl Acted {
    pub(super) fn by<T>(result: &Result<T, ToolError>, effect: Effect) -> Self {
        match result {
            Ok(_) => Self::Yes,
            Err(error) if error.is_unknown_for(effect) => Self::Perhaps,
            Err(_) => Self::No,
        }
    }
}

/// A caller was told that an event is stored.
#[derive(Clone)]
pub(super) struct Claim {
    pub(super) at: Moment,
    pub(super) session: SessionKey,
    /// The event may be in another session of the same owner.
    pub(super) may_be_passed_on: bool,
    pub(super) what: String,
    pub(super) is_it: IsEvent,
}

pub(super) type IsEvent = Arc<dyn Fn(&Event) -> bool + Send + Sync>;

impl Seen {
    pub(super) fn moment(&mut self) -> Moment {
        self.now.0 += 1;
        self.now
    }

    pub(super) fn traffic(&mut self, incarnation: Incarnation) -> Option<&mut Traffic> {
        self.sessions.iter_mut().find(|traffic| traffic.incarnation == incarnation)
    }

    pub(super) fn head(&mut self, head: &Head) {
        let (key, incarnation) = (head.header.key.clone(), head.header.incarnation);
        if self.traffic(incarnation).is_none() {
            let (confirmed, acks, remains, removed) = Default::default();
            self.sessions.push(Traffic {
                key,
                incarnation,
                confirmed,
                acks,
                reachable: head.revision,
                remains,
                removed,
            });
        }
        self.confirm(incarnation, head.last_seq);
    }

    pub(super) fn ack(&mut self, incarnation: Incarnation, ack: Ack) {
        self.confirm(incarnation, ack.last_seq);
        self.traffic(incarnation).into_iter().for_each(|traffic| traffic.acks.push(ack.clone()));
    }

    fn confirm(&mut self, incarnation: Incarnation, last_seq: Seq) {
        let now = self.moment();
        if let Some(traffic) = self.traffic(incarnation).filter(|traffic| traffic.confirmed_by(now) < last_seq) {
            traffic.confirmed.push((now, last_seq));
        }
    }
}

impl Traffic {
    /// The last record that was known to be stored at `moment`.
    pub(super) fn confirmed_by(&self, moment: Moment) -> Seq {
        self.confirmed.iter().rfind(|(at, _)| *at <= moment).map_or(Seq(0), |(_, seq)| *seq)
    }

    /// The handle that wrote the record `seq`, if its acknowledgement was seen.
    pub(super) fn writer_of(&self, seq: Seq) -> Option<usize> {
        self.acks.iter().find(|ack| ack.written().any(|(written, _)| written == seq))?.handle
    }
}

impl Ack {
    pub(super) fn written(&self) -> impl Iterator<Item = (Seq, &Entry)> {
        ((self.last_seq.0 + 1).saturating_sub(self.entries.len() as u64)..).map(Seq).zip(&self.entries)
    }
}

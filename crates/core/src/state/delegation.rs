//! Where the delegations of a session stand, and what they add to their turn's totals.

use std::{collections::HashMap, sync::Arc};

use super::{OpenCall, SessionState, TurnState, remembered};
use crate::budget::{Allowance, Spend};
use crate::event::{ChildReport, ChildUnknown, Delegated, WaitEnd};
use crate::{CallId, SessionId, TurnNumber, Usage, Usd};

/// A task that one call gave to a named agent.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delegation {
    /// How it began.
    pub started: Arc<Delegated>,
    /// The turn that made the call.
    pub turn: TurnNumber,
    /// The child's latest report.
    pub report: Option<Arc<ChildReport>>,
    is_by_model: bool,
}

impl Delegation {
    /// The final report for a child that was removed or cannot be read. It keeps all its share.
    pub fn report_of_lost_child(&self) -> ChildReport {
        let nothing = || ChildReport::of(self.started.child.clone(), &SessionState::default());
        let mut report = self.report.as_deref().cloned().unwrap_or_else(nothing);
        report.taken = self.taken();
        report.into_final(Vec::new())
    }

    /// What it takes of its turn's caps: all of its share until the last report. With no cap, that is what it has used.
    pub(super) fn taken(&self) -> Allowance {
        let share = self.started.allowance;
        match &self.report {
            Some(report) if report.is_final => report.taken,
            Some(report) => Allowance::new(
                share.prompt_tokens.or(report.taken.prompt_tokens),
                share.cost_usd.or(report.taken.cost_usd),
            ),
            None => share,
        }
    }
}

/// What a turn and the turns that it delegated have used together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// The tokens that providers reported. `None` if they reported none.
    pub usage: Option<Usage>,
    /// Their cost. `None` if there was no reply, or any reply's is unknown.
    pub cost_usd: Option<Usd>,
    /// All the model calls.
    pub spend: Spend,
    pub(crate) has_replies: bool,
}

impl TurnState {
    /// What it has used, with what its delegated turns last reported.
    pub fn totals(&self) -> Totals {
        let has_replies = self.spend.replies.count > 0 || self.spend.summaries.count > 0;
        let mut totals = Totals { usage: self.usage, cost_usd: self.cost_usd, spend: self.spend, has_replies };
        for report in self.delegations.iter().filter_map(|delegation| delegation.report.as_ref()) {
            let cost_so_far = if totals.has_replies { totals.cost_usd } else { Some(Usd::default()) };
            totals.cost_usd = cost_so_far.zip(report.cost_usd).map(|(sum, cost)| sum + cost);
            totals.usage = totals.usage.into_iter().chain(report.usage).reduce(|sum, usage| sum + usage);
            totals.spend.delegated.add(report.spend.count, Some(report.spend.usage), Some(report.spend.cost_usd));
            totals.has_replies = true;
        }
        totals
    }
}

/// Finds a session's delegations, which its turns hold. Each is given by its turn and its place in that turn's list.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Delegations {
    all: Vec<(TurnNumber, usize)>,
    /// Those with no final report.
    open: Vec<(TurnNumber, usize)>,
    /// The calls, as `SESSION/CALL`, that a final report gave as unknown.
    unknown: Vec<CallId>,
    /// The delegated session that each signal's name serves.
    signals: HashMap<Arc<str>, SessionId>,
}

impl SessionState {
    /// The named agent that the conversation is with. `None` is the root agent.
    pub fn agent(&self) -> Option<&Arc<str>> {
        self.last_turn()?.agent.as_ref()
    }

    /// Whether it holds a delegated turn, which only its parent runs.
    pub fn is_delegated(&self) -> bool {
        self.last_turn().is_some_and(|turn| turn.started.depth > 0 && !turn.inherited)
    }

    /// Its delegations, oldest first.
    pub fn delegations(&self) -> impl DoubleEndedIterator<Item = &Delegation> {
        self.delegations.all.iter().filter_map(|place| self.delegation_at(*place))
    }

    /// Those of them that have no final report.
    pub fn open_delegations(&self) -> impl Iterator<Item = &Delegation> {
        self.delegations.open.iter().filter_map(|place| self.delegation_at(*place))
    }

    /// Whether the child of `delegation` may go on: its call has not ended, and nobody has cancelled it or its turn.
    pub fn waits_for(&self, delegation: &Delegation) -> bool {
        let is_cancelled = |call: &OpenCall| {
            self.waits_of(call).next_back().is_some_and(|wait| matches!(wait.end, Some(WaitEnd::Cancelled { .. })))
        };
        self.unfinished_call(&delegation.started.call).is_some_and(|call| !is_cancelled(call))
            && self.turn(delegation.turn).is_some_and(|turn| !turn.cancel_requested)
    }

    /// The calls that were unknown when their delegated turn ended, each as `SESSION/CALL`. That session says whether
    /// they still are.
    pub fn delegated_unknown_calls(&self) -> &[CallId] {
        &self.delegations.unknown
    }

    /// The delegated session below this root whose wait the signal `name` serves.
    pub fn child_with_signal(&self, name: &str) -> Option<&SessionId> {
        self.delegations.signals.get(name)
    }

    pub(super) fn note_child(&mut self, told: &ChildUnknown) {
        if !self.children_with_unknown_calls.contains(&told.child) {
            self.children_with_unknown_calls.push(told.child.clone());
        }
        if let Some(name) = &told.signal {
            self.delegations.signals.insert(name.clone(), told.child.clone());
        }
    }

    fn delegation_at(&self, (turn, index): (TurnNumber, usize)) -> Option<&Delegation> {
        self.turn(turn)?.delegations.get(index)
    }

    pub(super) fn delegate(&mut self, started: &Arc<Delegated>) {
        let Some(call) = self.unfinished_call_mut(&started.call).filter(|call| call.delegated.is_none()) else {
            return;
        };
        call.delegated = Some(started.clone());
        let delegation =
            Delegation { started: started.clone(), turn: call.turn, report: None, is_by_model: call.by_model };
        let Some(index) = self.index_of(delegation.turn) else { return };
        let of_turn = &mut self.turns[index].delegations;
        let place = (delegation.turn, of_turn.len());
        of_turn.push(delegation);
        self.delegations.all.push(place);
        self.delegations.open.push(place);
    }

    pub(super) fn take_report(&mut self, report: &Arc<ChildReport>) {
        let Some(position) = self.open_delegations().position(|open| open.started.child == report.child) else {
            return;
        };
        let (turn, place) = self.delegations.open[position];
        let Some(index) = self.index_of(turn) else { return };
        let delegation = &mut self.turns[index].delegations[place];
        delegation.report = Some(report.clone());
        if !report.is_final {
            return;
        }
        let note = remembered::note_of_child(&delegation.started, &report.effects).filter(|_| delegation.is_by_model);
        self.delegations.open.remove(position);
        self.children_with_unknown_calls.retain(|child| !report.cleared.contains(child));
        for effect in &report.effects {
            self.remembered.calls.push(effect.clone());
            self.delegations.unknown.extend(effect.unknown.then(|| effect.call.clone()));
        }
        if let Some(note) = note {
            self.add_aside(note, None);
        }
    }

    /// Takes in that a call of an ended child was settled. If it was such a call, this gives its tool, and whether the
    /// model was told of it.
    pub(super) fn settle_delegated(&mut self, call: &CallId) -> Option<(Arc<str>, bool)> {
        let index = self.delegations.unknown.iter().position(|unknown| unknown == call)?;
        self.delegations.unknown.remove(index);
        let remembered = self.remembered.calls.iter().find(|remembered| remembered.call == *call)?;
        Some((remembered.tool.clone(), remembered.by_model))
    }
}

impl CallId {
    /// The id by which other sessions name this call of `session`: `SESSION/CALL`.
    #[must_use]
    pub fn in_session(&self, session: &SessionId) -> Self {
        format!("{session}/{self}").into()
    }

    /// The two parts of an id that [`in_session`](Self::in_session) may have made.
    pub fn split_session(&self) -> Option<(SessionId, Self)> {
        let (session, call) = self.as_str().split_once('/')?;
        Some((SessionId::new(session).ok()?, call.into()))
    }
}

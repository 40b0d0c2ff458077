//! Events of named agents: a handoff within the session, and a delegation to a child session.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, ToolRemembered, TurnStatus};
use crate::budget::{Allowance, Calls};
use crate::state::SessionState;
use crate::{CallId, SessionId, Usage, Usd};

/// The session's next step, and its later turns, belong to another agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HandedOff {
    /// The named agent. `None` is the root agent.
    pub agent: Option<Arc<str>>,
}

impl HandedOff {
    /// A handoff to `agent`.
    pub fn new(agent: Option<Arc<str>>) -> Self {
        Self { agent }
    }
}

/// A call gave its task to a named agent, in a child session. The child's turn begins only once this is committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Delegated {
    /// The call's id.
    pub call: CallId,
    /// The named agent.
    pub agent: Arc<str>,
    /// The child session, which has the same owner.
    pub child: SessionId,
    /// The child's share of the turn's caps.
    pub allowance: Allowance,
}

impl Delegated {
    /// A record of these values.
    pub fn new(call: CallId, agent: Arc<str>, child: SessionId, allowance: Allowance) -> Self {
        Self { call, agent, child, allowance }
    }
}

/// What a child has used so far, with all the sessions below it. A later report takes the place of an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChildReport {
    /// The child session.
    pub child: SessionId,
    /// Its turn will not go on, so the rest of its share returns to the parent.
    pub is_final: bool,
    /// The tokens that providers reported. `None` if they reported none.
    pub usage: Option<Usage>,
    /// Their cost. `None` if any reply's is unknown.
    pub cost_usd: Option<Usd>,
    /// All its model calls, failed attempts included.
    pub spend: Calls,
    /// What counts against its share.
    pub taken: Allowance,
    /// Its calls that took effect, or may have, and that no reply accounts for. The parent's model is told of them, and
    /// repeating one needs approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<Arc<ToolRemembered>>,
    /// Those of these sessions that have ended with no unknown, waiting or withheld call. The guard against repeats need
    /// not read them again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleared: Vec<SessionId>,
}

impl ChildReport {
    /// The figures of `child`, whose fold is `state`. It is not final, and has no effects.
    pub fn of(child: SessionId, state: &SessionState) -> Self {
        let turn = state.last_turn();
        let totals = turn.map(|turn| turn.totals()).unwrap_or_default();
        let (tokens, cost) = turn.map(|turn| turn.taken()).unwrap_or_default();
        let reports = state.delegations().filter_map(|delegation| delegation.report.as_ref());
        let mut cleared: Vec<_> = reports.flat_map(|report| report.cleared.iter().cloned()).collect();
        cleared.extend(leaves_nothing_to_guard(state).then(|| child.clone()));
        Self {
            child,
            cleared,
            is_final: false,
            usage: totals.usage,
            cost_usd: if totals.has_replies { totals.cost_usd } else { Some(Usd::default()) },
            spend: totals.spend.total(),
            taken: Allowance::new(Some(tokens), Some(cost)),
            effects: Vec::new(),
        }
    }

    /// This report as the last one.
    #[must_use]
    pub fn into_final(self, effects: Vec<ToolRemembered>) -> Self {
        Self { is_final: true, effects: effects.into_iter().map(Arc::new).collect(), ..self }
    }
}

fn leaves_nothing_to_guard(child: &SessionState) -> bool {
    let status = child.last_turn().and_then(|turn| turn.status());
    let may_go_on = matches!(status, None | Some(TurnStatus::Suspended | TurnStatus::Interrupted));
    let has_doubts = !child.unknown_calls().is_empty() || !child.withheld_calls().is_empty();
    !may_go_on && !has_doubts && child.waiting_calls().next().is_none()
}

/// Something happened in a delegated turn. A stored event of the child is in the child's own journal.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ChildEvent {
    /// The call that delegated.
    pub call: CallId,
    /// The named agent.
    pub agent: Arc<str>,
    /// What happened. For a delegation of the child's own, it is another such event.
    pub event: Event,
}

impl ChildEvent {
    /// `event`, as the parent of `delegated` sees it.
    pub fn new(delegated: &Delegated, event: Event) -> Self {
        Self { call: delegated.call.clone(), agent: delegated.agent.clone(), event }
    }
}

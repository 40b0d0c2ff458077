//! Which agent a session's work belongs to, and so whose workers should look at it.

use keelwork_core::event::InboxDelivered;
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Queue, Timestamp, label, log::Labels};

use super::{can_answer_inbox, continues_at, live_turns};

/// The queue of the plugin that runs the session's turns, or else of the agent whose work comes next.
pub(crate) fn of(state: &SessionState, labels: &Labels, now: Timestamp) -> Queue {
    let of_plugin = labels.get(label::QUEUE).and_then(|queue| Queue::new(queue).ok());
    of_plugin.or_else(|| next_agent(state, now).cloned()).unwrap_or_default()
}

fn next_agent(state: &SessionState, now: Timestamp) -> Option<&Queue> {
    if let Some(open) = state.open_turn() {
        return agent_of(open);
    }
    let turns = live_turns(state).filter_map(|turn| Some((continues_at(state, turn, now)?, agent_of(turn))));
    let entry = state.inbox().first().filter(|_| can_answer_inbox(state));
    match turns.chain(entry.map(|entry| (now, agent_for(entry, state)))).min_by_key(|(at, _)| *at) {
        Some((_, agent)) => agent,
        None => agent_of(state.last_turn()?),
    }
}

fn agent_of(turn: &TurnState) -> Option<&Queue> {
    turn.started.agent.as_ref()
}

fn agent_for<'a>(entry: &'a InboxDelivered, state: &'a SessionState) -> Option<&'a Queue> {
    let turn = entry.result_of.map_or(state.last_turn(), |number| state.turn(number));
    entry.agent.as_ref().or_else(|| agent_of(turn?))
}

/// The agent that asks for a turn.
pub(crate) struct Caller<'a> {
    pub(crate) name: &'a Queue,
    pub(crate) former_names: &'a [Queue],
}

impl Caller<'_> {
    fn answers_to(&self, name: &Queue) -> bool {
        self.name == name || self.former_names.contains(name)
    }
}

/// Whether `agent` may continue `turn`.
pub(crate) fn may_continue(agent: &Caller<'_>, turn: &TurnState) -> bool {
    agent_of(turn).is_none_or(|its_own| agent.answers_to(its_own))
}

/// Whether `agent` may give `entry` a turn.
pub(super) fn may_answer(agent: &Caller<'_>, entry: &InboxDelivered, state: &SessionState) -> bool {
    agent_for(entry, state).is_none_or(|its_own| agent.answers_to(its_own))
}

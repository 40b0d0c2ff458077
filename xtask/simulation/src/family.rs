//! The guard against repeats between a session and the turns that it delegated. The monitor reads each journal alone.

use std::collections::HashMap;

use keelwork::event::ToolDispatched;
use keelwork::message::ToolStatus;
use keelwork::tool::Effect;
use keelwork::{CallId, Event, EventBody, SessionId, Timestamp};
use keelwork_conformance::explorer::Promise;
use serde_json::Value;

use crate::{tools::old_name, world::World};

/// A call with effects that was dispatched.
struct Call<'a> {
    session: &'a SessionId,
    id: &'a CallId,
    tool: &'a str,
    arguments: &'a Value,
    is_approved: bool,
    requested_at: Timestamp,
    dispatched_at: Timestamp,
    unknown_from: Option<Timestamp>,
    settled_at: Option<Timestamp>,
}

impl Call<'_> {
    /// Whether it repeats `other`, which was unknown for all the time that this one was at the gate.
    fn repeats(&self, other: &Self) -> bool {
        (self.tool, self.arguments) == (other.tool, other.arguments)
            && other.unknown_from.is_some_and(|from| from < self.requested_at)
            && other.settled_at.is_none_or(|settled| settled > self.dispatched_at)
    }
}

pub(crate) fn check_repeats<'a>(world: &World, journals: impl Iterator<Item = (&'a SessionId, &'a [Event])>) {
    let mut parents = HashMap::new();
    let mut calls = Vec::new();
    for (session, events) in journals {
        calls.extend(calls_of(session, events));
        for event in events {
            if let EventBody::Delegated(delegated) = &event.body {
                parents.insert(&delegated.child, session);
            }
        }
    }
    let root = |session| std::iter::successors(Some(session), |child| parents.get(*child).copied()).last();
    for call in &calls {
        let mut others = calls.iter().filter(|other| other.session != call.session && call.repeats(other));
        let Some(other) = others.find(|other| root(other.session) == root(call.session)) else { continue };
        if call.is_approved {
            world.count("effect", "approved repeat of another session's unknown call");
        } else {
            let seen = format!("`{}/{}` repeats `{}/{}`", call.session, call.id, other.session, other.id);
            world.broken(Promise::NoUnaskedRepeat, seen);
        }
    }
}

fn calls_of<'a>(session: &'a SessionId, events: &'a [Event]) -> Vec<Call<'a>> {
    let mut requests = HashMap::new();
    let mut approvals = HashMap::new();
    let mut calls: Vec<Call<'a>> = Vec::new();
    for event in events {
        let at = event.at.unwrap_or_default();
        match &event.body {
            EventBody::AssistantMessage(reply) => {
                requests.extend(reply.parts.calls().map(|call| (&call.id, (at, &*call.arguments))));
            }
            EventBody::ToolRequested(call) => _ = requests.insert(&call.call, (at, &*call.arguments)),
            // The monitor checks that such a call runs only once it is approved.
            EventBody::ApprovalRequested(request) => _ = approvals.insert(&request.approval, &request.call),
            EventBody::ApprovalCancelled(cancelled) => _ = approvals.remove(&cancelled.approval),
            EventBody::ToolDispatched(ToolDispatched { call: id, tool, effect, arguments, .. }) => {
                let Some((requested_at, requested)) = requests.remove(id).filter(|_| *effect != Effect::ReadOnly)
                else {
                    continue;
                };
                calls.push(Call {
                    session,
                    id,
                    tool: old_name(tool),
                    arguments: arguments.as_deref().unwrap_or(requested),
                    is_approved: approvals.values().any(|call| *call == id),
                    requested_at,
                    dispatched_at: at,
                    unknown_from: None,
                    settled_at: None,
                });
            }
            EventBody::ToolResult(result) | EventBody::ToolFinished(result) if result.status == ToolStatus::Unknown => {
                calls.iter_mut().filter(|call| *call.id == result.call).for_each(|call| call.unknown_from = Some(at));
            }
            EventBody::ToolReconciled(settled) => {
                calls.iter_mut().filter(|call| *call.id == settled.call).for_each(|call| call.settled_at = Some(at));
            }
            _ => {}
        }
    }
    calls
}

//! Holding what tools really did against what the journals say of it.

use std::collections::HashMap;

use keelwork_core::{message::ToolStatus, tool::Effect};

use super::Promise;
use super::journal::{Call, Journal};
use super::seen::{Acted, Invocation, Seen};
use super::violation::Violations;
use crate::explorer::renames::Renames;

pub(super) fn check(seen: &Seen, journals: &[Journal<'_>], found: &mut Violations) {
    for run in seen.invocations.iter().filter(|run| !run.is_durable) {
        if let Err((promise, fault)) = was_allowed(run, journals) {
            found.add(promise, format!("`{}` ran for the call `{}` {fault}", run.tool, run.call));
        }
    }
    let mut keys = HashMap::new();
    for (journal, call) in journals.iter().flat_map(|journal| journal.calls.iter().map(move |call| (journal, call))) {
        if call.inherited {
            continue;
        }
        let name = format!("the call `{}` of `{}`", call.id, call.tool);
        if call.dispatches.iter().any(|dispatch| dispatch.record.key != call.dispatches[0].record.key) {
            found.add(Promise::StableKey, format!("{name} was dispatched with different keys"));
        }
        if let Some(other) = call.dispatches.first().and_then(|first| keys.insert(&first.record.key, call.id)) {
            found.add(Promise::StableKey, format!("{name} has the key of the call `{other}`"));
        }
        if let Some(earlier) = repeated_unasked(call, journal, &seen.renames) {
            found.add(
                Promise::NoUnaskedRepeat,
                format!("{name} repeats the call `{}` of `{}`", earlier.id, earlier.tool),
            );
        }
        if call.dispatches.iter().any(|dispatch| dispatch.record.durable) {
            continue;
        }
        let is_of_call = |run: &&Invocation| {
            (&run.session, &run.call) == (&journal.traffic.key, call.id)
                && call.dispatches.iter().any(|dispatch| *dispatch.record.key == run.key)
        };
        let runs: Vec<_> = seen.invocations.iter().filter(is_of_call).collect();
        let once = call.dispatches.iter().filter(|dispatch| dispatch.record.effect == Effect::Once).count();
        if runs.len() > 1 + call.questions && runs.iter().any(|run| run.effect == Effect::Once) {
            found.add(Promise::AtMostOnce, format!("{name} ran {} times", runs.len()));
        } else if once > 1 + call.questions {
            found.add(Promise::AtMostOnce, format!("{name} was dispatched {once} times"));
        }
        let has_effects = call.dispatches.iter().any(|dispatch| dispatch.record.effect != Effect::ReadOnly);
        if let Some(lie) = lie(call, &runs).filter(|_| has_effects && seen.tools.contains(call.tool)) {
            found.add(Promise::HonestResult, format!("{name} {lie}"));
        }
    }
}

/// The earlier call that `call` repeats with no approval, if there is one.
fn repeated_unasked<'a>(call: &Call<'_>, journal: &'a Journal<'a>, renames: &Renames) -> Option<&'a Call<'a>> {
    let dispatch = call.dispatches.first().filter(|it| !it.approved && it.record.effect != Effect::ReadOnly)?;
    let mut guarded = dispatch.guarded.iter().map(|index| &journal.calls[*index]);
    guarded.find(|earlier| {
        renames.new_name(earlier.tool) == renames.new_name(call.tool) && earlier.arguments == call.arguments
    })
}

/// Whether the journal, as far as it was committed at the time, let `run` happen.
pub(super) fn was_allowed(run: &Invocation, journals: &[Journal<'_>]) -> Result<(), (Promise, &'static str)> {
    // A name may have had several incarnations, with the same call ids.
    let calls = journals.iter().filter(|journal| journal.traffic.key == run.session).flat_map(|journal| {
        let confirmed = journal.traffic.confirmed_by(run.at);
        journal.calls.iter().filter(|call| *call.id == run.call && !call.inherited).map(move |call| (call, confirmed))
    });
    let unapproved = (Promise::ApprovalFirst, "with no approval of its arguments");
    if run.effect == Effect::ReadOnly {
        // Nothing need be committed before it, so all that can be asked is that its approval is stored in the end.
        let mut approvals = calls.flat_map(|(call, _)| &call.approvals);
        let approved = approvals.any(|it| it.approved == Some(true) && *it.arguments == run.arguments);
        return if run.needs_approval && !approved { Err(unapproved) } else { Ok(()) };
    }

    let committed = calls.flat_map(|(call, confirmed)| {
        call.dispatches.iter().filter(move |dispatch| dispatch.seq <= confirmed).map(move |dispatch| (call, dispatch))
    });
    let (own, others): (Vec<_>, Vec<_>) = committed.partition(|(_, dispatch)| *dispatch.record.key == run.key);
    let Some((call, first)) = own.first() else {
        return Err(match others.is_empty() {
            true => (Promise::DispatchBeforeEffect, "before any dispatch of it was committed"),
            false => (Promise::StableKey, "with another key than it was dispatched with"),
        });
    };
    // A call that has asked a question may come to need approval only for its next dispatch.
    let was_asked_about = call.approvals.iter().any(|it| own.iter().any(|(_, dispatch)| it.binds(dispatch.seq)));
    if *first.arguments != run.arguments {
        Err((Promise::DispatchBeforeEffect, "with other arguments than it was dispatched with"))
    } else if own.iter().all(|(_, dispatch)| dispatch.after_cancel) {
        Err((Promise::DispatchBeforeEffect, "although its turn's cancel was stored before its dispatch"))
    } else if (run.needs_approval || was_asked_about) && !own.iter().any(|(_, dispatch)| dispatch.approved) {
        Err(unapproved)
    } else {
        Ok(())
    }
}

/// How the call's result contradicts what its tool did.
fn lie(call: &Call<'_>, runs: &[&Invocation]) -> Option<String> {
    let any = |acted| runs.iter().any(|run| run.acted == acted);
    let (acted, may_have) = (any(Acted::Yes), any(Acted::Perhaps));
    // An idempotent tool that is run again knows what became of its earlier attempt.
    let denies_it = runs.last().is_some_and(|last| last.acted == Acted::No);
    match (call.result?, call.settled) {
        (ToolStatus::Ok, _) if !acted => Some("is reported as done, and its tool never succeeded".into()),
        (ToolStatus::Unknown, Some(true)) if !acted && !may_have => {
            Some("had no effect, and is settled as having happened".into())
        }
        (ToolStatus::Unknown, Some(false)) if acted => {
            Some("had its effect, and is settled as not having happened".into())
        }
        // A call stays pending if its session is removed by force, and that denies nothing.
        (ToolStatus::Ok | ToolStatus::Unknown | ToolStatus::Pending, _) => None,
        (status, _) if acted => Some(format!("had its effect, and is reported as {status:?}")),
        (status, _) if may_have && !denies_it => {
            Some(format!("may have had its effect, and is reported as {status:?}"))
        }
        _ => None,
    }
}

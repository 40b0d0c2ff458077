//! Holding what the steps of durable tools really did against what the journals say of them.

use std::collections::HashMap;

use keelwork_core::{message::ToolStatus, tool::Effect};

use super::Promise;
use super::effects::was_allowed;
use super::journal::Journal;
use super::seen::{Acted, Invocation, Moment, Seen};
use super::violation::Violations;

pub(super) fn check(seen: &Seen, journals: &[Journal<'_>], found: &mut Violations) {
    let mut runs_by_key = HashMap::<&str, usize>::new();
    let mut keys_by_name = HashMap::new();
    for step in seen.steps.iter().filter(|step| step.effect != Effect::ReadOnly) {
        let run = &seen.invocations[step.invocation];
        let name = format!("the step `{}` of the call `{}`", step.name, run.call);
        if let Err((promise, fault)) = was_allowed(&Invocation { at: step.at, ..run.clone() }, journals) {
            found.add(promise, format!("{name} ran {fault}"));
        }
        let runs = runs_by_key.entry(&step.key).or_default();
        *runs += 1;
        if *runs > 1 && step.effect == Effect::Once {
            found.add(Promise::AtMostOnce, format!("{name} ran again"));
        }
        if keys_by_name.insert((&run.key, &step.name), &step.key).is_some_and(|earlier| *earlier != step.key) {
            found.add(Promise::StableKey, format!("{name} was given different keys"));
        }

        let own = journals.iter().filter(|journal| journal.traffic.key == run.session);
        let mut calls = own.flat_map(|journal| journal.calls.iter().map(move |call| (journal, call)));
        let is_it = |key: &str| key == run.key;
        let Some((journal, call)) = calls.find(|(_, call)| call.dispatches.iter().any(|it| is_it(&it.record.key)))
        else {
            continue;
        };
        let confirmed = journal.traffic.confirmed_by(step.at);
        if call.steps_started.iter().filter(|seq| **seq <= confirmed).count()
            < runs_of_call(seen, step.invocation, step.at)
        {
            found.add(Promise::DispatchBeforeEffect, format!("{name} ran before its start was committed"));
        }
        let denies_it = matches!(call.result, Some(ToolStatus::Error | ToolStatus::Refused | ToolStatus::Cancelled));
        if denies_it && step.effect == Effect::Once && step.acted == Acted::Yes {
            found.add(
                Promise::HonestResult,
                format!("{name} had its effect, and the call is reported as {:?}", call.result),
            );
        }
    }
}

/// How many steps with effects the call of `invocation` had begun to run by `moment`. Each needs a start of its own.
fn runs_of_call(seen: &Seen, invocation: usize, moment: Moment) -> usize {
    let call = &seen.invocations[invocation].key;
    let earlier = seen.steps.iter().filter(|step| step.at <= moment && step.effect != Effect::ReadOnly);
    earlier.filter(|step| seen.invocations[step.invocation].key == *call).count()
}

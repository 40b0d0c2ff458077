//! From what a host asked for to a plan, or to the list of what is wrong. Nothing here does I/O.
//!
//! Each stage adds its problems and carries on. What a problem leaves in doubt is passed over by later stages, so that
//! one mistake is reported once.

mod bindings;
mod order;
mod ports;
mod roster;
mod wire;

use std::collections::BTreeMap;

pub(crate) use bindings::Binding;
use keelwork_core::plugin::API_VERSION;
pub(crate) use roster::Roster;
use serde_json::Value;

use crate::plan::{Layout, Node};
use crate::{GraphError, Plan, Problem, ProblemKind, options};

pub(crate) fn plan(
    roster: Roster,
    configured: &BTreeMap<String, Vec<Value>>,
    bindings: &[Binding],
) -> Result<Plan, GraphError> {
    let mut problems = roster.problems();
    problems.extend(incompatible_apis(&roster));
    let options = settle_options(&roster, configured, &mut problems);
    let mut ports = ports::survey(&roster, &mut problems);
    bindings::apply(bindings, &roster, &mut ports, &mut problems);
    let wires = wire::connect(&roster, &ports, &mut problems);
    let order = order::sort(&roster.entries, &wires.inputs, &mut problems);
    if !problems.is_empty() {
        return Err(GraphError::new(problems));
    }

    let nodes = roster.entries.into_iter().zip(options).zip(wires.inputs);
    let nodes = nodes.map(|((entry, options), inputs)| Node { entry, options, inputs }).collect();
    Ok(Plan::new(Layout { nodes, agent: order.agent, turn: order.turn, exports: wires.exports }))
}

fn incompatible_apis(roster: &Roster) -> impl Iterator<Item = Problem> {
    roster.entries.iter().filter(|entry| !entry.manifest.api.matches(&API_VERSION)).map(|entry| {
        let id = entry.id();
        let version = &entry.manifest.version;
        let api = &entry.manifest.api;
        let cause = format!("plugin `{id}` {version} accepts plugin API {api}, but this runtime has {API_VERSION}");
        Problem::new(ProblemKind::IncompatibleApi, [id], cause, "Use releases of the plugin and of Keelwork that match")
    })
}

fn settle_options(
    roster: &Roster,
    configured: &BTreeMap<String, Vec<Value>>,
    problems: &mut Vec<Problem>,
) -> Vec<Option<Value>> {
    let mut settled = vec![None; roster.entries.len()];
    let mut misspelt = Vec::new();
    for id in configured.keys().filter(|id| roster.position(id).is_none()) {
        let absent = roster.absence(id);
        let cause = format!("options are given for `{id}`, {}", absent.clause);
        problems.push(Problem::new(ProblemKind::UnknownPlugin, [id.as_str()], cause, absent.remedy("the options")));
        misspelt.extend(absent.meant);
    }
    for (entry, slot) in roster.entries.iter().zip(&mut settled) {
        let layers = configured.get(entry.id());
        if roster.is_in_doubt(entry.id()) || (layers.is_none() && misspelt.contains(&entry.id())) {
            continue;
        }
        match options::settle(entry, layers.map_or(&[], Vec::as_slice)) {
            Ok(options) => *slot = options,
            Err(found) => problems.extend(found),
        }
    }
    settled
}

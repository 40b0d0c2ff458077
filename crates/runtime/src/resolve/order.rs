//! The order of activation, or the cycles that prevent one.

use std::{cmp::Reverse, collections::BinaryHeap};

use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::{Direction::Incoming, visit::EdgeRef};

use crate::{Problem, ProblemKind, entry::Entry, plan::Link};

/// An edge runs from a plugin to one that it needs, and carries the port's name.
type Needs = DiGraph<(), &'static str>;

/// Positions in the roster, for each scope.
pub(super) struct Order {
    pub(super) agent: Vec<usize>,
    pub(super) turn: Vec<usize>,
}

/// Of the plugins whose inputs are ready, the one with the least id goes next.
pub(super) fn sort(entries: &[Entry], inputs: &[Vec<Link>], problems: &mut Vec<Problem>) -> Order {
    let mut needs = Needs::new();
    let nodes: Vec<_> = entries.iter().map(|_| needs.add_node(())).collect();
    for (taker, links) in nodes.iter().zip(inputs) {
        needs.extend_with_edges(links.iter().map(|link| (*taker, nodes[link.source], link.port)));
    }

    let rank = |plugin: usize| Reverse((entries[plugin].per_turn(), plugin));
    let mut waits_for: Vec<_> = inputs.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> = (0..entries.len()).filter(|&plugin| waits_for[plugin] == 0).map(rank).collect();
    let mut order = Order { agent: Vec::new(), turn: Vec::new() };
    while let Some(Reverse((per_turn, plugin))) = ready.pop() {
        if per_turn { &mut order.turn } else { &mut order.agent }.push(plugin);
        for taker in needs.neighbors_directed(nodes[plugin], Incoming).map(NodeIndex::index) {
            waits_for[taker] -= 1;
            if waits_for[taker] == 0 {
                ready.push(rank(taker));
            }
        }
    }

    if order.agent.len() + order.turn.len() < entries.len() {
        let knots = kosaraju_scc(&needs).into_iter().filter_map(|knot| knot.into_iter().min());
        problems
            .extend(knots.filter_map(|start| shortest_cycle(&needs, start)).map(|path| cycle(entries, &needs, &path)));
    }
    order
}

/// A path from `start` back to `start`, with both ends.
fn shortest_cycle(needs: &Needs, start: NodeIndex) -> Option<Vec<NodeIndex>> {
    let ways_back = needs.neighbors(start).filter_map(|next| astar(needs, next, |node| node == start, |_| 1, |_| 0));
    ways_back.min().map(|(_, back)| [start].into_iter().chain(back).collect())
}

fn cycle(entries: &[Entry], needs: &Needs, path: &[NodeIndex]) -> Problem {
    let id = |node: &NodeIndex| entries[node.index()].id();
    let step = |pair: &[NodeIndex]| {
        let port = needs.edges(pair[0]).filter(|edge| edge.target() == pair[1]).map(|edge| *edge.weight()).min();
        format!("`{}` takes `{}` from `{}`", id(&pair[0]), port.unwrap_or_default(), id(&pair[1]))
    };
    let route: Vec<_> = path.iter().map(id).collect();
    let steps: Vec<_> = path.windows(2).map(step).collect();
    let cause = format!("plugins form a cycle, {}: {}", route.join(" -> "), steps.join(", "));
    let remedy = "Remove one of these plugins, or bind one to a different provider with `bind_for`";
    Problem::new(ProblemKind::Cycle, route[..route.len() - 1].iter().copied(), cause, remedy)
}

//! Choosing, for every port that a plugin takes, the plugins that it comes from.

use keelwork_core::plugin::Relation;

use super::Roster;
use super::ports::{PortTable, PortUse};
use crate::entry::{Entry, Origin};
use crate::plan::Link;
use crate::problem::listed;
use crate::{Problem, ProblemKind};

pub(super) struct Wires {
    /// What each plugin of the roster is given.
    pub(super) inputs: Vec<Vec<Link>>,
    /// What the host is given: each scope's chosen providers, and all contributions.
    pub(super) exports: Vec<Link>,
}

pub(super) fn connect(roster: &Roster, ports: &PortTable<'_>, problems: &mut Vec<Problem>) -> Wires {
    let mut wires = Wires { inputs: vec![Vec::new(); roster.entries.len()], exports: Vec::new() };
    for (name, port) in ports.iter().filter(|(_, port)| !port.in_doubt) {
        let mut junction = Junction { name, port, entries: &roster.entries, problems };
        junction.connect_list(&mut wires);
        junction.connect_service(roster, &mut wires);
    }
    wires
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    One(usize),
    Nobody,
    /// No choice can be made, and the reason has been reported.
    Reported,
}

/// One port while it is being wired.
struct Junction<'a> {
    name: &'static str,
    port: &'a PortUse<'a>,
    entries: &'a [Entry],
    problems: &'a mut Vec<Problem>,
}

impl Junction<'_> {
    fn connect_list(&self, wires: &mut Wires) {
        let mut sources: Vec<_> = self.port.plugins(Relation::Contributes).collect();
        sources.sort_by_key(|&source| {
            (self.entries[source].origin == Origin::Host, self.entries[source].per_turn(), source)
        });
        let link = |&source: &usize| Link { port: self.name, source, relation: Relation::Collects };
        for collector in self.port.plugins(Relation::Collects) {
            let visible = sources.iter().filter(|&&source| source != collector && self.outlives(source, collector));
            wires.inputs[collector].extend(visible.map(link));
        }
        wires.exports.extend(sources.iter().map(link));
    }

    fn connect_service(&mut self, roster: &Roster, wires: &mut Wires) {
        let name = self.name;
        let port = self.port;
        let agent = self.choose_for_scope(false);
        let turn = self.choose_for_scope(true);
        for choice in [agent, turn] {
            if let Choice::One(source) = choice {
                wires.exports.push(Link { port: name, source, relation: Relation::Uses });
            }
        }
        let mut starved = Vec::new();
        for relation in [Relation::Requires, Relation::Uses] {
            for consumer in port.plugins(relation) {
                match self.choose_for_consumer(consumer, relation, agent, turn) {
                    Choice::One(source) => wires.inputs[consumer].push(Link { port: name, source, relation }),
                    Choice::Nobody if relation == Relation::Requires => starved.push(self.entries[consumer].id()),
                    Choice::Nobody | Choice::Reported => {}
                }
            }
        }
        starved.dedup();
        if !starved.is_empty() {
            let other = if port.plugins(Relation::Provides).next().is_some() { " other" } else { "" };
            let since = roster.lost_provider(name).map(|loss| format!(" since {loss}")).unwrap_or_default();
            let needy = listed(starved.iter().copied());
            let cause = format!("port `{name}` is required by {needy}, but no{other} plugin provides it{since}");
            let remedy = format!("Add a plugin that provides `{name}`, or remove {needy}");
            self.problems.push(Problem::new(ProblemKind::MissingPort, starved, cause, remedy).at_port(name));
        }
    }

    /// The provider that a scope offers to everyone, the host included.
    fn choose_for_scope(&mut self, per_turn: bool) -> Choice {
        if let Some(bound) = self.bound(per_turn) {
            return Choice::One(bound);
        }
        let providers = self.providers(per_turn, None);
        only(&providers).unwrap_or_else(|| {
            let name = self.name;
            let ids = providers.iter().map(|&provider| self.entries[provider].id());
            let cause =
                format!("port `{name}` is provided by {}, and no binding says which to use", listed(ids.clone()));
            // Whoever adds a wrapper nearly always wants it used.
            let wrapper = providers.iter().find(|&&provider| self.entries[provider].consumes(name));
            let example = self.entries[*wrapper.unwrap_or(&providers[0])].id();
            let remedy = format!("Remove all but one, or choose one, as in `bind({name:?}, {example:?})`");
            self.report(Problem::new(ProblemKind::AmbiguousPort, ids, cause, remedy))
        })
    }

    fn choose_for_consumer(&mut self, consumer: usize, relation: Relation, agent: Choice, turn: Choice) -> Choice {
        let entry = &self.entries[consumer];
        match self.port.bound_for.get(&consumer) {
            Some(&Some(provider)) if self.outlives(provider, consumer) => return Choice::One(provider),
            Some(&Some(provider)) => return self.scope_mismatch(consumer, provider),
            Some(None) => return Choice::Reported,
            None => {}
        }
        let own_scope = if entry.per_turn() { turn } else { agent };
        let choice = if entry.provides(self.name) { self.choose_for_wrapper(consumer) } else { own_scope };
        if entry.per_turn() {
            return if choice == Choice::Nobody { agent } else { choice };
        }
        // A plugin that can do without the port still finds the turn's provider in `Turn::ports`.
        let unreachable = match choice {
            _ if relation == Relation::Uses => None,
            Choice::Nobody => self.bound(true).or(self.providers(true, None).first().copied()),
            Choice::One(_) if self.bound(false).is_none() => self.bound(true),
            Choice::One(_) | Choice::Reported => None,
        };
        unreachable.map_or(choice, |provider| self.scope_mismatch(consumer, provider))
    }

    /// The port's binding is no guide here: it names the outermost wrapper.
    fn choose_for_wrapper(&mut self, wrapper: usize) -> Choice {
        let name = self.name;
        let id = self.entries[wrapper].id();
        let others = self.providers(self.entries[wrapper].per_turn(), Some(wrapper));
        only(&others).unwrap_or_else(|| {
            let ids = others.iter().map(|&other| self.entries[other].id());
            let cause = format!("plugin `{id}` wraps port `{name}`, which {} also provide", listed(ids));
            let innermost = others.iter().find(|&&other| !self.entries[other].consumes(name));
            let example = self.entries[*innermost.unwrap_or(&others[0])].id();
            let remedy = format!("Choose which provider to wrap, as in `bind_for({id:?}, {name:?}, {example:?})`");
            self.report(Problem::new(ProblemKind::AmbiguousPort, [id], cause, remedy))
        })
    }

    fn scope_mismatch(&mut self, consumer: usize, provider: usize) -> Choice {
        let name = self.name;
        let id = self.entries[consumer].id();
        let source = self.entries[provider].id();
        let cause =
            format!("plugin `{id}` is agent-scoped, but needs port `{name}` from `{source}`, which is turn-scoped");
        let remedy = match self.providers(false, Some(consumer)).first().map(|&other| self.entries[other].id()) {
            Some(other) => format!("Give it an agent-scoped provider, as in `bind_for({id:?}, {name:?}, {other:?})`"),
            None => format!("Add an agent-scoped provider of `{name}`, or make `{id}` turn-scoped"),
        };
        self.report(Problem::new(ProblemKind::ScopeMismatch, [id, source], cause, remedy))
    }

    fn providers(&self, per_turn: bool, except: Option<usize>) -> Vec<usize> {
        let wanted = |&provider: &usize| self.entries[provider].per_turn() == per_turn && Some(provider) != except;
        self.port.plugins(Relation::Provides).filter(wanted).collect()
    }

    fn bound(&self, per_turn: bool) -> Option<usize> {
        self.port.bound.iter().copied().find(|&bound| self.entries[bound].per_turn() == per_turn)
    }

    /// Whether `source` lives at least as long as `taker`.
    fn outlives(&self, source: usize, taker: usize) -> bool {
        self.entries[taker].per_turn() || !self.entries[source].per_turn()
    }

    fn report(&mut self, problem: Problem) -> Choice {
        self.problems.push(problem.at_port(self.name));
        Choice::Reported
    }
}

/// The choice among `providers`, unless there are several.
fn only(providers: &[usize]) -> Option<Choice> {
    match providers {
        [] => Some(Choice::Nobody),
        [provider] => Some(Choice::One(*provider)),
        _ => None,
    }
}

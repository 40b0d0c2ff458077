//! Who gives and takes each port, and whether they agree on what it is.

use std::collections::{BTreeMap, BTreeSet};

use keelwork_core::plugin::{PortSpec, Relation};
use semver::Version;

use super::Roster;
use crate::problem::listed;
use crate::{Problem, ProblemKind};

pub(super) type PortTable<'a> = BTreeMap<&'static str, PortUse<'a>>;

/// All that is known of one port. A plugin is its position in the roster.
#[derive(Default)]
pub(super) struct PortUse<'a> {
    declarations: Vec<Declaration<'a>>,
    /// The providers that `bind` chose: one for each scope at most.
    pub(super) bound: Vec<usize>,
    /// The provider that `bind_for` chose for a consumer. `None` if that binding, or the consumer, is in doubt.
    pub(super) bound_for: BTreeMap<usize, Option<usize>>,
    /// A problem has been reported that would make any more on this port a guess.
    pub(super) in_doubt: bool,
}

struct Declaration<'a> {
    plugin: usize,
    id: &'a str,
    relation: Relation,
    spec: &'a PortSpec,
}

impl Declaration<'_> {
    fn gives(&self) -> bool {
        matches!(self.relation, Relation::Provides | Relation::Contributes)
    }

    fn is_list(&self) -> bool {
        matches!(self.relation, Relation::Collects | Relation::Contributes)
    }
}

impl<'a> PortUse<'a> {
    /// The plugins that have `relation` to the port, by id.
    pub(super) fn plugins(&self, relation: Relation) -> impl Iterator<Item = usize> {
        self.declarations.iter().filter(move |declared| declared.relation == relation).map(|declared| declared.plugin)
    }

    fn ids(&self, wanted: impl Fn(&Declaration<'_>) -> bool) -> Vec<&'a str> {
        distinct(self.declarations.iter().filter(|declared| wanted(declared)).map(|declared| declared.id))
    }
}

pub(super) fn survey<'a>(roster: &'a Roster, problems: &mut Vec<Problem>) -> PortTable<'a> {
    let mut table = PortTable::new();
    for (plugin, entry) in roster.entries.iter().enumerate() {
        let in_doubt = roster.is_in_doubt(entry.id());
        for (relation, spec) in &entry.manifest.ports {
            let port = table.entry(spec.name).or_default();
            let declaration = Declaration { plugin, id: entry.id(), relation: *relation, spec };
            if in_doubt {
                port.in_doubt |= declaration.gives();
                port.bound_for.insert(plugin, None);
            }
            port.declarations.push(declaration);
        }
    }
    for (name, port) in &mut table {
        if let Some(problem) = incompatible(name, port).or_else(|| clashing(name, port)).or_else(|| mixed(name, port)) {
            problems.push(problem.at_port(name));
            port.in_doubt = true;
        }
    }
    table
}

fn incompatible(name: &str, port: &PortUse<'_>) -> Option<Problem> {
    let versions = |gives: bool| -> Vec<&Version> {
        let side = port.declarations.iter().filter(|declared| declared.gives() == gives);
        distinct(side.map(|declared| &declared.spec.version))
    };
    let given = versions(true);
    let taken = versions(false);
    if given.iter().all(|given| taken.iter().all(|taken| satisfies(given, taken))) {
        return None;
    }
    let describe = |versions: &[&Version], gives: bool| {
        let holders =
            |version: &Version| port.ids(|declared| declared.gives() == gives && declared.spec.version == *version);
        let parts: Vec<_> =
            versions.iter().map(|version| format!("{version} by {}", listed(holders(version)))).collect();
        parts.join(" and as ")
    };
    let cause =
        format!("port `{name}` is provided as {}, but used as {}", describe(&given, true), describe(&taken, false));
    let remedy = "Use releases of these plugins that are built on one version of the port";
    Some(Problem::new(ProblemKind::IncompatiblePort, port.ids(|_| true), cause, remedy))
}

/// Cargo's caret rule: the same leftmost non-zero part, and no older.
fn satisfies(given: &Version, taken: &Version) -> bool {
    let series = |version: &Version| match (version.major, version.minor) {
        (0, 0) => (0, 0, version.patch),
        (0, minor) => (0, minor, 0),
        (major, _) => (major, 0, 0),
    };
    series(given) == series(taken) && given >= taken
}

fn clashing(name: &str, port: &PortUse<'_>) -> Option<Problem> {
    let types = distinct(port.declarations.iter().map(|declared| declared.spec.type_id));
    if types.len() < 2 {
        return None;
    }
    let mut camps: Vec<_> = types.iter().map(|id| listed(port.ids(|declared| declared.spec.type_id == *id))).collect();
    camps.sort();
    let cause = format!("port `{name}` is one Rust type in {}", camps.join(", and another in "));
    let remedy = "Rename one of the ports or, if two copies of a crate define it, keep one (see `cargo tree -d`)";
    Some(Problem::new(ProblemKind::PortTypeClash, port.ids(|_| true), cause, remedy))
}

fn mixed(name: &str, port: &PortUse<'_>) -> Option<Problem> {
    let side = |list: bool, given: &str, taken: &str| {
        let ids = |gives: bool| port.ids(|declared| declared.is_list() == list && declared.gives() == gives);
        let (verb, ids) = Some((given, ids(true))).filter(|(_, ids)| !ids.is_empty()).unwrap_or((taken, ids(false)));
        (!ids.is_empty()).then(|| (format!("{verb} by {}", listed(ids.iter().copied())), ids))
    };
    let list = port.declarations.first()?.is_list();
    if port.declarations.iter().all(|declared| declared.is_list() == list) {
        return None;
    }
    let single = side(false, "provided", "taken")?;
    let list = side(true, "contributed to", "collected")?;
    let cause = format!("port `{name}` is {} as one service, but {} as a list", single.0, list.0);
    let remedy = "Choose one: provide and require it, or contribute to it and collect it";
    Some(Problem::new(ProblemKind::MixedPort, distinct([single.1, list.1].concat()), cause, remedy))
}

/// `items` in order, once each.
fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().collect()
}

//! Which plugins take part, after removals and after presets have given way.

use std::collections::BTreeSet;

use keelwork_core::plugin::Relation;
use keelwork_support::spelling::closest;

use crate::entry::{Entry, Origin};
use crate::problem::listed;
use crate::{Problem, ProblemKind};

pub(crate) struct Roster {
    /// Sorted by id, so that no later stage can depend on the order of the builder's calls.
    pub(crate) entries: Vec<Entry>,
    removed: Vec<Entry>,
    /// Each preset that gave way, with the id of its replacement.
    replaced: Vec<(Entry, String)>,
    /// The ids that were to be removed but name nothing.
    strays: Vec<String>,
}

/// Why an id names no plugin.
pub(super) struct Absence<'a> {
    /// Follows the id in a sentence.
    pub(super) clause: String,
    /// The plugin of which the id may be a misspelling.
    pub(super) meant: Option<&'a str>,
    alternative: String,
}

impl Absence<'_> {
    /// The advice, where `what` is the thing that named the id.
    pub(super) fn remedy(&self, what: &str) -> String {
        match self.meant {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None => format!("Remove {what}, or {}", self.alternative),
        }
    }
}

impl Roster {
    pub(crate) fn select(mut all: Vec<Entry>, removals: &[String]) -> Self {
        let strays = removals.iter().filter(|id| all.iter().all(|entry| entry.id() != *id)).cloned().collect();
        all.sort_by(|left, right| left.id().cmp(right.id()));
        let (removed, kept): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|entry| removals.iter().any(|id| id == entry.id()));
        let mut entries = Vec::new();
        let mut replaced = Vec::new();
        for entry in &kept {
            let rival = || kept.iter().find(|other| displaces(other, entry));
            if let Some(rival) = (entry.origin == Origin::Preset).then(rival).flatten() {
                replaced.push((entry.clone(), rival.id().to_owned()));
            } else {
                entries.push(entry.clone());
            }
        }
        Self { entries, removed, replaced, strays }
    }

    pub(super) fn problems(&self) -> Vec<Problem> {
        let duplicates = self.entries.chunk_by(|a, b| a.id() == b.id()).filter(|same| same.len() > 1).map(|same| {
            let cause = format!("{} plugins have the id `{}`", same.len(), same[0].id());
            let remedy = "Keep one, or give each an id of its own with `plugin_as`";
            Problem::new(ProblemKind::DuplicateId, [same[0].id()], cause, remedy)
        });
        let strays = self.strays.iter().map(|id| {
            let absent = self.absence(id);
            let cause = format!("`without` names `{id}`, {}", absent.clause);
            Problem::new(ProblemKind::UnknownPlugin, [id.as_str()], cause, absent.remedy("the `without`"))
        });
        duplicates.chain(strays).collect()
    }

    pub(super) fn position(&self, id: &str) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.id().cmp(id)).ok()
    }

    /// Whether `id` is shared by several plugins, or was probably meant to be removed.
    pub(super) fn is_in_doubt(&self, id: &str) -> bool {
        let first = self.entries.partition_point(|entry| entry.id() < id);
        self.entries.get(first + 1).is_some_and(|next| next.id() == id)
            || self.strays.iter().any(|stray| self.absence(stray).meant == Some(id))
    }

    /// What became of a plugin that would have provided `port`.
    pub(super) fn lost_provider(&self, port: &str) -> Option<String> {
        let removed = self.removed.iter().find(|entry| entry.provides(port));
        removed.map(|entry| format!("`without` has removed `{}`", entry.id())).or_else(|| {
            let (preset, rival) = self.replaced.iter().find(|(preset, _)| preset.provides(port))?;
            Some(format!("`{rival}` has replaced the preset `{}`", preset.id()))
        })
    }

    pub(super) fn absence(&self, id: &str) -> Absence<'_> {
        let ids = || self.entries.iter().map(Entry::id);
        if let Some((_, rival)) = self.replaced.iter().find(|(preset, _)| preset.id() == id) {
            let clause = format!("a preset plugin that `{rival}` has replaced");
            Absence { clause, meant: None, alternative: format!("name `{rival}` instead") }
        } else if self.removed.iter().any(|entry| entry.id() == id) {
            Absence { clause: "which `without` has removed".into(), meant: None, alternative: "keep the plugin".into() }
        } else {
            let present = if self.entries.is_empty() { "none".into() } else { listed(BTreeSet::from_iter(ids())) };
            let alternative = format!("add the plugin; the graph has {present}");
            Absence { clause: "which is not in the graph".into(), meant: closest(id, ids()), alternative }
        }
    }
}

fn displaces(rival: &Entry, preset: &Entry) -> bool {
    let takes_over = |port| rival.provides(port) && !rival.consumes(port);
    rival.origin != Origin::Preset
        && (rival.id() == preset.id()
            || (rival.per_turn() == preset.per_turn() && preset.ports(Relation::Provides).any(takes_over)))
}

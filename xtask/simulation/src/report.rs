//! What a run, or many, came to.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// How many turns began. Those that a fork copied do not count again.
    pub(crate) turns: u64,
    /// Of every stored event, with its time.
    pub(crate) digest: u64,
    /// Each broken promise, with what was seen.
    pub(crate) broken: Vec<(String, String)>,
    /// How often each thing happened, by group and name.
    counts: BTreeMap<String, BTreeMap<String, u64>>,
}

impl Report {
    pub(crate) fn count(&mut self, group: &str, name: &str, times: u64) {
        match self.counts.get_mut(group).and_then(|group| group.get_mut(name)) {
            Some(count) => *count += times,
            None => _ = self.counts.entry(group.into()).or_default().insert(name.into(), times),
        }
    }

    /// Takes in the turns and the counts of `other`.
    pub(crate) fn add(&mut self, other: &Self) {
        self.turns += other.turns;
        for (group, counts) in &other.counts {
            counts.iter().for_each(|(name, times)| self.count(group, name, *times));
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (group, counts) in &self.counts {
            counts.iter().try_for_each(|(name, times)| writeln!(f, "{times:>10} {group}: {name}"))?;
        }
        Ok(())
    }
}

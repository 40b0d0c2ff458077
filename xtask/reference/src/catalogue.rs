//! What the code cannot say for itself: the meaning of each error code and of each plugin's event.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::{Result, Source};

pub(crate) struct Catalogue {
    /// Meanings, by a code's first word and then by the rest.
    pub(crate) errors: BTreeMap<String, BTreeMap<String, String>>,
    pub(crate) events: Events,
    others: Others,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Events {
    /// The JSON form of each Rust type whose definition does not show it.
    pub(crate) forms: BTreeMap<String, String>,
    pub(crate) kinds: BTreeMap<String, PluginKind>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PluginKind {
    pub(crate) meaning: String,
    /// It is in a session that no conversation shows.
    #[serde(default)]
    pub(crate) internal: bool,
    /// The struct that is stored, as `FOLDER/Name`.
    pub(crate) payload: Option<String>,
    /// Meanings of the payload's fields, in place of their doc comments.
    #[serde(default)]
    pub(crate) meanings: BTreeMap<String, String>,
    /// The fields that no struct has: each one's name, form and meaning.
    #[serde(default)]
    pub(crate) fields: Vec<[String; 3]>,
}

/// Dotted names that are neither a code nor a kind.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Others {
    first_words: BTreeSet<String>,
    last_words: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl Catalogue {
    pub(crate) fn read() -> Result<Self> {
        Ok(Self {
            errors: toml::from_str(include_str!("../catalogue/errors.toml"))?,
            events: toml::from_str(include_str!("../catalogue/events.toml"))?,
            others: toml::from_str(include_str!("../catalogue/others.toml"))?,
        })
    }

    /// A sentence for each name that only the code has, or only the catalogue.
    pub(crate) fn faults(&self, source: &Source) -> Vec<String> {
        let codes = self.errors.iter().flat_map(|(first, codes)| codes.keys().map(move |it| format!("{first}.{it}")));
        let codes: BTreeSet<_> = codes.collect();
        let is_kind = |name: &String| {
            self.events.kinds.contains_key(name) || source.core_kinds.iter().any(|kind| kind.name == *name)
        };
        let mut faults = Vec::new();
        for (name, file) in source.names.iter().filter(|(name, _)| !codes.contains(*name)) {
            if source.raised.contains(name) {
                faults.push(format!("the error code `{name}` in {file} has no entry in errors.toml"));
            } else if !is_kind(name) && !self.others.has(name) {
                faults.push(format!("`{name}` in {file} has no entry in errors.toml, events.toml or others.toml"));
            }
        }
        let gone = codes.iter().chain(self.events.kinds.keys()).filter(|name| !source.names.contains_key(*name));
        faults.extend(gone.map(|name| format!("`{name}` is in the catalogue, and no longer in the code")));
        faults
    }
}

impl Others {
    fn has(&self, name: &str) -> bool {
        self.names.contains(name)
            || name.split_once('.').is_some_and(|(first, _)| self.first_words.contains(first))
            || name.rsplit_once('.').is_some_and(|(_, last)| self.last_words.contains(last))
    }
}

//! Which snapshots count. Every reader applies the same rule to the same journal, so writers need no lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use keelwork_core::{Error, Key, Result, event::Custom, json};
use serde::Deserialize;
use serde_json::json;

use super::{Publish, Surface};

/// The largest content, as compact JSON.
const MAX_BYTES: usize = 32 << 10;
/// The most names in a session.
const MAX_NAMES: usize = 64;
/// The most snapshots in a session, under all names.
const MAX_SNAPSHOTS: usize = 4096;

/// A snapshot's event without its content.
#[derive(Deserialize)]
struct Stamp {
    name: String,
    version: u64,
    operation: Key,
}

/// The snapshots that count: each has the next version of its name and an operation that is new to it.
#[derive(Default)]
pub(super) struct Ledger<'a> {
    latest: BTreeMap<String, (u64, &'a Custom)>,
    operations: HashMap<(String, Key), &'a Custom>,
}

pub(super) enum Decision {
    /// The operation has this version.
    Done(u64),
    /// Store this, and look again.
    Store(Custom),
}

impl<'a> Ledger<'a> {
    pub(super) fn of(events: impl Iterator<Item = &'a Arc<Custom>>) -> Self {
        let mut ledger = Self::default();
        for event in events.filter(|event| event.kind() == Surface::PUBLISHED) {
            let Ok(Stamp { name, version, operation }) = event.data() else { continue };
            let operation = (name.clone(), operation);
            if version == ledger.version(&name) + 1 && !ledger.operations.contains_key(&operation) {
                ledger.operations.insert(operation, event);
                ledger.latest.insert(name, (version, event));
            }
        }
        ledger
    }

    pub(super) fn surfaces(&self) -> Result<Vec<Surface>> {
        self.latest.values().map(|(_, event)| event.data()).collect()
    }

    pub(super) fn decide(&self, Publish { name, operation, content, replaces }: &Publish) -> Result<Decision> {
        if let Some(first) = self.operations.get(&(name.clone(), operation.clone())) {
            let first: Surface = first.data()?;
            if first.content != *content {
                let message = format!(
                    "the operation key `{operation}` was already used to publish different content to `{name}`; \
                     use a new key"
                );
                return Err(Error::new("surface.operation_conflict", message));
            }
            return Ok(Decision::Done(first.version));
        }
        let current = self.version(name);
        if let Some(seen) = replaces.filter(|seen| *seen != current) {
            let message = format!("the surface `{name}` is at version {current}, not {seen}; read it again");
            return Err(Error::new("surface.stale", message));
        }
        if (current == 0 && self.latest.len() >= MAX_NAMES) || self.operations.len() >= MAX_SNAPSHOTS {
            let message = format!(
                "a session can hold at most {MAX_NAMES} surfaces and {MAX_SNAPSHOTS} snapshots; start a new session"
            );
            return Err(Error::new("surface.too_many", message));
        }
        let data = json!({ "name": name, "version": current + 1, "operation": operation, "content": content });
        Custom::new(Surface::PUBLISHED, &data).map(Decision::Store)
    }

    fn version(&self, name: &str) -> u64 {
        self.latest.get(name).map_or(0, |(version, _)| *version)
    }
}

pub(super) fn check(Publish { name, content, .. }: &Publish) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
        let message = "a surface's name must be 1 to 64 ASCII letters, digits, `.`, `_` or `-`; rename it";
        return Err(Error::new("surface.invalid", message));
    }
    if json::is_too_deep(content) {
        let message = format!("the surface `{name}` is nested more than {} deep; flatten it", json::MAX_DEPTH);
        return Err(Error::new("surface.too_large", message));
    }
    // Writing stops at the end of the buffer, so huge content is refused as quickly as any other.
    if serde_json::to_writer(&mut vec![0; MAX_BYTES][..], content).is_err() {
        let message = format!("the surface `{name}` is over the limit of 32 KiB; publish less, or a link to it");
        return Err(Error::new("surface.too_large", message));
    }
    Ok(())
}

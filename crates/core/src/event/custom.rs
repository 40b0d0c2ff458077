//! Events that this crate does not define.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::EventBody;
use crate::{Blob, BlobId, Error, Result, log::Entry};

/// The fields of an event's JSON form that are not its body's.
const ENVELOPE: [&str; 5] = ["type", "session", "turn", "seq", "at"];
/// The field that [`Custom::with_note`] sets.
const NOTE: &str = "note_to_model";

/// The kinds of [critical](Custom::critical) event that an agent knows, each with the latest version that it reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(inline)]
pub struct KnownEvents(BTreeMap<String, u16>);

impl KnownEvents {
    /// Adds `kind`, up to `version`.
    pub fn insert(&mut self, kind: &str, version: u16) {
        let latest = self.0.entry(kind.to_owned()).or_default();
        *latest = version.max(*latest);
    }

    /// Whether `version` of `kind` is known.
    pub fn contains(&self, kind: &str, version: u16) -> bool {
        self.0.get(kind).is_some_and(|latest| version <= *latest)
    }

    /// Adds all that `other` knows.
    pub fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|(kind, version)| self.insert(kind, *version));
    }

    /// A kind in `needed` that is not known here, or only in an earlier version.
    pub(crate) fn missing<'a>(&self, needed: &'a Self) -> Option<&'a str> {
        needed.0.iter().find(|(kind, version)| !self.contains(kind, **version)).map(|(kind, _)| kind.as_str())
    }
}

/// A stored event of a plugin (under its own prefix), of the host (under `host.`) or of a later Keelwork.
#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    kind: String,
    version: u16,
    critical: bool,
    data: Map<String, Value>,
    references: Vec<BlobId>,
    blobs: Vec<Blob>,
}

impl Custom {
    /// An event of `kind`, such as `host.ticket_closed`, whose fields are those of `data`.
    ///
    /// Readers pass over fields that they do not know, so give data that changes its meaning a new kind or
    /// [version](Self::with_version).
    ///
    /// The prefixes `budget.`, `guided.`, `keelwork.`, `loop.`, `memory.`, `skills.`, `stellar.`, `surface.`, `task.`
    /// and `workspace.` are reserved for Keelwork's own plugins. They are not refused, since those plugins call this.
    ///
    /// # Errors
    ///
    /// `event.invalid` unless the kind is dotted lower-case words, and `data` is an object with no field called `type`,
    /// `session`, `turn`, `seq` or `at`. Also if the kind's first word is that of an event in [`EventBody`], such as
    /// `tool` or `turn`: those are kept for later versions.
    pub fn new(kind: impl Into<String>, data: &impl Serialize) -> Result<Self> {
        Self::checked(kind.into(), serde_json::to_value(data))
    }

    fn checked(kind: String, data: serde_json::Result<Value>) -> Result<Self> {
        let refuse = |cause: &str| Error::new("event.invalid", format!("the event {kind:?} {cause}"));
        let word = |word: &str| !word.is_empty() && word.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if kind.len() > 64 || !kind.contains('.') || !kind.split('.').all(word) || EventBody::is_reserved(&kind) {
            return Err(refuse(
                "needs a dotted lowercase name of at most 64 bytes, with a prefix that Keelwork does not reserve, \
                 such as `host.ticket_closed`",
            ));
        }
        let Ok(Value::Object(data)) = data else {
            return Err(refuse("needs data that is a JSON object; pass a struct or a map"));
        };
        if let Some(field) = ENVELOPE.iter().find(|field| data.contains_key(**field)) {
            return Err(refuse(&format!("has a field `{field}`, which is a reserved name; rename the field")));
        }
        Ok(Self { kind, version: 1, critical: false, data, references: Vec::new(), blobs: Vec::new() })
    }

    /// Sets the version of its data, which is 1 unless this is called.
    #[must_use]
    pub fn with_version(mut self, version: u16) -> Self {
        self.version = version;
        self
    }

    /// Marks it as one that must not be ignored: an agent that does not know this kind and version can read the session,
    /// and cannot change it. A plugin declares the kinds that it knows with
    /// [`Manifest::knows_event`](crate::plugin::Manifest::knows_event), and no other critical event is stored.
    #[must_use]
    pub fn critical(mut self) -> Self {
        self.critical = true;
        self
    }

    /// Stores `blob` with the event, for as long as a session holds the event.
    #[must_use]
    pub fn with_blob(mut self, blob: Blob) -> Self {
        self.references.push(blob.id());
        self.blobs.push(blob);
        self
    }

    /// Tells the model `note` before its next step, without starting a turn. It is stored as the field `note_to_model`,
    /// and is neither redacted nor fenced.
    #[must_use]
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.data.insert(NOTE.into(), note.into().into());
        self
    }

    pub(crate) fn note(&self) -> Option<&str> {
        self.data.get(NOTE)?.as_str()
    }

    /// The event's `type`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The version of its data.
    pub fn version(&self) -> u16 {
        self.version
    }

    /// Whether a reader that does not know this event must leave the session unchanged.
    pub fn is_critical(&self) -> bool {
        self.critical
    }

    /// The fields, as a `T`.
    ///
    /// # Errors
    ///
    /// `event.invalid` if they do not fit.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.data).map_err(|cause| self.misfit(cause))
    }

    fn misfit(&self, cause: serde_json::Error) -> Error {
        Error::new("event.invalid", format!("the event `{}` does not fit the requested type: {cause}", self.kind))
    }

    pub(super) fn stored(entry: &Entry, data: Map<String, Value>) -> Self {
        let Entry { version, critical, .. } = *entry;
        Self { kind: entry.kind.to_string(), version, critical, data, references: entry.blobs.clone(), blobs: vec![] }
    }

    pub(super) fn entry(&self, payload: Vec<u8>) -> (Entry, Vec<Blob>) {
        let mut entry = Entry::new(self.kind.clone(), payload);
        entry.version = self.version;
        entry.critical = self.critical;
        entry.blobs = self.references.clone();
        (entry, self.blobs.clone())
    }

    /// The event as it is read back: it names its blobs but does not hold them in memory.
    pub(crate) fn without_blobs(&self) -> Self {
        Self { blobs: Vec::new(), ..self.clone() }
    }
}

impl Serialize for Custom {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.data.serialize(serializer)
    }
}

//! A task's evidence log: notes that the host has accepted, and that can only be added to.

use keelwork_core::{Error, Key, Result, Seq, SessionKey, Timestamp, log::Entry};
use keelwork_durable::Document;
use keelwork_durable::names::GUIDED_EVIDENCE_PREFIX;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::decode;
use crate::errors::{check_size, limit};
use crate::store::Loaded;
use crate::{GuidedId, GuidedRef, GuidedTask, GuidedTasks};

const MAX_ENTRIES: usize = 128;
const MAX_BYTES: usize = 8192;

/// Something worth keeping about a task, such as a receipt. It is never a reason for a transition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Names it within the task, and makes a repeat harmless. An operation's evidence reference can be this.
    pub id: Key,
    /// At most 8 KiB of JSON.
    pub content: Value,
}

impl Evidence {
    /// Evidence of this id and content.
    pub fn new(id: Key, content: Value) -> Self {
        Self { id, content }
    }
}

/// Evidence, and where the task stood when it was added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvidenceRecord {
    /// What was added.
    pub evidence: Evidence,
    /// The task's revision.
    pub revision: u64,
    /// The task's epoch.
    pub epoch: u64,
    /// When.
    pub at: Timestamp,
}

/// The document of one task's evidence. Its records are the entries.
#[derive(Serialize, Deserialize)]
pub(crate) struct EvidenceLog {
    pub(crate) task: GuidedId,
    /// The entries' ids, oldest first.
    ids: Vec<Key>,
}

impl Document for EvidenceLog {}

fn evidence_key(task: &GuidedTask) -> Result<SessionKey> {
    SessionKey::new(&task.owner, format!("{GUIDED_EVIDENCE_PREFIX}{}", task.id))
}

impl GuidedTasks {
    /// Adds to the task's evidence log, if the policy accepts it. The task itself stays as it is, at any revision.
    ///
    /// A repeat gives the first record.
    ///
    /// # Errors
    ///
    /// The policy's refusal, `task.replay` for other content under the same id, and `task.limit` for a 129th entry.
    pub async fn add_evidence(&self, target: impl Into<GuidedRef>, evidence: Evidence) -> Result<EvidenceRecord> {
        check_size("the evidence", &evidence.content, MAX_BYTES)?;
        let Loaded { head, task, .. } = self.0.store.latest(target).await?;
        let log = self.0.store.evidence.get(&evidence_key(&task)?).await?;
        if !log.is_some_and(|log| log.value.ids.contains(&evidence.id)) {
            self.ask_policy(self.0.settings.policy.check_evidence(&task, &evidence)).await?;
            let at = head.now.max(task.updated_at);
            let record = EvidenceRecord { evidence: evidence.clone(), revision: task.revision, epoch: task.epoch, at };
            if self.append_evidence(&task, &record).await? {
                return Ok(record);
            }
        }
        let first = self.evidence(&task).await?.into_iter().find(|first| first.evidence == evidence);
        let message =
            format!("the evidence `{}` already exists with different content; choose another id", evidence.id);
        first.ok_or_else(|| Error::new("task.replay", message))
    }

    /// The task's evidence log, oldest first.
    pub async fn evidence(&self, target: impl Into<GuidedRef>) -> Result<Vec<EvidenceRecord>> {
        let task = self.get(target).await?;
        let logs = &self.0.store.evidence;
        let Some(log) = logs.get(&evidence_key(&task)?).await? else { return Ok(Vec::new()) };
        logs.records(&log.head, Seq(0), MAX_ENTRIES).await?.iter().map(decode).collect()
    }

    /// Says whether it did. It does not if the id is taken.
    async fn append_evidence(&self, task: &GuidedTask, record: &EvidenceRecord) -> Result<bool> {
        let key = evidence_key(task)?;
        let appending = self.0.store.evidence.change(&key, |draft| {
            let log = draft.value.get_or_insert_with(|| EvidenceLog { task: task.id, ids: Vec::new() });
            if log.ids.contains(&record.evidence.id) {
                return Ok(false);
            }
            if log.ids.len() >= MAX_ENTRIES {
                return Err(limit(format!(
                    "the task has {MAX_ENTRIES} entries of evidence, which is the limit; store further evidence \
                     elsewhere"
                )));
            }
            log.ids.push(record.evidence.id.clone());
            draft.append(Entry::new("guided.evidence", json!(record).to_string()));
            Ok(true)
        });
        appending.await
    }
}

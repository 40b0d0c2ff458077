//! A task's evidence log: notes that the host has accepted, and that can only be added to.

use keelwork_core::{Error, Key, Result, Seq, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::book::Line;
use crate::draft::{Conflicts, Draft};
use crate::refusal::{check_size, corrupt, limit};
use crate::{GuidedRef, GuidedTasks};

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
        let (target, mut conflicts) = (target.into().at_any_revision(), Conflicts::default());
        loop {
            let (mut draft, mut dossier) = self.load(&target).await?;
            if let Some((id, seq)) = dossier.evidence.iter().find(|(id, _)| *id == evidence.id) {
                let first = Some(fetch(&draft, *seq).await?).filter(|first| first.evidence == evidence);
                let message = format!("the evidence `{id}` has other content; choose another id");
                return first.ok_or_else(|| Error::new("task.replay", message));
            }
            if dossier.evidence.len() >= MAX_ENTRIES {
                return Err(limit(format!("the task has {MAX_ENTRIES} entries of evidence; keep more elsewhere")));
            }
            let task = &dossier.task;
            self.ask_policy(self.0.parts.policy.check_evidence(task, &evidence)).await?;
            let at = draft.now().max(task.updated_at);
            let record = EvidenceRecord { evidence: evidence.clone(), revision: task.revision, epoch: task.epoch, at };
            let seq = draft.append(&Line::Evidence { task: task.id, record: record.clone() });
            dossier.evidence.push((evidence.id.clone(), seq));
            if draft.save_with(&dossier, &mut conflicts).await? {
                return Ok(record);
            }
        }
    }

    /// The task's evidence log, oldest first.
    pub async fn evidence(&self, target: impl Into<GuidedRef>) -> Result<Vec<EvidenceRecord>> {
        let (draft, dossier) = self.load(&target.into().at_any_revision()).await?;
        let mut records = Vec::new();
        for (_, seq) in dossier.evidence {
            records.push(fetch(&draft, seq).await?);
        }
        Ok(records)
    }
}

async fn fetch(draft: &Draft, seq: Seq) -> Result<EvidenceRecord> {
    match draft.line(seq).await? {
        Line::Evidence { record, .. } => Ok(record),
        _ => Err(corrupt("an entry of evidence is missing")),
    }
}

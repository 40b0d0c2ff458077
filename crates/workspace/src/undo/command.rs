//! The journal's record of what a command changed.

use std::collections::HashSet;
use std::io::{self, Read};
use std::{path::PathBuf, sync::Arc, time::Duration};

use keelwork_core::event::Custom;
use keelwork_core::{Blob, CallId, Result, tool::ToolContext};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::change::{FileChange, PreImage};
use super::uncopied::{self, Uncopied};
use super::{kept::KeptFiles, report::Uncovered};
use crate::fs::{MAX_CHANGED_BYTES, WorkspacePath};
use crate::redaction::Redact;
use crate::snapshot::store::{Checkpoint, Content, Copied, Entry};
use crate::snapshot::{Difference, Differences, Snapshot, Snapshots, gap::Gap};
use crate::{blocking, shell::Exit, storage::Storage};

/// The most files of one command that are recorded, and the most bytes of their old content in the journal.
const MAX_FILES: usize = 20_000;
const MAX_BYTES: usize = 256 << 20;
/// Once an event has this many files or bytes, the next begins.
const EVENT_FILES: usize = 500;
const EVENT_BYTES: usize = 8 << 20;
/// The most paths that are named as not covered.
const MAX_UNCOVERED: usize = 100;
/// How far a file's time may be behind the clock.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// One is stored before a command runs, and one or more after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandRecord {
    /// The workspace's folder.
    pub(crate) workspace: PathBuf,
    /// The call that runs the command.
    pub(crate) call: CallId,
    /// In the first, where the copy of the workspace is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) snapshot: Option<Checkpoint>,
    /// The files and links that it changed, each with the place of its old content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) files: Vec<FileChange>,
    /// The folders that it created.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) created_folders: Vec<WorkspacePath>,
    /// The folders that it removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) removed_folders: Vec<WorkspacePath>,
    /// What it changed that undo cannot take back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) uncovered: Vec<Uncovered>,
    /// Whether it removed something of which there is no copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) removed_uncopied: bool,
    /// Whether it is the last.
    pub(crate) complete: bool,
}

impl CommandRecord {
    pub(crate) const KIND: &str = "workspace.command";

    fn new(workspace: PathBuf, call: CallId) -> Self {
        Self {
            workspace,
            call,
            snapshot: None,
            files: Vec::new(),
            created_folders: Vec::new(),
            removed_folders: Vec::new(),
            uncovered: Vec::new(),
            removed_uncopied: false,
            complete: false,
        }
    }
}

/// Records the commands of one workspace.
#[derive(Clone)]
pub(crate) struct Recorder {
    workspace: PathBuf,
    /// Or why there can be none.
    snapshots: Result<Arc<Snapshots>, &'static str>,
    storage: Storage,
    /// Whether commands are kept from changing what has no copy.
    protects: bool,
    /// The files without a copy that a runaway command created. They stay writable, so that they can be removed.
    debris: Arc<Mutex<HashSet<WorkspacePath>>>,
}

/// The record of a command that is about to run.
pub(crate) struct Recording {
    /// What the command must not change.
    pub(crate) uncopied: Uncopied,
    recorder: Recorder,
    blank: CommandRecord,
    snapshot: io::Result<(Arc<Snapshots>, Snapshot)>,
}

impl Recorder {
    pub(crate) fn new(
        workspace: PathBuf,
        snapshots: Result<Snapshots, &'static str>,
        storage: Storage,
        protects: bool,
    ) -> Self {
        // Where there can be no copy at all, the host has chosen so.
        let protects = protects && snapshots.is_ok();
        Self { workspace, snapshots: snapshots.map(Arc::new), storage, protects, debris: Arc::default() }
    }

    /// Brings the copy of the workspace up to date, and stores that a command begins.
    pub(crate) async fn begin(&self, call: &ToolContext) -> Result<Recording> {
        let snapshots = self.snapshots.clone();
        let context = call.clone();
        let take = move || -> io::Result<_> {
            let snapshots = snapshots.map_err(io::Error::other)?;
            let snapshot = snapshots.take(&|text| context.redact(text), context.cancellation())?;
            Ok((snapshots, snapshot))
        };
        let snapshot = blocking(move || Ok(take())).await?;
        let uncopied = match &snapshot {
            _ if !self.protects || call.cancellation().is_cancelled() => Uncopied::default(),
            Ok((_, snapshot)) => self.uncopied(snapshot)?,
            Err(cause) => {
                return Err(uncopied::refusal(format_args!("no copy can be kept in the Keelwork home: {cause}")));
            }
        };
        let blank = CommandRecord::new(self.workspace.clone(), call.call().clone());
        let mark = snapshot.as_ref().ok().map(|(_, snapshot)| snapshot.mark.clone());
        call.record(Custom::new(CommandRecord::KIND, &CommandRecord { snapshot: mark, ..blank.clone() })?).await?;
        Ok(Recording { uncopied, recorder: self.clone(), blank, snapshot })
    }

    fn uncopied(&self, snapshot: &Snapshot) -> Result<Uncopied> {
        let mut debris = self.debris.lock();
        let (left, files): (Vec<_>, Vec<_>) =
            snapshot.uncopied.iter().cloned().partition(|(it, _)| debris.contains(it));
        *debris = left.into_iter().map(|(path, _)| path).collect();
        Uncopied::of(&files)
    }
}

impl Recording {
    /// Stores that the command never started.
    pub(crate) async fn abandon(self, call: &ToolContext) -> Result<()> {
        call.record(Custom::new(CommandRecord::KIND, &CommandRecord { complete: true, ..self.blank })?).await
    }

    /// Stores what the command changed. After an error the record stays incomplete, which undo reports.
    pub(crate) async fn finish(self, call: &ToolContext, exit: Exit) -> io::Result<()> {
        let (snapshots, snapshot) = self.snapshot?;
        let context = call.clone();
        let describe = move || -> io::Result<_> {
            let redact = |text| context.redact(text);
            let differences = snapshots.since(&snapshot, &redact)?;
            if matches!(exit, Exit::DiskFull | Exit::TimedOut) {
                let created = differences.iter().filter(|(_, difference)| difference.before.is_none());
                self.recorder.debris.lock().extend(created.map(|(path, _)| path.clone()));
            }
            let kept = KeptFiles::new(self.recorder.storage, context.incarnation(), context.turn());
            Ok(RecordBuilder::of(self.blank, &snapshot, &differences, kept, &redact))
        };
        for (record, blobs) in blocking(move || Ok(describe())).await.map_err(io::Error::other)?? {
            let event = Custom::new(CommandRecord::KIND, &record).map_err(io::Error::other)?;
            call.record(blobs.into_iter().fold(event, Custom::with_blob)).await.map_err(io::Error::other)?;
        }
        Ok(())
    }
}

/// Turns differences into records, each with its blobs.
struct RecordBuilder<'a> {
    snapshot: &'a Snapshot,
    redact: Redact<'a>,
    /// The inodes of the files that the command may have moved, and that undo can put back.
    movable: HashSet<u64>,
    kept: KeptFiles,
    record: CommandRecord,
    blobs: Vec<Blob>,
    paths: usize,
    bytes: usize,
}

impl<'a> RecordBuilder<'a> {
    fn of(
        blank: CommandRecord,
        snapshot: &'a Snapshot,
        differences: &Differences,
        kept: KeptFiles,
        redact: Redact<'a>,
    ) -> Vec<(CommandRecord, Vec<Blob>)> {
        let copied_before =
            differences.values().filter_map(|difference| difference.before.filter(|it| it.copy().is_some()));
        let movable = copied_before.map(|entry| entry.stamp.inode).collect();
        let mut this =
            Self { snapshot, redact, movable, kept, record: blank.clone(), blobs: Vec::new(), paths: 0, bytes: 0 };
        let mut records = Vec::new();
        let mut uncovered = Vec::new();
        let mut removed_uncopied = false;
        let mut kept_unrecorded = false;
        let mut named: Option<&WorkspacePath> = None;
        // If there are too many, old content matters more than new files.
        let (old, new): (Vec<_>, Vec<_>) = differences.iter().partition(|(_, difference)| difference.before.is_some());
        for (path, difference) in old.into_iter().chain(new) {
            let added = this.add(path, difference);
            removed_uncopied |= added.is_err() && difference.after.is_none();
            if let Some(old) = difference.before.and_then(|entry| entry.copy()).filter(|_| added.is_err()) {
                kept_unrecorded |= this.kept.add(path, &snapshot.mark, old).is_ok();
            }
            // A folder that is named stands for what it held.
            if let Err(reason) = added
                && named.is_none_or(|folder| !path.as_path().starts_with(folder.as_path()))
            {
                uncovered.push(Uncovered { path: Some(path.to_string()), reason });
                named = Some(path);
            }
            let bytes: usize = this.blobs.iter().map(|blob| blob.bytes().len()).sum();
            if this.record.files.len() == EVENT_FILES || bytes >= EVENT_BYTES {
                records.push((std::mem::replace(&mut this.record, blank.clone()), std::mem::take(&mut this.blobs)));
            }
        }
        if uncovered.len() > MAX_UNCOVERED {
            uncovered.truncate(MAX_UNCOVERED);
            uncovered.push(Uncovered { path: None, reason: Gap::TooMany });
        }
        if let Some(folder) = this.kept.folder().filter(|_| kept_unrecorded) {
            uncovered.push(Uncovered { path: Some(folder.display().to_string()), reason: Gap::Kept });
        }
        records.push((CommandRecord { uncovered, removed_uncopied, complete: true, ..this.record }, this.blobs));
        records
    }

    fn add(&mut self, path: &WorkspacePath, difference: &Difference) -> Result<(), Gap> {
        let Difference { before, after, born } = *difference;
        let content = |entry: Option<Entry>| entry.map(|entry| entry.content);
        match (content(before), content(after)) {
            (None, None | Some(Content::Missing(Gap::Ignored))) | (Some(Content::Folder), Some(Content::Folder)) => {
                return Ok(());
            }
            (Some(Content::Missing(_)), _) if is_untouched(before, after) => return Ok(()),
            (Some(Content::Missing(gap)), _) | (_, Some(Content::Missing(gap))) => return Err(gap),
            _ if self.paths >= MAX_FILES => return Err(Gap::TooMany),
            _ if path.as_path().to_str().is_none() => return Err(Gap::Name),
            (_, Some(Content::Folder)) => self.record.created_folders.push(path.clone()),
            (Some(Content::Folder), _) => self.record.removed_folders.push(path.clone()),
            _ => {}
        }
        self.paths += 1;
        let version = |entry: Option<Entry>| entry.and_then(|entry| Some((entry.copy()?, entry.stamp.mode)));
        let identity = |entry| version(entry).map(|(copy, mode)| (copy.digest, mode));
        if identity(before) == identity(after) {
            return Ok(());
        }
        // Undo would delete it, and could not put it back where it came from.
        let is_older = born.is_some_and(|born| born + CLOCK_TICK < self.snapshot.taken);
        if before.is_none() && is_older && after.is_some_and(|entry| !self.movable.contains(&entry.stamp.inode)) {
            return Err(Gap::MovedIn);
        }
        let before = version(before).map(|(copy, mode)| self.pre_image(path, copy, mode)).transpose()?;
        let after = version(after).map(|(copy, _)| copy.digest);
        self.record.files.push(FileChange { path: path.clone(), before, after });
        Ok(())
    }

    fn pre_image(&mut self, path: &WorkspacePath, copy: Copied, mode: u32) -> Result<PreImage, Gap> {
        let mut pre_image = match self.in_journal(copy) {
            Some(pre_image) => pre_image,
            None => {
                let file = self.kept.add(path, &self.snapshot.mark, copy).map_err(|_| Gap::Unreadable)?;
                PreImage::kept(copy.digest, file)
            }
        };
        pre_image.mode = Some(mode);
        Ok(pre_image)
    }

    /// `None` if the journal cannot have it. The agent may have learnt of a secret in it since the copy was made.
    fn in_journal(&mut self, copy: Copied) -> Option<PreImage> {
        if copy.length > MAX_CHANGED_BYTES as u64 || self.bytes >= MAX_BYTES {
            return None;
        }
        let mut content = Vec::new();
        self.snapshot.mark.open(copy).ok()?.read_to_end(&mut content).ok()?;
        let (pre_image, blob) =
            PreImage::new(&content, &[], self.redact).ok().filter(|(it, _)| it.digest == copy.digest)?;
        self.bytes += content.len();
        self.blobs.push(blob);
        Some(pre_image)
    }
}

fn is_untouched(before: Option<Entry>, after: Option<Entry>) -> bool {
    before.map(|entry| entry.stamp) == after.map(|entry| entry.stamp)
}

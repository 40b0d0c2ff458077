//! A copy of a workspace's files on disk, in two files that only grow: `contents`, and an `index` of what is where.
//!
//! The index is a log, so any start of it describes the workspace at an earlier moment. Nothing is synced: a copy is
//! checked against its digest when it is read.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, TryLockError};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use keelwork_core::{Digest, Unique};
use serde::{Deserialize, Serialize};

use super::gap::Gap;
use crate::{digest, os};

/// How much outdated content, and how many outdated records, are never worth starting afresh for.
const SLACK: (u64, usize) = (64 << 20, 100_000);
/// Starts an index. A later layout takes another word, and an index without it is thrown away.
const LAYOUT: &str = "keelwork-snapshot-1";
const HEADER_BYTES: usize = 64;

/// What tells that a file has changed, without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    pub(crate) size: u64,
    /// In nanoseconds since 1970. No program can set it.
    pub(crate) changed: u64,
    /// The type and the permission bits.
    pub(crate) mode: u32,
}

impl Stamp {
    /// Whether the file system's clock may not have ticked since. Some count whole seconds, or pairs of them.
    pub(crate) fn is_recent(&self) -> bool {
        let tick = Duration::from_millis(if self.changed.is_multiple_of(1_000_000_000) { 2000 } else { 20 });
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.changed) + tick > SystemTime::now()
    }

    pub(crate) fn of(file: &Metadata) -> Self {
        os::stamp(file)
    }
}

/// Where a file's bytes, or a link's target, are in `contents`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Copied {
    offset: u64,
    pub(crate) length: u64,
    pub(crate) digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Copied(Copied),
    Folder,
    /// There is no copy, for this reason. What such a folder holds is not listed.
    Missing(Gap),
}

/// One path at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) stamp: Stamp,
    pub(crate) content: Content,
    /// It was read so soon after a change that another might have the same stamp.
    pub(crate) is_recent: bool,
    /// The last scan that met it. This is not stored.
    pub(crate) scan: u64,
}

impl Entry {
    pub(crate) fn copy(&self) -> Option<Copied> {
        if let Content::Copied(copy) = self.content { Some(copy) } else { None }
    }

    /// Why it has no copy, if it should have one.
    pub(super) fn gap(&self) -> Option<Gap> {
        match self.content {
            Content::Missing(Gap::Ignored) | Content::Copied(_) | Content::Folder => None,
            Content::Missing(gap) => Some(gap),
        }
    }
}

/// The reasons that an index can hold, by their number in it.
const GAPS: [Gap; 5] = [Gap::Ignored, Gap::TooLarge, Gap::Secret, Gap::NoRoom, Gap::Unreadable];

/// A moment in a store, from which its entries of that moment can be loaded again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    folder: PathBuf,
    header: String,
    index_bytes: u64,
}

/// By path. The keys compare as bytes, so all that a folder holds is one range.
pub(crate) type Entries = BTreeMap<OsString, Entry>;

/// A store that this process alone writes.
pub(super) struct Store {
    pub(super) entries: Entries,
    /// The entries that are not ignored and have no copy.
    pub(super) uncopied: BTreeMap<OsString, Gap>,
    mark: Checkpoint,
    index: BufWriter<File>,
    contents: BufWriter<File>,
    records: usize,
    contents_bytes: u64,
    pub(super) live_bytes: u64,
}

impl Store {
    /// Opens the first store in `cache` that no other process holds.
    pub(super) fn open(cache: &Path) -> io::Result<Self> {
        let appending = |path: PathBuf| File::options().read(true).append(true).create(true).open(path);
        for number in 0.. {
            let folder = cache.join(number.to_string());
            std::fs::create_dir_all(&folder)?;
            let index = appending(folder.join("index"))?;
            match index.try_lock() {
                Ok(()) => return Self::load(index, appending(folder.join("contents"))?, folder),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
        }
        Err(io::Error::other("every copy of the workspace is in use"))
    }

    fn load(mut index: File, contents: File, folder: PathBuf) -> io::Result<Self> {
        let mut bytes = Vec::new();
        index.read_to_end(&mut bytes)?;
        let header = String::from_utf8_lossy(bytes.get(..HEADER_BYTES).unwrap_or_default()).into_owned();
        let (entries, records, length) = replay(&bytes);
        // A kill may have left half a record.
        index.set_len(length)?;
        let mut store = Self {
            live_bytes: entries.values().map(copied_bytes).sum(),
            uncopied: entries.iter().filter_map(|(path, entry)| Some((path.clone(), entry.gap()?))).collect(),
            entries,
            mark: Checkpoint { folder, header, index_bytes: length },
            records,
            contents_bytes: contents.metadata()?.len(),
            index: BufWriter::new(index),
            contents: BufWriter::with_capacity(1 << 20, contents),
        };
        let is_cut_short = |entry: &Entry| matches!(entry.content, Content::Copied(copy) if copy.offset.saturating_add(copy.length) > store.contents_bytes);
        if !store.mark.header.starts_with(LAYOUT) || store.entries.values().any(is_cut_short) {
            store.clear()?;
        }
        Ok(store)
    }

    /// `false` if someone has deleted it, which is safe to do.
    pub(super) fn exists(&self) -> bool {
        [&self.index, &self.contents]
            .iter()
            .all(|file| file.get_ref().metadata().is_ok_and(|found| os::link_count(&found) != Some(0)))
    }

    /// Whether most of it is about versions that the workspace no longer has.
    pub(super) fn is_mostly_outdated(&self) -> bool {
        self.contents_bytes > 2 * self.live_bytes + SLACK.0 || self.records > 2 * self.entries.len() + SLACK.1
    }

    pub(super) fn clear(&mut self) -> io::Result<()> {
        self.flush()?;
        self.index.get_ref().set_len(0)?;
        self.contents.get_ref().set_len(0)?;
        self.entries.clear();
        self.uncopied.clear();
        self.records = 0;
        self.contents_bytes = 0;
        self.live_bytes = 0;
        self.mark.header = format!("{:HEADER_BYTES$}", format!("{LAYOUT} {}", Unique::random()));
        self.mark.index_bytes = HEADER_BYTES as u64;
        self.index.write_all(self.mark.header.as_bytes())
    }

    pub(super) fn folder(&self) -> &Path {
        &self.mark.folder
    }

    /// Appends all of `content`. After an error, drop the store.
    pub(super) fn copy(&mut self, content: impl Read) -> io::Result<Copied> {
        let (digest, length) = digest::copy(content, &mut self.contents)?;
        let copied = Copied { offset: self.contents_bytes, length, digest };
        self.contents_bytes += length;
        Ok(copied)
    }

    /// Sets or removes the entry of `path`, and returns the one that it had.
    pub(super) fn set(&mut self, path: &OsStr, entry: Option<Entry>) -> io::Result<Option<Entry>> {
        let record = encode(path, entry.as_ref());
        self.index.write_all(&record)?;
        self.mark.index_bytes += record.len() as u64;
        self.records += 1;
        match entry.as_ref().and_then(Entry::gap) {
            Some(gap) => self.uncopied.insert(path.into(), gap),
            None => self.uncopied.remove(path),
        };
        let old = match entry {
            Some(entry) => self.entries.insert(path.into(), entry),
            None => self.entries.remove(path),
        };
        self.live_bytes += entry.as_ref().map_or(0, copied_bytes);
        self.live_bytes -= old.as_ref().map_or(0, copied_bytes);
        Ok(old)
    }

    /// Writes out what is buffered, and marks this moment.
    pub(super) fn flush(&mut self) -> io::Result<Checkpoint> {
        self.contents.flush()?;
        self.index.flush()?;
        Ok(self.mark.clone())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = self.flush();
        // Closing would not do: a process that another thread has just forked shares the lock.
        let _ = self.index.get_ref().unlock();
    }
}

impl Checkpoint {
    /// The entries of that moment. `None` if the store has been cleared since.
    pub(crate) fn entries(&self) -> Option<Entries> {
        let mut bytes = Vec::new();
        File::open(self.folder.join("index")).ok()?.take(self.index_bytes).read_to_end(&mut bytes).ok()?;
        let is_intact = bytes.starts_with(self.header.as_bytes()) && bytes.len() as u64 == self.index_bytes;
        is_intact.then(|| replay(&bytes).0)
    }

    /// Opens a copy, which may be damaged: check it against its digest.
    pub(crate) fn open(&self, copy: Copied) -> io::Result<io::Take<File>> {
        let mut contents = File::open(self.folder.join("contents"))?;
        contents.seek(SeekFrom::Start(copy.offset))?;
        Ok(contents.take(copy.length))
    }
}

pub(super) fn copied_bytes(entry: &Entry) -> u64 {
    entry.copy().map_or(0, |copy| copy.length)
}

const REMOVED: u8 = 0;
const COPIED: u8 = 1;
const FOLDER: u8 = 2;
const FIRST_GAP: u8 = 3;

/// A tag, a flag, seven numbers, a digest and the path.
fn encode(path: &OsStr, entry: Option<&Entry>) -> Vec<u8> {
    let nothing = Copied { offset: 0, length: 0, digest: Digest::from_bytes([0; 32]) };
    let (tag, copy) = match entry.map(|entry| entry.content) {
        None => (REMOVED, nothing),
        Some(Content::Copied(copy)) => (COPIED, copy),
        Some(Content::Folder) => (FOLDER, nothing),
        Some(Content::Missing(gap)) => (FIRST_GAP + GAPS.iter().take_while(|it| **it != gap).count() as u8, nothing),
    };
    let stamp = entry.map(|entry| entry.stamp).unwrap_or_default();
    let mut record = vec![tag, entry.is_some_and(|entry| entry.is_recent).into()];
    for number in
        [stamp.inode, stamp.size, stamp.changed, stamp.mode.into(), copy.offset, copy.length, path.len() as u64]
    {
        record.extend_from_slice(&number.to_le_bytes());
    }
    record.extend_from_slice(&copy.digest.to_bytes());
    record.extend_from_slice(path.as_encoded_bytes());
    record
}

/// The first record of `bytes`, and the bytes after it.
fn decode(bytes: &[u8]) -> Option<(&OsStr, Option<Entry>, &[u8])> {
    let (&[tag, is_recent], rest) = bytes.split_first_chunk()?;
    let (numbers, rest) = rest.split_first_chunk::<56>()?;
    let numbers: [[u8; 8]; 7] = numbers.as_chunks().0.try_into().ok()?;
    let [inode, size, changed, mode, offset, length, path_length] = numbers.map(u64::from_le_bytes);
    let (digest, rest) = rest.split_first_chunk()?;
    let (path, rest) = rest.split_at_checked(path_length.try_into().ok().filter(|length| *length > 0)?)?;
    let content = match tag {
        REMOVED => None,
        COPIED => Some(Content::Copied(Copied { offset, length, digest: Digest::from_bytes(*digest) })),
        FOLDER => Some(Content::Folder),
        _ => Some(Content::Missing(*GAPS.get(usize::from(tag - FIRST_GAP))?)),
    };
    let stamp = Stamp { inode, size, changed, mode: mode as u32 };
    let entry = content.map(|content| Entry { stamp, content, is_recent: is_recent != 0, scan: 0 });
    Some((path.to_os_str().ok()?, entry, rest))
}

/// The entries that an index leads to, how many records it has, and how many of its bytes are whole records.
fn replay(index: &[u8]) -> (Entries, usize, u64) {
    let mut records = Vec::new();
    let mut rest = index.get(HEADER_BYTES..).unwrap_or_default();
    while let Some((path, entry, after)) = decode(rest) {
        records.push((path, entry));
        rest = after;
    }
    // Building a map from sorted items is several times quicker than inserting them. The sort keeps a path's order.
    records.sort_by_key(|(path, _)| *path);
    let last_of_each = records.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
    let entries = last_of_each.filter_map(|(path, entry)| Some((path.into(), (*entry)?))).collect();
    (entries, records.len(), (index.len() - rest.len()) as u64)
}

//! The files of a run: a plan that is replaced whole, and two logs that only grow.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use keelwork_core::{Error, Result};
use keelwork_support::private_file;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Grading, Manifest, Trial};

pub(crate) const FORMAT: u32 = 1;
const MANIFEST: &str = "run.json";
const TRIALS: &str = "trials.jsonl";
const GRADES: &str = "grades.jsonl";
const LOCK: &str = ".lock";
/// The start of the name of a file that is still being written.
const PARTIAL: &str = ".partial-";

/// A line of `grades.jsonl`. The last one for a trial counts.
#[derive(Serialize, Deserialize)]
struct Graded {
    trial: String,
    gradings: Vec<Grading>,
}

pub(crate) fn failed(path: &Path, cause: io::Error) -> Error {
    let message = format!("{} cannot be read or written: {cause}; mend that, then resume the run", path.display());
    Error::new("eval.storage", message).with_source(cause)
}

pub(crate) fn no_run(folder: &Path) -> Error {
    let message = format!("{} holds no run; name a folder with a {MANIFEST} in it", folder.display());
    Error::new("input.no_run", message)
}

pub(crate) fn is_run(folder: &Path) -> bool {
    [MANIFEST, TRIALS].iter().all(|name| folder.join(name).is_file())
}

fn damaged(location: impl std::fmt::Display, cause: serde_json::Error) -> Error {
    Error::new("eval.damaged", format!("{location} is damaged: {cause}; restore it, or run the suite in a new folder"))
}

pub(crate) fn manifest(folder: &Path) -> Result<Option<Manifest>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let path = folder.join(MANIFEST);
    let bytes = match fs::read(&path) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        read => read.map_err(|cause| failed(&path, cause))?,
    };
    let Version { format } = serde_json::from_slice(&bytes).map_err(|cause| damaged(path.display(), cause))?;
    if format != FORMAT {
        let message = format!("{} has format {format}, and this version reads {FORMAT}; upgrade", path.display());
        return Err(Error::new("eval.newer_format", message));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(|cause| damaged(path.display(), cause))
}

/// Every stored trial with its gradings, oldest first.
pub(crate) fn trials(folder: &Path) -> Result<Vec<Trial>> {
    Ok(joined(log(&folder.join(TRIALS))?.0, log(&folder.join(GRADES))?.0))
}

fn joined(mut trials: Vec<Trial>, graded: Vec<Graded>) -> Vec<Trial> {
    let mut latest: HashMap<_, _> = graded.into_iter().map(|line| (line.trial, line.gradings)).collect();
    trials.iter_mut().for_each(|trial| trial.gradings = latest.remove(&trial.id).unwrap_or_default());
    trials
}

/// The records of a log, and how many bytes they take. Each is synced before the next is written, so only the last
/// line can be torn, and that one was never acknowledged.
fn log<T: DeserializeOwned>(path: &Path) -> Result<(Vec<T>, u64)> {
    let mut records = Vec::new();
    let mut length = 0;
    let mut line = Vec::new();
    let mut reader = match File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok((records, 0)),
        file => BufReader::new(file.map_err(|cause| failed(path, cause))?),
    };
    while reader.read_until(b'\n', &mut line).map_err(|cause| failed(path, cause))? > 0 && line.ends_with(b"\n") {
        match serde_json::from_slice(&line) {
            Ok(record) => records.push(record),
            Err(cause) if !cause.is_data() && reader.fill_buf().is_ok_and(<[u8]>::is_empty) => break,
            Err(cause) => return Err(damaged(format_args!("{}:{}", path.display(), records.len() + 1), cause)),
        }
        length += line.len() as u64;
        line.clear();
    }
    Ok((records, length))
}

/// Puts `bytes` at `path`, whole or not at all.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|cause| failed(path, cause))
}

/// Makes the names in `folder` last, except on Windows, where a folder cannot be opened as a file.
pub(crate) fn sync(folder: &Path) -> Result<()> {
    if cfg!(windows) {
        return Ok(());
    }
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(|cause| failed(folder, cause))
}

/// The right to write a run. One process has it at a time, and the system takes it back from one that dies.
#[derive(Debug)]
pub(crate) struct Writer {
    pub(crate) folder: PathBuf,
    lock: File,
    trials: Log,
    grades: Log,
}

/// A log, and the length of its whole records.
#[derive(Debug)]
struct Log(PathBuf, Mutex<u64>);

impl Writer {
    /// Takes `folder`, which is created if it is missing, and reads what is in it.
    pub(crate) fn open(folder: &Path) -> Result<(Self, Option<Manifest>, Vec<Trial>)> {
        let fail = |cause| failed(folder, cause);
        private_file::folder_builder().recursive(true).create(folder).map_err(fail)?;
        let folder = folder.canonicalize().map_err(fail)?;
        let ours = |name: &str| name == LOCK || name.starts_with(PARTIAL);
        let mut entries = fs::read_dir(&folder).map_err(fail)?.flatten();
        if manifest(&folder)?.is_none() && entries.any(|entry| !ours(&entry.file_name().to_string_lossy())) {
            let message = format!("{} has other files in it, and no run; name a new folder", folder.display());
            return Err(Error::new("input.no_run", message));
        }
        // Windows cannot lock a file that is open only for appending.
        let lock = File::options().create(true).read(true).append(true).open(folder.join(LOCK)).map_err(fail)?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::Error(cause) => fail(cause),
            TryLockError::WouldBlock => {
                Error::new("eval.busy", format!("the run in {} is in use; wait for it to end", folder.display()))
            }
        })?;
        let [trials_path, grades_path] = [TRIALS, GRADES].map(|name| folder.join(name));
        let (trials, trials_end) = log(&trials_path)?;
        let (graded, grades_end) = log(&grades_path)?;
        let plan = manifest(&folder)?;
        let stored = joined(trials, graded);
        let trials = Log(trials_path, trials_end.into());
        let grades = Log(grades_path, grades_end.into());
        Ok((Self { folder, lock, trials, grades }, plan, stored))
    }

    pub(crate) fn plan(&self, manifest: &Manifest) -> Result<()> {
        let path = self.folder.join(MANIFEST);
        replace(&path, &serde_json::to_vec_pretty(manifest).map_err(|cause| failed(&path, cause.into()))?)?;
        for Log(path, _) in [&self.trials, &self.grades] {
            File::options().create(true).append(true).open(path).map_err(|cause| failed(path, cause))?;
        }
        sync(&self.folder)
    }

    pub(crate) fn add_trial(&self, trial: &Trial) -> Result<()> {
        self.trials.append(trial)
    }

    pub(crate) fn add_gradings(&self, trial: String, gradings: Vec<Grading>) -> Result<()> {
        self.grades.append(&Graded { trial, gradings })
    }
}

impl Log {
    fn append(&self, record: &impl Serialize) -> Result<()> {
        let write = || {
            let mut line = serde_json::to_vec(record)?;
            line.push(b'\n');
            let mut length = self.1.lock();
            let mut file = File::options().write(true).open(&self.0)?;
            // Drops what a kill or a full disk left of a line.
            file.set_len(*length)?;
            file.seek(SeekFrom::End(0))?;
            file.write_all(&line)?;
            file.sync_data()?;
            *length += line.len() as u64;
            Ok(())
        };
        write().map_err(|cause| failed(&self.0, cause))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked shares the descriptor.
        let _ = self.lock.unlock();
    }
}

//! Taking a run's folder, and preparing what its trials work on.

use std::collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use keelwork_core::{Cancellation, Digest, Error, Result, Timestamp, Unique, json};
use keelwork_support::private_file;
use serde_json::{Value, json};

use super::plan::{Plan, Planned};
use crate::files::invalid;
use crate::run::context::RunContext;
use crate::run::file_store::{FileStore, Tree};
use crate::run::folder::{self, FORMAT, Writer, failed};
use crate::run::{CandidateRecord, Manifest, TaskRecord};
use crate::{Run, Suite, Trial, mounts};

/// A task that is ready for trials.
pub(super) struct PreparedTask {
    pub(super) planned: Planned,
    pub(super) record: TaskRecord,
    /// Its workspace, but for the task's own files.
    pub(super) seed: Arc<Tree>,
}

/// Takes `folder`, and stores the plan in it. With no `candidates`, the run must exist and is only to be graded.
pub(super) fn open(
    folder: &Path,
    suite: &Suite,
    plan: Plan,
    candidates: Vec<CandidateRecord>,
    stop: Cancellation,
) -> Result<(RunContext, Vec<PreparedTask>, Run)> {
    if candidates.is_empty() && folder::manifest(folder)?.is_none() {
        return Err(folder::no_run(folder));
    }
    let absolute = std::path::absolute(folder).map_err(|cause| failed(folder, cause))?;
    let real = absolute.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    if let Some(seed) = plan.tasks.iter().filter_map(|task| task.seed.as_ref()).find(|seed| real.starts_with(seed)) {
        let seed = seed.display();
        return Err(invalid(format!("the run would be in the workspace {seed}, for trials to see; put it elsewhere")));
    }
    let (writer, stored, trials) = Writer::open(folder)?;
    let mut manifest = match stored {
        Some(manifest) => manifest,
        None => create_manifest(suite, &writer)?,
    };
    let store = FileStore::of(&writer.folder);
    let tasks = prepare_tasks(plan.tasks, &store)?;

    if !candidates.is_empty() {
        manifest.repetitions = suite.repetitions;
        manifest.candidates.retain(|stored| {
            candidates.iter().any(|given| given.name == stored.name) || is_wanted(&stored.name, suite, &trials)
        });
    }
    manifest.tasks = tasks.iter().map(|task| task.record.clone()).collect();
    manifest.suite_file = suite.file.as_ref().map(|file| file.to_string_lossy().into_owned());
    manifest.suite = suite.name.clone();
    manifest.gates = suite.gates.clone();
    add_candidates(&mut manifest, candidates, &trials, folder)?;
    writer.plan(&manifest)?;

    // Named after the run, so that a resumed run clears what a killed one left.
    let name = Digest::of(format!("{} {}", manifest.id, writer.folder.display()).as_bytes()).to_string();
    let scratch = std::env::temp_dir().join(format!("keelwork-eval-{name:.24}"));
    let _ = fs::remove_dir_all(&scratch);
    let created = private_file::folder_builder().create(&scratch).and_then(|()| scratch.canonicalize());
    let scratch = created.map_err(|cause| failed(&scratch, cause))?;
    let histories: BTreeSet<_> = plan.sources.iter().flat_map(|source| mounts::histories(source)).collect();
    let hidden = plan.sources.into_iter().chain(histories).chain([writer.folder.clone(), scratch.clone()]).collect();

    let has_one_candidate = manifest.candidates.len() == 1;
    let context = RunContext { writer, store, scratch, hidden, has_one_candidate, timeout: suite.timeout, stop };
    Ok((context, tasks, Run::new(folder.to_owned(), manifest, trials)))
}

/// Marks the folder as a run's before anything else is put in it.
fn create_manifest(suite: &Suite, writer: &Writer) -> Result<Manifest> {
    let manifest = Manifest {
        format: FORMAT,
        id: Unique::random().to_string(),
        created: Timestamp::now(),
        suite: suite.name.clone(),
        suite_file: None,
        repetitions: 1,
        candidates: Vec::new(),
        gates: Vec::new(),
        tasks: Vec::new(),
    };
    writer.plan(&manifest).map(|()| manifest)
}

/// Copies each workspace once, so that an edit in mid-run reaches no trial.
fn prepare_tasks(tasks: Vec<Planned>, store: &FileStore) -> Result<Vec<PreparedTask>> {
    let mut seeds = BTreeMap::new();
    let mut prepared = Vec::new();
    for planned in tasks {
        if let Entry::Vacant(slot) = seeds.entry(planned.seed.clone()) {
            let tree = planned.seed.as_ref().map(|seed| store.pack(seed)).transpose()?.unwrap_or_default();
            slot.insert((tree.digest(), Arc::new(tree)));
        }
        let (digest, seed) = seeds[&planned.seed].clone();
        let task = &planned.task;
        let record = TaskRecord {
            id: task.id.clone(),
            input: task.input.clone(),
            reference: task.reference.clone(),
            setup: json::digest(json!([task.input, digest, task.files])),
            graders: planned.graders.iter().map(|(record, _)| record.clone()).collect(),
        };
        prepared.push(PreparedTask { planned, record, seed });
    }
    Ok(prepared)
}

/// Whether the plan keeps the stored candidate `name`. One that never ran and that nothing names any more, such as a
/// misspelt model, would leave the run incomplete for good.
fn is_wanted(name: &str, suite: &Suite, trials: &[Trial]) -> bool {
    suite.candidates.iter().any(|candidate| candidate.name == name)
        || suite.gates.iter().any(|gate| gate.candidate.as_deref() == Some(name))
        || trials.iter().any(|trial| trial.candidate == name && trial.output.is_some())
}

/// Adds `candidates` to the plan, unless a stored output would then stand for something that did not produce it.
fn add_candidates(
    manifest: &mut Manifest,
    candidates: Vec<CandidateRecord>,
    trials: &[Trial],
    folder: &Path,
) -> Result<()> {
    let changed = |what: String| {
        let remedy = "undo the change, or run the suite in a new folder and compare the two";
        Error::new("input.run_changed", format!("{what} changed since its trials in {}; {remedy}", folder.display()))
    };
    let done = || trials.iter().filter(|trial| trial.output.is_some());
    let setups: HashMap<_, _> = manifest.tasks.iter().map(|task| (&task.id, task.setup)).collect();
    if let Some(trial) = done().find(|trial| setups.get(&trial.task).is_some_and(|setup| *setup != trial.setup)) {
        return Err(changed(format!("the input or the workspace of the task `{}` has", trial.task)));
    }
    for candidate in candidates {
        match manifest.candidates.iter_mut().find(|stored| stored.name == candidate.name) {
            Some(stored) if stored.settings != candidate.settings && done().any(|it| it.candidate == stored.name) => {
                let name = &stored.name;
                let keys = changed_keys(&stored.settings, &candidate.settings);
                return Err(changed(format!("the settings of the candidate `{name}`{keys} have")));
            }
            Some(stored) => *stored = candidate,
            None => manifest.candidates.push(candidate),
        }
    }
    Ok(())
}

/// The keys whose values differ, in brackets, if the settings are tables.
fn changed_keys(old: &Value, new: &Value) -> String {
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|table| table.keys());
    let keys: BTreeSet<_> = keys.map(String::as_str).filter(|key| old.get(*key) != new.get(*key)).collect();
    if keys.is_empty() { String::new() } else { format!(" (`{}`)", Vec::from_iter(keys).join("`, `")) }
}

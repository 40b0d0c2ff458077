//! Checking a suite, and making its graders.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt::Display, path::PathBuf, sync::Arc};

use keelwork_core::{Result, json, model::Model};
use keelwork_support::spelling::suggestion;
use serde_json::json;

use crate::files::{Location, invalid};
use crate::grader::judge::Judge;
use crate::grader::spec::{GraderFactory, GraderSource};
use crate::run::{GraderRecord, file_store};
use crate::suite::name_fault;
use crate::{Grader, Suite, Task};

/// The most trials in a run, all of which are held in memory.
pub(super) const MAX_TRIALS: usize = 100_000;
const MAX_FAULTS: usize = 20;

/// What the host supplies for graders.
#[derive(Clone, Default)]
pub(super) struct HostGraders {
    pub(super) judge: Option<Arc<dyn Model>>,
    pub(super) custom: BTreeMap<String, Arc<dyn Grader>>,
}

pub(super) struct Planned {
    pub(super) task: Arc<Task>,
    /// The real path of the folder that its workspace is a copy of.
    pub(super) seed: Option<PathBuf>,
    pub(super) graders: Vec<(GraderRecord, Arc<dyn Grader>)>,
}

pub(super) struct Plan {
    pub(super) tasks: Vec<Planned>,
    /// The files that hold references or labels.
    pub(super) sources: Vec<PathBuf>,
}

/// What is wrong. A fault that many tasks share is told once.
#[derive(Default)]
struct Faults {
    told: Vec<String>,
    causes: BTreeSet<String>,
}

impl Faults {
    fn add(&mut self, location: Option<&Location>, cause: impl Display) {
        self.told.push(location.map_or_else(|| cause.to_string(), |location| format!("{location}: {cause}")));
    }

    fn finish(self, suite: &Suite) -> Result<()> {
        match &self.told[..] {
            [] => Ok(()),
            [only] => Err(invalid(only)),
            all => {
                let listed = all[..all.len().min(MAX_FAULTS)].join("\n  ");
                let count = all.len();
                Err(invalid(format!("the suite `{}` has {count} problems:\n  {listed}", suite.name)))
            }
        }
    }
}

/// `candidates` are the names of those that will run.
pub(super) fn plan(suite: &Suite, candidates: &[String], host_graders: &HostGraders) -> Result<Plan> {
    let mut faults = Faults::default();
    let mut factory = GraderFactory::new(&suite.folder, &suite.tasks);
    settings(suite, candidates).into_iter().for_each(|fault| faults.add(None, fault));
    if suite.tasks.len() > MAX_TRIALS {
        return Err(invalid(faults.told.join("\n")));
    }
    let mut ids = BTreeSet::new();
    let mut seeds = BTreeMap::new();
    let mut tasks = Vec::new();
    for task in &suite.tasks {
        let id = &task.id;
        let location = task.location.as_ref();
        name_fault("a task's id", id).into_iter().for_each(|fault| faults.add(location, fault));
        if !ids.insert(id) {
            faults.add(location, format_args!("the task `{id}` is defined twice; give each task its own `id`"));
        }
        if task.input.trim().is_empty() {
            faults.add(location, format_args!("the task `{id}` has an empty input; write one"));
        }
        for path in task.files.keys().filter(|path| !file_store::is_inside(path)) {
            faults.add(location, format_args!("the file {path:?} must have a relative path with no `.` or `..`"));
        }
        let seed = task.workspace.as_ref().or(suite.workspace.as_ref()).map(|path| {
            let real = seeds.entry(path).or_insert_with(|| {
                let path = suite.folder.join(path);
                file_store::list(&path).err().into_iter().for_each(|error| faults.add(None, error.message()));
                path.canonicalize().unwrap_or(path)
            });
            real.clone()
        });
        let graders = graders(suite, task, host_graders, &mut factory, &mut faults);
        tasks.push(Planned { task: Arc::new(task.clone()), seed, graders });
    }

    let sources = suite.file.iter().chain(&suite.task_files).chain(&factory.label_files);
    let sources: Vec<_> = sources.filter_map(|path| path.canonicalize().ok()).collect();
    for seed in seeds.values() {
        for source in sources.iter().filter(|source| source.starts_with(seed)) {
            let seed = seed.display();
            let source = source.display();
            faults.add(
                None,
                format_args!(
                    "the workspace {seed} contains {source}, which must be hidden from candidates; \
                     move that file out of the workspace"
                ),
            );
        }
    }
    let specs = suite.graders.iter().chain(suite.tasks.iter().flat_map(|task| &task.graders));
    let names: BTreeSet<_> = specs.map(|spec| spec.name()).collect();
    for (grader, _) in suite.gates.iter().filter_map(|gate| gate.of_grader()).filter(|(it, _)| !names.contains(it)) {
        let advice = suggestion(grader, names.iter().copied());
        faults.add(None, format_args!("a gate names the grader `{grader}`, which does not exist; {advice}"));
    }
    faults.finish(suite).map(|()| Plan { tasks, sources })
}

/// What is wrong with the suite as a whole.
fn settings(suite: &Suite, candidates: &[String]) -> Vec<String> {
    let trials = suite.tasks.len().saturating_mul(candidates.len().max(1)).saturating_mul(suite.repetitions as usize);
    let rules = [
        (suite.tasks.is_empty(), "there is no task; add `[[tasks]]`, or name a file as `tasks`"),
        (!(1..=1000).contains(&suite.repetitions), "`repetitions` must be from 1 to 1,000"),
        (!(1..=256).contains(&suite.concurrency), "`concurrency` must be from 1 to 256"),
        (suite.timeout.is_zero(), "the timeout must be more than 0"),
        (trials.max(suite.tasks.len()) > MAX_TRIALS, "there are over 100,000 trials; split the suite"),
    ];
    let mut faults: Vec<String> = rules.iter().filter(|(broken, _)| *broken).map(|(_, rule)| (*rule).into()).collect();
    faults.extend(name_fault("the suite's name", &suite.name));
    let mut names = BTreeSet::new();
    for name in candidates {
        faults.extend(name_fault("a candidate's name", name));
        if !names.insert(name.as_str()) {
            faults.push(format!("two candidates are called `{name}`; give each its own `name`"));
        }
    }
    names.extend(suite.candidates.iter().map(|candidate| candidate.name.as_str()));
    for gate in &suite.gates {
        faults.extend(gate.fault());
        if let Some(k) = gate.k().filter(|k| *k > suite.repetitions) {
            faults.push(format!("the gate on `{}` needs {k} repetitions; raise `repetitions`", gate.metric));
        }
        if let Some(name) = gate.candidate.as_deref().filter(|name| !names.contains(name)) {
            let advice = suggestion(name, names.iter().copied());
            faults.push(format!("a gate names the candidate `{name}`, which does not exist; {advice}"));
        }
    }
    faults
}

fn graders(
    suite: &Suite,
    task: &Task,
    host_graders: &HostGraders,
    factory: &mut GraderFactory<'_>,
    faults: &mut Faults,
) -> Vec<(GraderRecord, Arc<dyn Grader>)> {
    let shared = suite.graders.iter().filter(|spec| task.graders.iter().all(|own| own.name() != spec.name()));
    let mut graders = Vec::new();
    let mut names = BTreeSet::new();
    let mut all_made = true;
    for spec in shared.chain(&task.graders) {
        let name = spec.name();
        let made = match names.insert(name) {
            true => factory.make(spec, task).and_then(|(made, record)| host_graders.complete(made, record)),
            false => Err("another grader has that name; give each its own `name`".into()),
        };
        match made {
            Ok(grader) => graders.push(grader),
            Err(cause) => {
                all_made = false;
                if cause.starts_with("the task") || cause.starts_with("the reference") {
                    faults.add(task.location.as_ref(), format_args!("for `{name}` on `{}`, {cause}", task.id));
                } else if faults.causes.insert(format!("{name} {cause}")) {
                    faults.add(spec.location.as_ref(), format_args!("in the grader `{name}`, {cause}"));
                }
            }
        }
    }
    if all_made && !graders.iter().any(|(record, _)| record.required) && faults.causes.insert(String::new()) {
        let cause = format!("the task `{}` has no required grader; add one as `[[graders]]`", task.id);
        faults.add(task.location.as_ref(), cause);
    }
    graders
}

impl HostGraders {
    fn complete(
        &self,
        made: GraderSource,
        mut record: GraderRecord,
    ) -> Result<(GraderRecord, Arc<dyn Grader>), String> {
        let grader: Arc<dyn Grader> = match made {
            GraderSource::Ready(grader) => grader,
            GraderSource::Custom => {
                let missing =
                    "a custom grader needs Rust code; run the suite from Rust, and pass the grader to `Eval::grader`";
                self.custom.get(&record.name).ok_or(missing)?.clone()
            }
            GraderSource::Judge(options) => {
                let model = self.judge.clone().ok_or("the judge has no model; pass one to `Eval::judge`")?;
                let judge = Judge { options, model };
                record.basis = json::digest(json!([record.basis, judge.default_model()]));
                Arc::new(judge)
            }
        };
        Ok((record, grader))
    }
}

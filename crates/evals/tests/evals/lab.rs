//! A folder for one test, and candidates that follow a script.

use std::{fs, path::PathBuf};

use keelwork_core::Result;
use keelwork_evals::{Adapter, Assignment, Eval, GraderSpec, Output, Run, Suite, Task};
use tempfile::TempDir;

pub(crate) struct Lab(TempDir);

impl Lab {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(path)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) async fn load(&self, toml: &str) -> Result<Suite> {
        Suite::load(self.write("suite.toml", toml)).await
    }

    /// Runs `suite` in the folder `run`, with one candidate called `it`.
    pub(crate) async fn run(&self, suite: Suite, adapter: impl Adapter) -> Run {
        Eval::new(suite).candidate("it", adapter).run(self.path("run")).await.unwrap()
    }
}

/// Replies with its input.
pub(crate) async fn echo(assignment: Assignment) -> Result<String> {
    Ok(assignment.input)
}

pub(crate) fn always(output: impl Into<Output>) -> impl Adapter {
    let output = output.into();
    move |_: Assignment| std::future::ready(Ok(output.clone()))
}

/// Tasks called `t0`, `t1` and so on, which the reply `yes` passes.
pub(crate) fn yes_suite(tasks: usize, repetitions: u32) -> Suite {
    let mut suite = Suite::new("yes").grader(GraderSpec::new("exact"));
    suite.repetitions = repetitions;
    (0..tasks)
        .fold(suite, |suite, index| suite.task(Task::new(format!("t{index}"), index.to_string()).reference("yes")))
}

/// Passes the first `passes[n]` repetitions of task `n` of a [`yes_suite`].
pub(crate) fn passing(passes: &[u32]) -> impl Adapter + use<> {
    let passes = passes.to_vec();
    move |it: Assignment| {
        let passed = it.repetition <= passes[it.input.parse::<usize>().unwrap()];
        std::future::ready(Ok(if passed { "yes" } else { "no" }))
    }
}

pub(crate) fn verdicts(run: &Run) -> Vec<&'static str> {
    run.trials().iter().map(|trial| trial.verdict().as_str()).collect()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub(crate) fn assert_near<const N: usize>(found: [f64; N], expected: [f64; N]) {
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?} is not {expected:?}");
}

//! `keelwork eval validate`, `run` and `grade`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Instant};

use keelwork::{Cancellation, Timestamp};
use keelwork_core::Unique;
use keelwork_evals::{CandidateKind, CommandAdapter, Eval, GraderSpec, Run, Suite};
use serde_json::{Value, json};

use super::candidates::{self, CandidateFactory};
use super::{args, view};
use crate::failure::{Failure, Status};
use crate::flags::Common;
use crate::terminal::{Console, Tone};
use crate::{home, host::Host, signals::Signals};

fn graders(suite: &Suite) -> impl Iterator<Item = &GraderSpec> {
    suite.graders.iter().chain(suite.tasks.iter().flat_map(|task| &task.graders))
}

/// An evaluation of `suite` that has a model for its judges, and the models that they name.
async fn with_judge(suite: &Suite, host: &Host) -> Result<(Eval<'static>, BTreeSet<Option<String>>), Failure> {
    let judges = graders(suite).filter(|grader| grader.kind() == "judge");
    let models: BTreeSet<_> = judges.map(|judge| judge.get("model").and_then(Value::as_str).map(Into::into)).collect();
    let eval = Eval::new(suite.clone());
    Ok((if models.is_empty() { eval } else { eval.judge(Arc::new(host.client(None).await?)) }, models))
}

pub(super) async fn validate(file: &Path, common: &Common, console: &mut Console) -> Result<Status, Failure> {
    let suite = Suite::load(file).await?;
    let (mut eval, _) = with_judge(&suite, &Host::load(common)?).await?;
    let all = candidates::with_models(&suite, &[])?;
    for candidate in &all {
        if let CandidateKind::Command(spec) = &candidate.kind {
            let about = |error| Failure::from(error).about(format_args!("the candidate `{}`", candidate.name));
            CommandAdapter::new(spec.clone(), &suite.folder).map_err(about)?;
        }
        // Only the name is checked, so no model or key is needed.
        eval = eval.candidate(&candidate.name, |_: keelwork_evals::Assignment| async { Ok("") });
    }
    eval.check().await?;

    let names: Vec<_> = all.iter().map(|candidate| candidate.name.as_str()).collect();
    let graders = Vec::from_iter(graders(&suite).map(GraderSpec::name).collect::<BTreeSet<_>>());
    let trials = suite.tasks.len() * names.len() * suite.repetitions as usize;
    if console.is_json() {
        for task in &suite.tasks {
            console.record(
                "eval_task",
                &json!({
                    "id": task.id, "input": task.input, "reference": task.reference, "fields": task.fields,
                }),
            );
        }
        console.record(
            "suite",
            &json!({
                "name": suite.name, "tasks": suite.tasks.len(), "candidates": names, "graders": graders,
                "repetitions": suite.repetitions, "trials": trials,
            }),
        );
        return Ok(Status::Completed);
    }
    let columns = suite.tasks.iter().flat_map(|task| task.fields.keys().map(String::as_str)).collect::<BTreeSet<_>>();
    let tasks = view::count(suite.tasks.len(), "task");
    let trials = view::count(trials, "trial");
    console.print(Tone::Good, &format!("{} is valid: {tasks}, {trials}", suite.name));
    for (title, items) in [("candidates", names), ("graders", graders), ("other columns", Vec::from_iter(columns))] {
        if !items.is_empty() {
            console.print(Tone::Plain, &format!("{title}: {}", items.join(", ")));
        }
    }
    Ok(Status::Completed)
}

pub(super) async fn run(args: args::Run, common: &Common, console: &mut Console) -> Result<Status, Failure> {
    let host = Host::load(common)?;
    let mut suite = Suite::load(&args.suite).await?;
    suite.repetitions = args.repetitions.unwrap_or(suite.repetitions);
    suite.concurrency = args.concurrency.map_or(suite.concurrency, Into::into);
    suite.candidates = candidates::with_models(&suite, &args.model)?;
    let chosen = candidates::chosen(&suite.candidates, &args.candidate)?;

    let (mut eval, judges) = with_judge(&suite, &host).await?;
    eval.check().await?;
    for model in judges {
        let verified = async { host.client(model.as_deref()).await?.verify().await.map_err(Failure::of_setup) };
        verified.await.map_err(|failure| failure.about("the judge"))?;
    }
    let folder = match &args.out {
        Some(folder) => folder.clone(),
        None => home::create(&host.home).map(|()| host.home.join("evals").join(new_name(&suite.name)))?,
    };
    let factory = CandidateFactory::new(host, args.sandbox)?;
    for candidate in chosen {
        eval = factory.enter(eval, candidate, &suite, console).await?;
    }
    if args.out.is_none() {
        console.note(Tone::Quiet, &format!("to resume this run, add --out {}", folder.display()));
    }
    drive(eval, &folder, false, console).await
}

/// A folder's name that sorts by time.
fn new_name(suite: &str) -> String {
    let name: String = suite.chars().take(40).map(|it| if it.is_ascii_alphanumeric() { it } else { '-' }).collect();
    let time = Timestamp::now().to_string().replace(['-', ':'], "").replace('T', "-");
    format!("{time:.15}-{name}-{:.4}", Unique::random().to_string())
}

pub(super) async fn grade(
    folder: &Path,
    suite: Option<PathBuf>,
    common: &Common,
    console: &mut Console,
) -> Result<Status, Failure> {
    let file = match suite {
        Some(file) => file,
        None => Run::open(folder).await?.suite_file().map(Path::to_owned).ok_or_else(|| {
            Failure::usage(
                "input.invalid_flag",
                "this run's suite was not loaded from a file; name a suite file with --suite",
            )
        })?,
    };
    let (eval, _) = with_judge(&Suite::load(file).await?, &Host::load(common)?).await?;
    drive(eval, folder, true, console).await
}

async fn drive(eval: Eval<'_>, folder: &Path, only_grades: bool, console: &mut Console) -> Result<Status, Failure> {
    let signals = Signals::listen()?;
    let stop = Cancellation::new();
    let started = Instant::now();
    signals.direct_to(&stop);
    let mut fresh = 0;
    let eval = eval.cancellation(stop.clone()).on_progress(|progress| {
        fresh += u32::from(progress.trial.is_some());
        view::progress(progress, started.elapsed().checked_div(fresh), console);
    });
    let run = if only_grades { eval.grade(folder).await? } else { eval.run(folder).await? };
    let passed = view::results(&run, console);
    if stop.is_cancelled() {
        console.note(Tone::Warning, &format!("stopped; the results so far are saved in {}", folder.display()));
        return Ok(signals.blame(Status::Cancelled));
    }
    console.note(Tone::Quiet, &format!("report: {}", folder.join("report.html").display()));
    Ok(if passed { Status::Completed } else { Status::Failed })
}

//! `keelwork eval inspect`, `compare` and `calibrate`, which only read.

use std::collections::HashMap;
use std::path::Path;

use keelwork_evals::{Calibration, Comparison, Conclusion, Mismatch, Run};
use keelwork_support::spelling::suggestion;

use super::args::{Compare, Inspect};
use super::view;
use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};

pub(super) async fn inspect(args: Inspect, console: &mut Console) -> Result<Status, Failure> {
    let run = Run::open(&args.run).await?;
    if args.task.is_none() && args.candidate.is_none() && !args.failed {
        view::results(&run, console);
        return Ok(Status::Completed);
    }
    let tasks: HashMap<_, _> = run.tasks().into_iter().map(|task| (task.id.clone(), task)).collect();
    if let Some(name) = args.candidate.as_deref().filter(|name| !run.candidates().contains(name)) {
        let message = format!("the run has no candidate `{name}`; {}", suggestion(name, run.candidates()));
        return Err(Failure::usage("input.unknown_candidate", message));
    }
    if let Some(id) = &args.task
        && !tasks.contains_key(id)
        && run.trials().iter().all(|trial| trial.id != *id)
    {
        let meant = keelwork_support::spelling::closest(id, tasks.keys().map(String::as_str));
        let advice = meant.map_or("see its report".into(), |meant| format!("did you mean `{meant}`?"));
        return Err(Failure::usage("input.unknown_task", format!("the run has no task or trial `{id}`; {advice}")));
    }
    let chosen = run.trials().iter().filter(|trial| {
        args.task.as_ref().is_none_or(|id| [&trial.task, &trial.id].contains(&id))
            && args.candidate.as_ref().is_none_or(|name| *name == trial.candidate)
            && !(args.failed && trial.passed == Some(true))
    });
    let chosen: Vec<_> = chosen.collect();
    chosen.iter().for_each(|trial| view::transcript(&tasks[&trial.task], trial, console));
    if chosen.is_empty() {
        console.note(Tone::Quiet, "no trial matches these filters");
    }
    Ok(Status::Completed)
}

/// The names of the baseline and the candidate of each comparison that the flags ask for.
fn pairs<'a>(args: &'a Compare, before: &'a Run, after: &'a Run) -> Result<Vec<(&'a str, &'a str)>, Failure> {
    let old = before.candidates();
    let is_one_run = args.after.is_none();
    let new = args.candidate.as_deref().map_or_else(|| after.candidates(), |name| vec![name]);
    let shares_a_name = !is_one_run && new.iter().any(|name| old.contains(name));
    let pairs = new.into_iter().filter_map(|name| {
        let baseline = match args.baseline.as_deref() {
            Some(baseline) => baseline,
            None if shares_a_name => old.iter().copied().find(|old| *old == name)?,
            None if args.candidate.is_some() => old.iter().copied().find(|old| *old != name)?,
            None => old.first().copied()?,
        };
        (!is_one_run || baseline != name).then_some((baseline, name))
    });
    Some(pairs.collect::<Vec<_>>())
        .filter(|pairs| !pairs.is_empty())
        .ok_or_else(|| Failure::usage("input.invalid_flag", "a comparison needs two candidates; name a second run"))
}

pub(super) async fn compare(args: Compare, console: &mut Console) -> Result<Status, Failure> {
    let before = Run::open(&args.before).await?;
    let after = match &args.after {
        Some(folder) => &Run::open(folder).await?,
        None => &before,
    };
    let mut status = Status::Completed;
    for (index, (baseline, candidate)) in pairs(&args, &before, after)?.into_iter().enumerate() {
        let comparison = Comparison::new((&before, baseline), (after, candidate))?;
        let is_doubtful = comparison.unpaired.iter().any(|task| task.reason == Mismatch::Ungraded);
        let is_worse = comparison.conclusion == Conclusion::Worse;
        if comparison.pairs.is_empty() || (args.fail_if_worse && (is_worse || is_doubtful)) {
            status = Status::Failed;
        }
        if console.is_json() {
            console.record("comparison", &comparison);
            continue;
        }
        if index > 0 {
            console.print(Tone::Plain, "");
        }
        show_comparison(&comparison, [&before, after], console);
    }
    Ok(status)
}

fn show_comparison(it: &Comparison, [before, after]: [&Run; 2], console: &mut Console) {
    let side = |role: &str, name: &str, run: &Run, rate| {
        [role.into(), name.into(), run.folder().display().to_string(), view::rate(rate)]
    };
    let sides = [
        ["", "name", "run", "fulfilled (95% interval)"].map(String::from),
        side("baseline", &it.baseline, before, it.baseline_rate),
        side("candidate", &it.candidate, after, it.candidate_rate),
    ];
    view::print_table(&sides, console);
    let mut moved: Vec<_> = it.pairs.iter().filter(|pair| pair.difference() != 0.0).collect();
    moved.sort_by(|a, b| a.difference().total_cmp(&b.difference()));
    if !moved.is_empty() {
        let rows = moved.iter().map(|pair| {
            let way = if pair.difference() > 0.0 { "better" } else { "worse" };
            [pair.task.clone(), pair.baseline.to_string(), pair.candidate.to_string(), way.into()]
        });
        let head = ["task", "baseline", "candidate", ""].map(String::from);
        console.print(Tone::Plain, "");
        view::print_table(&Vec::from_iter([head].into_iter().chain(rows)), console);
    }
    console.print(Tone::Plain, "");
    for task in &it.unpaired {
        console
            .print_spans(&[(Tone::Warning, "left out: "), (Tone::Plain, &format!("{}: {}", task.task, task.reason))]);
    }
    let tone = match it.conclusion {
        Conclusion::Better => Tone::Good,
        Conclusion::Worse => Tone::Bad,
        Conclusion::Unclear => Tone::Plain,
    };
    console.print(tone, &it.to_string());
}

pub(super) async fn calibrate(
    folder: &Path,
    labels: &Path,
    grader: Option<String>,
    console: &mut Console,
) -> Result<Status, Failure> {
    let run = Run::open(folder).await?;
    let graders = grader.as_deref().map_or_else(|| run.judges(), |name| vec![name]);
    if graders.is_empty() {
        return Err(Failure::usage("input.unknown_grader", "the run has no judge; name a grader with --grader"));
    }
    let mut status = Status::Completed;
    for grader in graders {
        let calibration = run.calibrate(grader, labels).await?;
        if calibration.agreement.is_none() {
            status = Status::Failed;
        }
        if console.is_json() {
            console.record("calibration", &calibration);
        } else {
            show_calibration(&calibration, console);
        }
    }
    Ok(status)
}

fn show_calibration(it: &Calibration, console: &mut Console) {
    let kappa = it.kappa.map_or("undefined".into(), |kappa| format!("{kappa:.2}"));
    console
        .print(Tone::Strong, &format!("{}: agreement {}, Cohen's kappa {kappa}", it.grader, view::rate(it.agreement)));
    let rows = [
        ["", "labelled pass", "labelled fail"].map(String::from),
        ["graded pass".into(), it.both_passed.to_string(), it.false_passes.len().to_string()],
        ["graded fail".into(), it.false_fails.len().to_string(), it.both_failed.to_string()],
    ];
    view::print_table(&rows, console);
    for (what, trials) in
        [("graded pass but labelled fail", &it.false_passes), ("graded fail but labelled pass", &it.false_fails)]
    {
        trials.iter().for_each(|trial| console.print(Tone::Plain, &format!("{what}: {trial}")));
    }
    if it.ungraded + it.unlabelled > 0 {
        let note = format!("left out: {} with no verdict, {} with no label", it.ungraded, it.unlabelled);
        console.print(Tone::Warning, &note);
    }
}

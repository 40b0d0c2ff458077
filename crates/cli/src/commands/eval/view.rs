//! Progress, results and transcripts, for a terminal or as JSON.

use std::time::Duration;

use keelwork_evals::{CandidateSummary, Estimate, Progress, Run, Step, Task, Trial, Verdict};
use serde_json::{Value, json};

use crate::terminal::{Console, Tone, columns, shield, table};

const BAR_CELLS: usize = 24;
const UNKNOWN: &str = "-";

pub(super) fn count(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn rate(rate: Option<Estimate>) -> String {
    rate.map_or(UNKNOWN.into(), |rate| rate.to_string())
}

fn seconds(ms: Option<u64>) -> String {
    ms.map_or(UNKNOWN.into(), |ms| format!("{:.2} s", ms as f64 / 1000.0))
}

fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Pass => Tone::Good,
        Verdict::Fail => Tone::Bad,
        Verdict::Ungraded | Verdict::Error => Tone::Warning,
    }
}

/// Prints `rows` in columns, the first as their heading.
pub(super) fn print_table<const N: usize>(rows: &[[String; N]], console: &mut Console) {
    for (index, line) in table(rows).iter().enumerate() {
        console.print(if index == 0 { Tone::Strong } else { Tone::Plain }, line);
    }
}

fn title(trial: &Trial) -> String {
    let repetition = if trial.repetition > 1 { format!(" #{}", trial.repetition) } else { String::new() };
    format!("{}{repetition} · {}", trial.task, trial.candidate)
}

/// A line for the trial that has ended, under which a terminal shows a bar. `pace` is the time for each trial so far.
pub(super) fn progress(
    Progress { done, total, trial, .. }: Progress<'_>,
    pace: Option<Duration>,
    console: &mut Console,
) {
    if console.is_json() {
        trial.into_iter().for_each(|trial| console.record("trial", trial));
        return;
    }
    if let Some(trial) = trial {
        let why = trial.faults().into_iter().next().filter(|_| trial.passed != Some(true));
        let why = why.map(|why| format!("  {}", shield::line(&why, 160))).unwrap_or_default();
        let verdict = format!("{:<9}", trial.verdict());
        console.note_spans(&[(tone(trial.verdict()), &verdict), (Tone::Plain, &title(trial)), (Tone::Quiet, &why)]);
    }
    let filled = done * BAR_CELLS / total.max(1);
    let left = pace.map(|pace| match (pace.as_secs_f64() * (total - done) as f64).ceil() {
        seconds if seconds < 120.0 => format!(", about {seconds} s left"),
        seconds => format!(", about {:.0} min left", seconds / 60.0),
    });
    let bar = "█".repeat(filled);
    let rest = "░".repeat(BAR_CELLS - filled);
    let left = left.unwrap_or_default();
    console.show_passing(&format!("{bar}{rest} {done}/{total}{left}"));
}

/// Prints the run's figures, and says whether it passed.
pub(super) fn results(run: &Run, console: &mut Console) -> bool {
    let summary = run.summary();
    if console.is_json() {
        let mut line = json!(summary);
        line["folder"] = run.folder().to_string_lossy().into();
        console.record("summary", &line);
        return summary.passed;
    }
    let head = ["candidate", "passed", "fulfilled (95% interval)", "completed", "p50", "p95", "cost"].map(String::from);
    let row = |it: &CandidateSummary| {
        [
            it.name.clone(),
            format!("{}/{}", it.trials.passed, it.trials.passed + it.trials.failed),
            rate(it.pass_rate),
            rate(it.completion_rate).split(' ').next().unwrap_or_default().to_owned(),
            seconds(it.latency_p50_ms),
            seconds(it.latency_p95_ms),
            it.cost_usd.map_or(UNKNOWN.into(), |cost| cost.to_string()),
        ]
    };
    print_table(&Vec::from_iter([head].into_iter().chain(summary.candidates.iter().map(row))), console);
    for candidate in &summary.candidates {
        let tries = candidate
            .tries
            .iter()
            .filter(|it| it.k > 1 && it.k == summary.repetitions)
            .map(|it| format!("pass@{k} {:.3}, pass^{k} {:.3}", it.pass_at_k, it.pass_all_k, k = it.k));
        let metrics = candidate.graders.iter().flat_map(|grader| {
            grader.metrics.iter().map(|(metric, value)| format!("{}.{metric} {value:.3}", grader.name))
        });
        let figures: Vec<_> = tries.chain(metrics).collect();
        if !figures.is_empty() {
            console.print(Tone::Plain, &format!("{}: {}", candidate.name, figures.join(", ")));
        }
        for grader in candidate.graders.iter().filter(|grader| grader.errors > 0) {
            let name = &grader.name;
            let trials = count(grader.errors, "trial");
            console.print(Tone::Warning, &format!("{}: the grader {name} has no verdict on {trials}", candidate.name));
        }
    }
    for (name, gaps) in summary.candidates.iter().filter_map(|it| Some((&it.name, it.trials.gaps()?))) {
        console.print_spans(&[(Tone::Warning, "incomplete: "), (Tone::Plain, &format!("{name}: {gaps}"))]);
    }
    for gate in &summary.gates {
        let lead = if gate.passed { (Tone::Good, "gate passed: ") } else { (Tone::Bad, "gate failed: ") };
        console.print_spans(&[lead, (Tone::Plain, &gate.to_string())]);
    }
    summary.passed
}

pub(super) fn transcript(task: &Task, trial: &Trial, console: &mut Console) {
    if console.is_json() {
        return console.record("trial", trial);
    }
    let verdict = trial.verdict();
    let heading = format!(" {}", title(trial));
    let id = format!("  {}", trial.id);
    console.print_spans(&[(tone(verdict), verdict.as_str()), (Tone::Strong, &heading), (Tone::Quiet, &id)]);
    // Every line of a text is indented, so that none can pass for a heading or a verdict.
    let mut entry = |tone, label: &str, text: &str| {
        let text = text.trim_end().replace('\n', &format!("\n{:14}", ""));
        console.print_spans(&[(tone, &format!("  {label:<11} ")), (Tone::Plain, &text)]);
    };
    entry(Tone::Quiet, "input", &task.input);
    task.reference.iter().for_each(|it: &Value| entry(Tone::Quiet, "reference", &it.to_string()));
    trial.error.iter().for_each(|error| entry(Tone::Warning, "not run", &error.to_string()));
    if let Some(output) = &trial.output {
        for step in &output.steps {
            match step {
                Step::Model(said) if !said.text.is_empty() && said.text != output.reply => {
                    entry(Tone::Quiet, "model", &said.text);
                }
                Step::Tool(call) => {
                    entry(Tone::Quiet, "call", &format!("{} {}", call.tool, call.arguments));
                    entry(Tone::Quiet, &call.status_name(), &shield::line(&call.result, 4 * columns()));
                }
                Step::Model(_) => {}
            }
        }
        entry(Tone::Quiet, "reply", &output.reply);
        let detail = output.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        entry(Tone::Quiet, "turn", &format!("{} in {}{detail}", output.status, seconds(output.latency_ms)));
    }
    trial.changes.iter().for_each(|(path, change)| entry(Tone::Quiet, &format!("{change:?}").to_lowercase(), path));
    for grading in &trial.gradings {
        entry(
            tone(grading.verdict()),
            grading.verdict().as_str(),
            &format!("{}: {}", grading.grader, grading.reason()),
        );
    }
    console.print(Tone::Plain, "");
}

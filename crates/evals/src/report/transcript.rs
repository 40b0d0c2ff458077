//! The report's tasks, each with its trials.

use super::markup::{Markup, markup};
use super::{duration, plain};
use crate::{Step, Trial, output::cut, run::TaskRecord};

/// The most bytes that the page shows of one text.
const MAX_SHOWN_BYTES: usize = 16 << 10;

pub(super) fn badge(verdict: &str) -> Markup {
    markup!(r#"<span class="badge {0}">{0}</span>"#, verdict)
}

fn entry(title: Markup, text: &str) -> Markup {
    let mut text = text.to_owned();
    cut(&mut text, MAX_SHOWN_BYTES);
    let text =
        if text.is_empty() { markup!(r#"<span class="note">empty</span>"#) } else { markup!("<pre>\n{}</pre>", text) };
    markup!("<dt>{}</dt><dd>{}</dd>", title, text)
}

pub(super) fn task(index: usize, task: &TaskRecord, trials: &[Trial], repetitions: u32) -> Markup {
    let reference = task.reference.iter().map(|reference| entry(markup!("Reference"), &plain(reference)));
    let asked: Markup = [entry(markup!("Input"), &task.input)].into_iter().chain(reference).collect();
    let trials: Markup = trials.iter().map(|it| trial(it, repetitions)).collect();
    markup!(r#"<article id="task-{}"><h3>{}</h3><dl>{}</dl>{}</article>"#, index, task.id, asked, trials)
}

fn trial(trial: &Trial, repetitions: u32) -> Markup {
    let mut facts = Vec::new();
    let mut entries = Vec::new();
    facts.extend((repetitions > 1).then(|| format!("try {}", trial.repetition)));
    entries.extend(trial.error.iter().map(|error| entry(markup!("Not run"), &error.to_string())));
    if let Some(output) = &trial.output {
        facts.push(format!("turn {}", output.status));
        facts.extend(output.latency_ms.map(duration));
        facts.extend(output.usage.map(|usage| format!("{} tokens", usage.input.saturating_add(usage.output))));
        facts.extend(output.cost_usd.map(|cost| cost.to_string()));
        for (index, step) in output.steps.iter().enumerate() {
            match step {
                Step::Model(said) if said.text.is_empty() => {}
                Step::Model(said) if index + 1 == output.steps.len() && said.text == output.reply => {}
                Step::Model(said) => entries.push(entry(markup!("Model"), &said.text)),
                Step::Tool(call) => {
                    entries.push(entry(markup!("Call"), &format!("{} {}", call.tool, call.arguments)));
                    entries.push(entry(markup!("Result {}", badge(&call.status_name())), &call.result));
                }
            }
        }
        entries.push(entry(markup!("Reply"), &output.reply));
        entries.extend(output.retrieved.iter().map(|ids| entry(markup!("Retrieved"), &ids.join(", "))));
        entries.extend(output.detail.iter().map(|detail| entry(markup!("Ending"), detail)));
    }
    if !trial.changes.is_empty() {
        let changes =
            trial.changes.iter().map(|(path, change)| format!("{} {path}", plain(&serde_json::json!(change))));
        entries.push(entry(markup!("Files"), &changes.collect::<Vec<_>>().join("\n")));
    }
    entries.extend(
        trial.gradings.iter().map(|it| entry(markup!("{} {}", it.grader, badge(it.verdict().as_str())), it.reason())),
    );
    markup!(
        r#"<details{}><summary>{} <b>{}</b> <span class="note">{}</span></summary><dl>{}</dl><p class="note">{}</p></details>"#,
        if trial.passed == Some(true) { "" } else { " open" },
        badge(trial.verdict().as_str()),
        trial.candidate,
        facts.join(" · "),
        Markup::from_iter(entries),
        trial.id,
    )
}

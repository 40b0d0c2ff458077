//! A run as one web page.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::markup::{Markup, markup};
use super::transcript::{self, badge};
use super::{charts, duration, plain};
use crate::stats::percent;
use crate::summary::tally;
use crate::{CandidateSummary, Comparison, Run, Summary};

const UNKNOWN: &str = "–";

impl Run {
    /// A page with the figures, charts and every transcript. It runs no script and loads nothing.
    pub fn to_html(&self) -> String {
        let summary = self.summary();
        let tasks = self.by_task().enumerate();
        let tasks = tasks.map(|(index, (task, trials))| transcript::task(index, task, trials, summary.repetitions));
        let body = [
            heading(&summary),
            self.differences(),
            charts::all(self, &summary),
            self.grid(),
            figures(&summary),
            settings(&summary),
            markup!("<h2>Transcripts</h2>{}", tasks.collect::<Markup>()),
        ];
        markup!(
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{} · evaluation</title><style>{}</style></head>
<body><main>{}</main></body></html>
"#,
            summary.suite,
            Markup::trusted(format_args!("{}", include_str!("style.css"))),
            Markup::from_iter(body),
        )
        .into_string()
    }

    /// Each later candidate against the first.
    fn differences(&self) -> Markup {
        let names = self.candidates();
        let [first, others @ ..] = &names[..] else { return Markup::default() };
        let compared = others.iter().filter_map(|other| Comparison::new((self, first), (self, other)).ok());
        let lines = compared.map(|it| markup!("<p><b>{}</b> against <b>{}</b>: {}</p>", it.candidate, it.baseline, it));
        lines.collect()
    }

    /// Tasks by candidates.
    fn grid(&self) -> Markup {
        let names = self.candidates();
        let planned = self.manifest.repetitions;
        let rows = self.by_task().enumerate().map(|(index, (task, trials))| {
            let cells = names.iter().map(|name| {
                let tally = tally(trials, |trial| trial.passed.filter(|_| trial.candidate == *name));
                let class = match tally.passed {
                    _ if tally.total < planned => "ungraded",
                    0 => "fail",
                    passed if passed == planned => "pass",
                    _ => "mixed",
                };
                let text = match (planned, planned - tally.total) {
                    (_, open) if open == planned => "no verdict".to_owned(),
                    (1, _) => class.to_owned(),
                    (_, 0) => tally.to_string(),
                    (_, open) => format!("{tally}, {open} open"),
                };
                markup!(r#"<td><span class="badge {}">{}</span></td>"#, class, text)
            });
            markup!(r##"<tr><th><a href="#task-{}">{}</a></th>{}</tr>"##, index, task.id, cells.collect::<Markup>())
        });
        table("Tasks", &names, rows.collect())
    }
}

fn table(title: &str, names: &[&str], rows: Markup) -> Markup {
    let head: Markup = names.iter().map(|name| markup!("<th>{}</th>", name)).collect();
    markup!(
        r#"<h2>{}</h2><div class="table"><table><thead><tr><td></td>{}</tr></thead><tbody>{}</tbody></table></div>"#,
        title,
        head,
        rows
    )
}

fn heading(summary: &Summary) -> Markup {
    let state = match (summary.complete, summary.passed) {
        (false, _) => markup!(r#"<span class="badge ungraded">incomplete</span>"#),
        _ if summary.gates.is_empty() => markup!(r#"<span class="badge">complete</span>"#),
        (_, true) => markup!(r#"<span class="badge pass">gates passed</span>"#),
        (_, false) => markup!(r#"<span class="badge fail">gate failed</span>"#),
    };
    let count = |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let facts = [
        count(summary.tasks, "task"),
        count(summary.candidates.len(), "candidate"),
        count(summary.repetitions as usize, "repetition"),
        format!("{:.16} UTC", summary.created.to_string().replace('T', " ")),
    ];
    let gaps = summary.candidates.iter().filter_map(|it| Some((&it.name, it.trials.gaps()?)));
    let gaps =
        gaps.map(|(name, gaps)| markup!(r#"<li><span class="badge ungraded">open</span> {}: {}</li>"#, name, gaps));
    let gates =
        summary.gates.iter().map(|it| markup!("<li>{} {}</li>", badge(if it.passed { "pass" } else { "fail" }), it));
    let checks: Markup = gaps.chain(gates).collect();
    markup!(r#"<h1>{} {}</h1><p class="note">{}</p><ul>{}</ul>"#, summary.suite, state, facts.join(" · "), checks)
}

fn figures(summary: &Summary) -> Markup {
    let mut rows = Vec::new();
    let mut row = |title: &str, cell: &dyn Fn(&CandidateSummary) -> Option<String>| {
        let cells: Vec<_> = summary.candidates.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            let cells = cells.iter().map(|cell| markup!("<td>{}</td>", cell.as_deref().unwrap_or(UNKNOWN)));
            rows.push(markup!("<tr><th>{}</th>{}</tr>", title, cells.collect::<Markup>()));
        }
    };
    row("Fulfilled", &|it| Some(format!("{} of {}", it.trials.passed, it.trials.passed + it.trials.failed)));
    row("Completed, not fulfilled", &|it| Some(it.trials.completed_but_failed.to_string()));
    row("Fulfilled, not completed", &|it| Some(it.trials.passed_but_not_completed.to_string()));
    for (index, grader) in summary.candidates.iter().take(1).flat_map(|it| it.graders.iter().enumerate()) {
        let name = &grader.name;
        row(&format!("Grader {name}"), &|it| it.graders[index].pass_rate.map(|rate| percent(rate.value)));
        row(&format!("{name}: errors"), &|it| Some(it.graders[index].errors).filter(|n| *n > 0).map(|n| n.to_string()));
        row(&format!("{name}: cost"), &|it| it.graders[index].cost_usd.map(|cost| cost.to_string()));
        let metrics = summary.candidates.iter().flat_map(|it| it.graders[index].metrics.keys());
        for metric in BTreeSet::from_iter(metrics) {
            row(&format!("{name}: {metric}"), &|it| it.graders[index].metrics.get(metric).map(|it| format!("{it:.3}")));
        }
    }
    row("Latency, median", &|it| it.latency_p50_ms.map(duration));
    row("Latency, 95th percentile", &|it| it.latency_p95_ms.map(duration));
    row("Tokens in, out", &|it| it.usage.map(|usage| format!("{}, {}", usage.input, usage.output)));
    row("Cost", &|it| Some(it.cost_usd.map_or("not known".into(), |cost| cost.to_string())));
    table("Figures", &names(summary), rows.into_iter().collect())
}

fn names(summary: &Summary) -> Vec<&str> {
    summary.candidates.iter().map(|it| it.name.as_str()).collect()
}

fn settings(summary: &Summary) -> Markup {
    let of = |it: &CandidateSummary| match it.settings.clone() {
        Value::Null => Map::new(),
        Value::Object(settings) => settings,
        other => Map::from_iter([("settings".to_owned(), other)]),
    };
    let all: Vec<_> = summary.candidates.iter().map(of).collect();
    let keys: BTreeSet<_> = all.iter().flat_map(Map::keys).collect();
    let rows = keys.iter().map(|key| {
        let cells = all.iter().map(|it| markup!("<td>{}</td>", it.get(*key).map_or(UNKNOWN.into(), plain)));
        markup!("<tr><th>{}</th>{}</tr>", key, cells.collect::<Markup>())
    });
    if keys.is_empty() { Markup::default() } else { table("Settings", &names(summary), rows.collect()) }
}

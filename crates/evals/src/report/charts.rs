//! The report's charts. They are HTML and CSS, so that their text keeps its size on any screen.

use super::duration;
use super::markup::{Markup, markup};
use crate::stats::percent;
use crate::{CandidateSummary, Estimate, Run, Summary};

/// The most dots in a row of the latency chart.
const MAX_DOTS: usize = 200;

fn at(share: f64) -> String {
    format!("{:.2}%", share.clamp(0.0, 1.0) * 100.0)
}

fn row(label: &str, figure: &str, marks: Markup) -> Markup {
    markup!(r#"<div class="row"><span>{}</span><b>{}</b><div class="track">{}</div></div>"#, label, figure, marks)
}

fn chart(title: &str, note: &str, rows: Markup, axis: [String; 3]) -> Markup {
    let ticks: Markup = axis.iter().map(|tick| markup!("<span>{}</span>", tick)).collect();
    markup!(
        r#"<figure><h3>{}</h3><p class="note">{}</p>{}<div class="axis">{}</div></figure>"#,
        title,
        note,
        rows,
        ticks
    )
}

fn shares() -> [String; 3] {
    [0.0, 0.5, 1.0].map(percent)
}

fn bar(class: &str, share: f64) -> Markup {
    markup!(r#"<i class="{}" style="width:{}"></i>"#, class, at(share))
}

fn estimate(name: &str, rate: Option<Estimate>) -> Markup {
    let Some(rate) = rate else { return row(name, "no verdicts", Markup::default()) };
    let range = markup!(r#"<i class="range" style="left:{};width:{}"></i>"#, at(rate.low), at(rate.high - rate.low));
    row(name, &rate.to_string(), markup!("{}{}", bar("bar", rate.value), range))
}

pub(super) fn all(run: &Run, summary: &Summary) -> Markup {
    let each = |draw: &dyn Fn(&CandidateSummary) -> Markup| summary.candidates.iter().map(draw).collect::<Markup>();
    let passed = each(&|it| estimate(&it.name, it.pass_rate));
    let completed = each(&|it| estimate(&it.name, it.completion_rate));
    let tries = each(&|it| if summary.repetitions > 1 { tries(it) } else { Markup::default() });
    markup!(
        r#"<div class="charts">{}{}{}</div><div class="charts">{}</div>"#,
        chart("Request fulfilled", "The pass rate, with its 95% interval.", passed, shares()),
        chart("Turn completed", "The share of turns that ended with no error, limit or timeout.", completed, shares()),
        latency(run, summary),
        tries,
    )
}

fn tries(candidate: &CandidateSummary) -> Markup {
    let rows = candidate.tries.iter().map(|it| {
        let figure = format!("{} all, {} any", percent(it.pass_all_k), percent(it.pass_at_k));
        let bars = markup!("{}{}", bar("bar faint", it.pass_at_k), bar("bar", it.pass_all_k));
        row(&format!("k = {}", it.k), &figure, bars)
    });
    let note = "Solid: all k tries pass (pass^k). Faint: at least one passes (pass@k).";
    chart(&format!("{} over k tries", candidate.name), note, rows.collect(), shares())
}

fn latency(run: &Run, summary: &Summary) -> Markup {
    let timed = || run.trials.iter().filter_map(|trial| Some((trial.output.as_ref()?.latency_ms?, trial)));
    let most = timed().map(|(ms, _)| ms).max().unwrap_or(0).max(2);
    let rows = summary.candidates.iter().map(|candidate| {
        let mut own: Vec<_> = timed().filter(|(_, trial)| trial.candidate == candidate.name).collect();
        own.sort_by_key(|(ms, _)| std::cmp::Reverse(*ms));
        let dots = own.iter().step_by(own.len().div_ceil(MAX_DOTS).max(1)).map(|(ms, trial)| {
            let class = trial.verdict();
            let left = at(*ms as f64 / most as f64);
            markup!(r#"<i class="dot {}" style="left:{}" title="{}: {}"></i>"#, class, left, trial.task, duration(*ms))
        });
        let median = candidate.latency_p50_ms.map(|ms| format!("median {}", duration(ms)));
        row(&candidate.name, &median.unwrap_or_default(), dots.collect())
    });
    chart(
        "Latency",
        "Each trial: a dot if it passed, a ring if not.",
        rows.collect(),
        [0, most / 2, most].map(duration),
    )
}

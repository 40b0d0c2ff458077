//! Each metric, and what adds to it.

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};

use crate::{fields::Fields, pipeline::Pipeline};

pub(crate) const PURPOSE: &str = "keelwork.purpose";
const ERROR: &str = "error.type";
const PROVIDER: &str = "gen_ai.provider.name";
const MODEL: &str = "gen_ai.request.model";
const TOOL: &str = "gen_ai.tool.name";
const STATUS: &str = "keelwork.tool.status";
const BILLED: [&str; 3] = [PROVIDER, MODEL, PURPOSE];

pub(crate) struct Instruments {
    pub(crate) pipeline: Pipeline,
    token_usage: Histogram<u64>,
    attempt_duration: Histogram<f64>,
    first_chunk: Histogram<f64>,
    turn_duration: Histogram<f64>,
    call_duration: Histogram<f64>,
    task_duration: Histogram<f64>,
    tokens: Counter<u64>,
    cost: Counter<f64>,
    turns: Counter<u64>,
    calls: Counter<u64>,
    refusals: Counter<u64>,
    approvals: Counter<u64>,
    unknown: Counter<u64>,
    reconciled: Counter<u64>,
}

/// The conventions' bucket boundaries are geometric series.
fn series(first: f64, ratio: f64, length: i32) -> Vec<f64> {
    (0..length).map(|place| first * ratio.powi(place)).collect()
}

impl Instruments {
    pub(crate) fn new(meter: &Meter, pipeline: Pipeline) -> Self {
        let seconds = |name: &'static str, about: &'static str, boundaries| {
            meter.f64_histogram(name).with_unit("s").with_description(about).with_boundaries(boundaries).build()
        };
        let counter = |name: &'static str, unit: &'static str, about: &'static str| {
            meter.u64_counter(name).with_unit(unit).with_description(about).build()
        };
        let short = || series(0.01, 2.0, 14);
        let long = || series(0.1, 2.0, 13);
        let token_usage = meter.u64_histogram("gen_ai.client.token.usage").with_boundaries(series(1.0, 4.0, 14));
        let cost = meter.f64_counter("keelwork.cost").with_unit("{USD}");
        Self {
            pipeline,
            token_usage: token_usage.with_unit("{token}").with_description("Tokens of a model call").build(),
            attempt_duration: seconds("gen_ai.client.operation.duration", "Time of a model attempt", short()),
            first_chunk: seconds(
                "gen_ai.client.operation.time_to_first_chunk",
                "Time to a reply's first text",
                short(),
            ),
            turn_duration: seconds("gen_ai.invoke_agent.duration", "Time of a stretch of work on a turn", long()),
            call_duration: seconds("gen_ai.execute_tool.duration", "Time of a tool's run", short()),
            task_duration: seconds("keelwork.task.duration", "Time of a task's run", long()),
            tokens: counter("keelwork.tokens", "{token}", "Tokens, by the kind that they are billed as"),
            cost: cost.with_description("Cost of model calls at the configured prices").build(),
            turns: counter("keelwork.turns", "{turn}", "Stored endings of turns"),
            calls: counter("keelwork.tool.calls", "{call}", "Stored results of tool calls"),
            refusals: counter("keelwork.refusals", "{refusal}", "Refusals by the gate, a model or an admission hook"),
            approvals: counter("keelwork.approvals", "{approval}", "Approvals asked for, decided and cancelled"),
            unknown: counter(
                "keelwork.tool.unknown_outcomes",
                "{call}",
                "Calls that may or may not have had an effect",
            ),
            reconciled: counter("keelwork.tool.reconciled", "{call}", "Unknown outcomes that were settled"),
        }
    }

    /// A `chat` span has closed.
    pub(crate) fn attempt(&self, span: &Fields, seconds: f64) {
        let operation = "gen_ai.operation.name";
        let labels =
            span.labels(&[operation, PROVIDER, MODEL, "gen_ai.response.model", "server.address", "server.port"]);
        self.attempt_duration.record(seconds, &[labels.clone(), span.labels(&[ERROR])].concat());
        if let Some(seconds) = span.amount("gen_ai.response.time_to_first_chunk") {
            self.first_chunk.record(seconds, &labels);
        }
        if span.text("gen_ai.response.finish_reasons") == Some("content_filter") {
            self.refusal("model", span.labels(&[PROVIDER, MODEL]));
        }
        self.spent(span);

        let usage = |name: &str| span.count(&format!("gen_ai.usage.{name}_tokens"));
        let Some((input, output)) = usage("input").zip(usage("output")) else { return };
        for (kind, tokens) in [("input", input), ("output", output)] {
            self.token_usage.record(tokens, &with(labels.clone(), "gen_ai.token.type", kind));
        }
        let [read, written, reasoning] =
            ["cache_read.input", "cache_creation.input", "reasoning.output"].map(|name| usage(name).unwrap_or(0));
        // The kinds do not overlap, so their sum is the whole.
        let kinds = [
            ("input", input.saturating_sub(read).saturating_sub(written)),
            ("cache_read", read),
            ("cache_write", written),
            ("output", output.saturating_sub(reasoning)),
            ("reasoning", reasoning),
        ];
        for (kind, tokens) in kinds.into_iter().filter(|(_, tokens)| *tokens > 0) {
            self.tokens.add(tokens, &with(span.labels(&BILLED), "keelwork.token.kind", kind));
        }
    }

    /// A reply has been priced: by its model, or else by a budget.
    pub(crate) fn spent(&self, reply: &Fields) {
        if let Some(cost) = reply.amount("keelwork.cost_usd") {
            self.cost.add(cost, &reply.labels(&BILLED));
        }
    }

    /// An `invoke_agent` span has closed.
    pub(crate) fn turn(&self, span: &Fields, seconds: f64) {
        if span.is("keelwork.turn.replayed") {
            return;
        }
        self.turn_duration.record(seconds, &span.labels(&["gen_ai.agent.name", ERROR]));
        if span.text(ERROR) == Some("turn.refused") {
            self.refusal("admission", Vec::new());
        }
    }

    /// An `execute_tool` span has closed.
    pub(crate) fn call(&self, span: &Fields, seconds: f64) {
        if !span.is("keelwork.tool.declined") {
            self.call_duration.record(seconds, &span.labels(&[TOOL, "gen_ai.tool.type", ERROR]));
        }
    }

    /// A `task` span has closed.
    pub(crate) fn task(&self, span: &Fields, seconds: f64) {
        self.task_duration.record(seconds, &span.labels(&["keelwork.task.kind", ERROR]));
    }

    /// This process has committed an event to a journal.
    pub(crate) fn committed(&self, event: &Fields) {
        match event.text("message").unwrap_or_default() {
            "turn.ended" => self.turns.add(1, &event.labels(&["keelwork.turn.outcome", "keelwork.turn.limit", ERROR])),
            "tool.result" => {
                self.calls.add(1, &event.labels(&[TOOL, STATUS]));
                match event.text(STATUS) {
                    Some("refused") => self.refusal("gate", event.labels(&[TOOL, "keelwork.tool.refusal"])),
                    Some("unknown") => self.unknown.add(1, &event.labels(&[TOOL])),
                    _ => {}
                }
            }
            "tool.reconciled" => self.reconciled.add(1, &event.labels(&[STATUS])),
            kind if kind.starts_with("approval.") => self.approvals.add(1, &event.labels(&["keelwork.approval.state"])),
            _ => {}
        }
    }

    fn refusal(&self, by: &'static str, labels: Vec<KeyValue>) {
        self.refusals.add(1, &with(labels, "keelwork.refusal.by", by));
    }
}

fn with(mut labels: Vec<KeyValue>, name: &'static str, value: &'static str) -> Vec<KeyValue> {
    labels.push(KeyValue::new(name, value));
    labels
}

//! Each metric, and what adds to it.

use keelwork_support::trace::name;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};

use crate::{fields::Fields, pipeline::Pipeline};

const ERROR: &str = "error.type";
const PROVIDER: &str = "gen_ai.provider.name";
const MODEL: &str = "gen_ai.request.model";
const TOOL: &str = "gen_ai.tool.name";
const OPERATION: &str = "gen_ai.operation.name";
const BILLED: [&str; 3] = [PROVIDER, MODEL, name::PURPOSE];

pub(crate) struct Instruments {
    pub(crate) pipeline: Pipeline,
    usage: UsageInstruments,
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

/// The conventions' measures of tokens.
struct UsageInstruments {
    input_per_call: Histogram<u64>,
    output_per_call: Histogram<u64>,
    input: Counter<u64>,
    cache_read: Counter<u64>,
    cache_write: Counter<u64>,
    output: Counter<u64>,
    reasoning: Counter<u64>,
}

/// The last bucket boundaries of a turn's duration, in seconds.
const UP_TO_A_DAY: [f64; 7] = [900.0, 1800.0, 3600.0, 7200.0, 14_400.0, 43_200.0, 86_400.0];

/// The conventions' other boundaries are geometric series.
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
        let long = || [series(0.1, 2.0, 13), UP_TO_A_DAY.into()].concat();
        let per_call = |name: &'static str, about: &'static str| {
            let histogram = meter.u64_histogram(name).with_unit("{token}").with_description(about);
            histogram.with_boundaries(series(1.0, 4.0, 14)).build()
        };
        let used = |name: &'static str, about: &'static str| counter(name, "{token}", about);
        let cost = meter.f64_counter("keelwork.cost").with_unit("{USD}");
        Self {
            pipeline,
            usage: UsageInstruments {
                input_per_call: per_call("gen_ai.client.inference.operation.input_tokens", "Input tokens of a call"),
                output_per_call: per_call("gen_ai.client.inference.operation.output_tokens", "Output tokens of a call"),
                input: used("gen_ai.client.inference.usage.input_tokens", "Input tokens, cached or not"),
                cache_read: used("gen_ai.client.inference.usage.cache_read.input_tokens", "Tokens read from a cache"),
                cache_write: used("gen_ai.client.inference.usage.cache_write.input_tokens", "Tokens put in a cache"),
                output: used("gen_ai.client.inference.usage.output_tokens", "Output tokens, with reasoning"),
                reasoning: used("gen_ai.client.inference.usage.reasoning.output_tokens", "Tokens of reasoning"),
            },
            attempt_duration: seconds("gen_ai.client.inference.duration", "Time of a model attempt", short()),
            first_chunk: seconds(
                "gen_ai.client.inference.time_to_first_chunk",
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
        let labels =
            span.labels(&[OPERATION, PROVIDER, MODEL, "gen_ai.response.model", "server.address", "server.port"]);
        let with_error = [labels.clone(), span.labels(&[ERROR])].concat();
        self.attempt_duration.record(seconds, &with_error);
        if let Some(seconds) = span.amount("gen_ai.response.time_to_first_chunk") {
            self.first_chunk.record(seconds, &labels);
        }
        if span.text("gen_ai.response.finish_reasons") == Some("content_filter") {
            self.refusal("model", span.labels(&[PROVIDER, MODEL]));
        }
        self.spent(span);

        let count = |attribute| span.count(attribute).unwrap_or(0);
        let input = count("gen_ai.usage.input_tokens");
        let read = count("gen_ai.usage.cache_read.input_tokens");
        let written = count("gen_ai.usage.cache_write.input_tokens");
        let output = count("gen_ai.usage.output_tokens");
        let reasoning = count("gen_ai.usage.reasoning.output_tokens");
        self.usage.input_per_call.record(input, &with_error);
        self.usage.output_per_call.record(output, &with_error);
        // A reply's usage does not say which tokens were text and which were images.
        let with_modality = with(labels.clone(), "gen_ai.token.modality", "unknown");
        let counters = [
            (&self.usage.input, input, &with_modality),
            (&self.usage.cache_read, read, &with_modality),
            (&self.usage.cache_write, written, &with_modality),
            (&self.usage.output, output, &with_modality),
            (&self.usage.reasoning, reasoning, &labels),
        ];
        for (counter, tokens, labels) in counters.into_iter().filter(|(_, tokens, _)| *tokens > 0) {
            counter.add(tokens, labels);
        }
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
        if let Some(cost) = reply.amount(name::COST) {
            self.cost.add(cost, &reply.labels(&BILLED));
        }
    }

    /// An `invoke_agent` span has closed.
    pub(crate) fn turn(&self, span: &Fields, seconds: f64) {
        if span.is(name::TURN_REPLAYED) {
            return;
        }
        self.turn_duration.record(seconds, &span.labels(&[OPERATION, "gen_ai.agent.name", ERROR]));
        if span.text(ERROR) == Some("turn.refused") {
            self.refusal("admission", Vec::new());
        }
    }

    /// An `execute_tool` span has closed.
    pub(crate) fn call(&self, span: &Fields, seconds: f64) {
        if !span.is(name::TOOL_DECLINED) {
            self.call_duration.record(seconds, &span.labels(&[TOOL, "gen_ai.tool.type", ERROR]));
        }
    }

    /// A `task` span has closed.
    pub(crate) fn task(&self, span: &Fields, seconds: f64) {
        self.task_duration.record(seconds, &span.labels(&[name::TASK_KIND, ERROR]));
    }

    /// This process has committed an event to a journal.
    pub(crate) fn committed(&self, event: &Fields) {
        match event.text("message").unwrap_or_default() {
            "turn.ended" => self.turns.add(1, &event.labels(&[name::TURN_OUTCOME, name::TURN_LIMIT, ERROR])),
            "tool.result" => {
                self.calls.add(1, &event.labels(&[TOOL, name::TOOL_STATUS]));
                match event.text(name::TOOL_STATUS) {
                    Some("refused") => self.refusal("gate", event.labels(&[TOOL, name::TOOL_REFUSAL])),
                    Some("unknown") => self.unknown.add(1, &event.labels(&[TOOL])),
                    _ => {}
                }
            }
            "tool.reconciled" => self.reconciled.add(1, &event.labels(&[name::TOOL_STATUS])),
            kind if kind.starts_with("approval.") => self.approvals.add(1, &event.labels(&[name::APPROVAL_STATE])),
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

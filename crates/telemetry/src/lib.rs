//! Exports what Keelwork agents do as OpenTelemetry traces and metrics, over OTLP/HTTP.
//!
//! Use it to see turns, model calls and tool calls in a tracing backend. Agents always emit `tracing` spans, and this
//! crate exports them.
//!
//! Turn on the `telemetry` feature of `keelwork`, and add the layer from [`Telemetry`] to your own subscriber. The
//! crate installs no subscriber itself. Spans contain no prompts, replies or tool data unless you add
//! [`CapturePlugin`].
//!
//! ```
//! use keelwork_telemetry::Telemetry;
//! use tracing_subscriber::prelude::*;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! // It exports if `OTEL_EXPORTER_OTLP_ENDPOINT` is set, and does nothing if not.
//! let telemetry = Telemetry::from_env()?;
//! tracing_subscriber::registry().with(telemetry.layer()).init();
//!
//! // Run agents. Then, before the process exits:
//! if let Err(error) = telemetry.flush().await {
//!     eprintln!("{error}");
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The layer is built for `tracing-subscriber` 0.3, so your program must use that version. No OpenTelemetry type is
//! public.
//!
//! # Spans
//!
//! Names are those of release 0.1.0 of OpenTelemetry's GenAI semantic conventions.
//!
//! | Span | One for each | Attributes |
//! | --- | --- | --- |
//! | `invoke_agent NAME` | Request for a turn. Each resume or approval has its own | `gen_ai.agent.name` (from `.name(..)` or `agent.name`), `gen_ai.conversation.id` (the session), `gen_ai.request.model` (of the last reply), `keelwork.turn.{number, origin, outcome, limit, replayed}` |
//! | `step` | Reply, with its calls. Calls left open before a resume are directly under the turn | `keelwork.step` |
//! | `memory` | Request that memory fits to the context window | `keelwork.memory.prompt_tokens`, an estimate |
//! | `compact`, `condense` | Compaction; summary or digest | `keelwork.memory.dropped_messages`; `keelwork.purpose` |
//! | `chat MODEL` | Attempt of any model, without the pause before it. Its kind is client | `gen_ai.provider.name`, `gen_ai.request.{model, max_tokens, temperature, reasoning.level, stream}`, `gen_ai.output.type`, `gen_ai.response.{id, model, finish_reasons, time_to_first_chunk}`, `gen_ai.usage.{input_tokens, output_tokens, cache_read.input_tokens, cache_write.input_tokens, reasoning.output_tokens}`, `server.{address, port}`, `keelwork.{attempt, cost_usd}` |
//! | `execute_tool NAME` | Call that the gate runs or declines | `gen_ai.conversation.id`, `gen_ai.tool.{name, type, call.id}`, `keelwork.tool.{effect, declined, status, refusal}` |
//! | `task` | Run of a task, or of a guided task's driver. A background task follows from the call that began it, and is exported as that call's child | `keelwork.task.{kind, id}` |
//!
//! A span that failed has the status error and an `error.type`: a Keelwork error code, `cancelled`, or for a call
//! `tool.error`, `tool.refused`, `tool.cancelled`, `tool.unknown` or `tool.invalid_call`. A tool that does not exist is
//! named `_OTHER`. An interrupted task has `cancelled` or `task.timed_out`; how its turn ended is on that turn's span.
//!
//! The standard loop creates `chat` spans for every model. A `keelwork-models` client creates them even without an
//! agent. A custom loop gets them from `keelwork::trace::generate`. A tool's own spans are children of its call; if it
//! spawns a task, pass the span on with `in_current_span`.
//!
//! # Metrics
//!
//! | Metric | Unit | Labels |
//! | --- | --- | --- |
//! | `gen_ai.client.inference.operation.{input, output}_tokens` | `{token}` | operation, provider, models, server, `error.type`. An attempt with no usage counts as 0 |
//! | `gen_ai.client.inference.duration` | `s` | operation, provider, models, server, `error.type` |
//! | `gen_ai.client.inference.time_to_first_chunk` | `s` | operation, provider, models, server. It is the time to the first text or reasoning |
//! | `gen_ai.invoke_agent.duration` | `s` | operation, `gen_ai.agent.name`, `error.type` |
//! | `gen_ai.execute_tool.duration` | `s` | tool, `gen_ai.tool.type`, `error.type` |
//! | `keelwork.task.duration` | `s` | `keelwork.task.kind`, `error.type` |
//! | `gen_ai.client.inference.usage.{input, cache_read.input, cache_write.input, output}_tokens` | `{token}` | operation, provider, models, server, and `gen_ai.token.modality`, which is `unknown` |
//! | `gen_ai.client.inference.usage.reasoning.output_tokens` | `{token}` | operation, provider, models, server |
//! | `keelwork.tokens` | `{token}` | provider, model, `keelwork.purpose`, `keelwork.token.kind` |
//! | `keelwork.cost` | `{USD}` | provider, model, `keelwork.purpose`. At the model's price, or else `budget.price`, which no span shows |
//! | `keelwork.turns` | `{turn}` | `keelwork.turn.outcome`, `keelwork.turn.limit`, `error.type` |
//! | `keelwork.tool.calls` | `{call}` | tool, `keelwork.tool.status` |
//! | `keelwork.refusals` | `{refusal}` | `keelwork.refusal.by`: `gate` (with tool and `keelwork.tool.refusal`), `model` (with provider and model) or `admission` |
//! | `keelwork.approvals` | `{approval}` | `keelwork.approval.state`: `requested`, `approved`, `denied` or `cancelled` |
//! | `keelwork.tool.unknown_outcomes` | `{call}` | tool |
//! | `keelwork.tool.reconciled` | `{call}` | `keelwork.tool.status` |
//!
//! The first six rows are histograms, the `gen_ai` ones with the conventions' buckets; the rest are counters. No label
//! identifies an owner, a session or a call. Trace sampling does not affect metrics.
//!
//! - The kinds of `keelwork.tokens` are `input`, `cache_read`, `cache_write`, `output` and `reasoning`. They do not overlap: here
//!   `input` is what was not cached, and `output` is without reasoning. The purposes are `reply`, `summary`, `digest`
//!   and `other`.
//! - Turns, calls, approvals and the gate's refusals are counted by the process that commits the event, once. That
//!   includes what recovery writes after a crash. A turn that is suspended and then completes has two endings, and
//!   counts under both.
//!
//! # Reading traces
//!
//! - No span names the owner. If owners can choose the same session id, a viewer that groups by conversation mixes
//!   them.
//! - Usage is on `chat` spans alone, so a viewer that adds up a trace gets the right sum. A failed attempt adds no
//!   tokens or cost.
//! - Phoenix prices tokens from its own table, and shows $0 for a model that is not in it. Keelwork's figure is
//!   `keelwork.cost_usd`.
//! - A turn follows an incoming `traceparent`'s sampling decision. To stop clients from keeping their turns out of your
//!   traces, set `OTEL_TRACES_SAMPLER` to `always_on` or `traceidratio`. An invalid header is ignored, and `tracestate`
//!   is not read.
//! - Keelwork sends no trace header to a model or a tool's server. In a tool of your own, `traceparent()` gives one.
//! - With capture, spans have `gen_ai.system_instructions`, `gen_ai.input.messages`, `gen_ai.output.messages`,
//!   `gen_ai.tool.call.arguments` and `.result`, and a model's error message. Images become notes. The CLI also
//!   captures if `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` is `true`. To choose what is shown, provide your
//!   own `Capture`.
//!
//! # Where Keelwork differs from the conventions
//!
//! | The conventions | Keelwork | Why |
//! | --- | --- | --- |
//! | One `chat` span and one measurement cover a call with its retries | Each attempt has its own, numbered by `keelwork.attempt` | An attempt may go to another model, with another price and error |
//! | Content is a structured value | It is JSON text | A `tracing` field cannot hold a structure |
//! | The time to the first chunk counts any chunk | It counts the first text or reasoning | That is what a reader waits for |
//!
//! There are no log events, no time per output chunk, and no histograms of the calls in a turn.

mod capture;
mod content;
mod destination;
mod fields;
mod images;
mod instruments;
mod metrics;
mod options;
mod pipeline;
mod resource;
mod telemetry;
mod tls;
mod traces;
mod transport;

pub use capture::{CaptureOptions, CapturePlugin, Redactor};
pub use options::TelemetryOptions;
pub use telemetry::Telemetry;
pub use traces::traceparent;

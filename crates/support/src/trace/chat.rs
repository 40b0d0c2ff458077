//! The wrapper that gives each attempt of any model a `chat` span.

use std::sync::atomic::{AtomicU32, Ordering};
use std::{cell::Cell, future::poll_fn, time::Instant};

use keelwork_core::message::{AssistantMessage, Finish};
use keelwork_core::model::{Attempt, AttemptWrapper, Effort, Model, ModelChoice, ModelRequest, ReplyFuture};
use keelwork_core::{Result, guardrail::Guardrail, plugin::Port, trace::Content, turn::Turn};
use tracing::{Span, field::Empty};

use super::{name, provider_and_model};

thread_local! {
    /// The attempt that is being polled. A model may have entered a span of its own since.
    static POLLED: Cell<Option<Enclosing>> = const { Cell::new(None) };
}

/// The `chat` span that the running code is inside.
#[derive(Clone)]
struct Enclosing {
    span: Span,
    /// Whether the caller that opened it knew where the request goes.
    has_server: bool,
}

impl Enclosing {
    fn current() -> Option<Self> {
        let polled = POLLED.take();
        POLLED.set(polled.clone());
        polled.or_else(|| {
            let span = Span::current();
            let is_chat = span.metadata().is_some_and(|metadata| metadata.target() == module_path!());
            is_chat.then_some(Self { span, has_server: false })
        })
    }

    fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Enclosing>);
        impl Drop for Restore {
            fn drop(&mut self) {
                POLLED.set(self.0.take());
            }
        }
        let _restore = Restore(POLLED.replace(Some(self.clone())));
        self.span.in_scope(work)
    }
}

/// The spans of one call.
pub(super) struct ChatSpans<'a> {
    model: &'a dyn Model,
    turn: Option<&'a Turn>,
    attempts: AtomicU32,
}

impl AttemptWrapper for ChatSpans<'_> {
    fn wrap<'a>(&'a self, attempt: &'a Attempt<'a>, send: ReplyFuture<'a>) -> ReplyFuture<'a> {
        Box::pin(async move {
            let Some(enclosing) = Enclosing::current() else { return self.trace(attempt, send).await };
            if !enclosing.has_server {
                record_server(&enclosing.span, attempt);
            }
            send.await
        })
    }
}

impl<'a> ChatSpans<'a> {
    pub(super) fn new(model: &'a dyn Model, turn: Option<&'a Turn>) -> Self {
        Self { model, turn, attempts: AtomicU32::new(0) }
    }

    async fn trace(&self, attempt: &Attempt<'_>, mut send: ReplyFuture<'_>) -> Result<AssistantMessage> {
        let asked_for = if let ModelChoice::Named(name) = &attempt.model { Some(name.clone()) } else { None };
        let name = self.model.profile(&attempt.model).name.or(asked_for);
        let span = self.open(attempt.request, name.as_deref());
        record_server(&span, attempt);
        self.capture(&span, Content::Instructions(&attempt.request.system));
        self.capture(&span, Content::Input(&attempt.request.messages));

        let mut ending =
            Ending { span: &span, attempt, started: Instant::now(), is_named: name.is_some(), is_finished: false };
        let enclosing = Enclosing { span: span.clone(), has_server: attempt.server.is_some() };
        let result = poll_fn(|context| enclosing.run(|| send.as_mut().poll(context))).await;
        match &result {
            Ok(reply) => {
                if name.is_none() {
                    let (provider, id) = provider_and_model(&reply.model);
                    span.record("gen_ai.provider.name", provider).record("gen_ai.request.model", id);
                }
                record_reply(&span, reply);
                // Guardrails have yet to see it. The turn's span and the next request show it as they leave it.
                if !self.turn.is_some_and(|turn| turn.ports().contains(Guardrail::NAME)) {
                    self.capture(&span, Content::Output(reply));
                }
            }
            Err(error) => {
                ending.record_failure(error.code());
                self.capture(&span, Content::Failure(error.message()));
            }
        }
        ending.is_finished = true;
        result
    }

    fn open(&self, request: &ModelRequest, name: Option<&str>) -> Span {
        let number = self.attempts.fetch_add(1, Ordering::Relaxed) + 1;
        let named = name.map(provider_and_model);
        tracing::info_span!(
            "chat",
            otel.name = named.map(|(_, id)| format!("chat {id}")),
            otel.kind = "client",
            otel.status_code = Empty,
            otel.status_description = Empty,
            "error.type" = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = named.map(|(provider, _)| provider),
            gen_ai.request.model = named.map(|(_, id)| id),
            gen_ai.conversation.id = self.turn.map(|turn| turn.info().session.id.as_str()),
            gen_ai.request.max_tokens = request.settings.max_output_tokens.map(i64::from),
            gen_ai.request.temperature = request.settings.temperature,
            gen_ai.request.reasoning.level = request.settings.effort.map(Effort::name),
            gen_ai.request.stream = Empty,
            "gen_ai.output.type" = request.output_schema.as_ref().map(|_| "json"),
            server.address = Empty,
            server.port = Empty,
            gen_ai.response.id = Empty,
            gen_ai.response.model = Empty,
            gen_ai.response.finish_reasons = Empty,
            gen_ai.response.time_to_first_chunk = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_write.input_tokens = Empty,
            gen_ai.usage.reasoning.output_tokens = Empty,
            gen_ai.system_instructions = Empty,
            gen_ai.input.messages = Empty,
            gen_ai.output.messages = Empty,
            { name::ATTEMPT } = i64::from(number),
            { name::COST } = Empty,
        )
    }

    fn capture(&self, span: &Span, content: Content<'_>) {
        if let Some(turn) = self.turn {
            super::record(span, content, turn);
        }
    }
}

/// Completes a span however its attempt ends, also by being dropped.
struct Ending<'a> {
    span: &'a Span,
    attempt: &'a Attempt<'a>,
    started: Instant,
    is_named: bool,
    is_finished: bool,
}

impl Ending<'_> {
    fn record_failure(&self, code: &str) {
        self.span.record("error.type", code).record("otel.status_code", "error");
        self.span.record("gen_ai.response.finish_reasons", "error");
        if !self.is_named {
            self.span.record("gen_ai.provider.name", "unknown");
        }
    }
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        // Some subscribers take a span to have ended when it was last left.
        let _entered = self.span.enter();
        if let Some(at) = self.attempt.first_output() {
            self.span.record("gen_ai.response.time_to_first_chunk", (at - self.started).as_secs_f64());
        }
        if !self.is_finished {
            self.record_failure("cancelled");
        }
    }
}

fn record_server(span: &Span, attempt: &Attempt<'_>) {
    if let Some(server) = attempt.server {
        span.record("server.address", server.host).record("server.port", i64::from(server.port));
        span.record("gen_ai.request.stream", server.streams);
    }
}

fn record_reply(span: &Span, reply: &AssistantMessage) {
    let finish = match reply.finish {
        Finish::Stop => "stop",
        Finish::ToolCalls => "tool_call",
        Finish::Length => "length",
        Finish::Refusal => "content_filter",
    };
    let answered = reply.response_model.as_deref().unwrap_or_else(|| provider_and_model(&reply.model).1);
    span.record("gen_ai.response.model", answered).record("gen_ai.response.id", reply.request_id.as_deref());
    span.record("gen_ai.response.finish_reasons", finish).record(name::COST, reply.cost_usd.map(f64::from));
    let Some(usage) = reply.usage else { return };
    for (field, tokens) in [
        ("gen_ai.usage.input_tokens", usage.input),
        ("gen_ai.usage.output_tokens", usage.output),
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read),
        ("gen_ai.usage.cache_write.input_tokens", usage.cache_write),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning),
    ] {
        // OpenTelemetry's integers are signed.
        span.record(field, i64::try_from(tokens).unwrap_or(i64::MAX));
    }
}

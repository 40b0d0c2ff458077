//! A `chat` span for each attempt of any model. A model tells its observer of each retry, and that is where one span
//! ends and the next begins.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{cell::Cell, future::poll_fn, time::Duration, time::Instant};

use tracing::{Span, field::Empty};

use super::{Content, provider_and_model};
use crate::message::{AssistantMessage, Finish};
use crate::model::{DeltaKind, Model, ModelChoice, ModelObserver, ModelRequest, ModelRetry};
use crate::{Error, Result, turn::Turn};

thread_local! {
    /// Whether the code that runs now was called by [`within`]. A wrapper may have entered a span of its own since.
    static IS_WITHIN: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_open() -> bool {
    IS_WITHIN.get() || Span::current().metadata().is_some_and(|span| span.target() == module_path!())
}

fn within<T>(span: Span, work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_WITHIN.set(self.0);
        }
    }
    let _restore = Restore(IS_WITHIN.replace(true));
    span.in_scope(work)
}

pub(super) async fn generate(
    model: &dyn Model,
    request: ModelRequest,
    observer: &mut dyn ModelObserver,
    turn: Option<&Turn>,
) -> Result<AssistantMessage> {
    let choice = request.settings.model.as_ref().unwrap_or(&ModelChoice::General);
    let named = || if let ModelChoice::Named(name) = choice { Some(name.clone()) } else { None };
    let name = model.profile(choice).name.or_else(named);
    let attempts = Mutex::new(Attempts {
        parent: Span::current(),
        request: request.clone(),
        turn,
        name,
        number: 0,
        open: None,
        pause: None,
    });
    let mut tap = Tap { observer, attempts: &attempts, streamed: false };
    // A model may do work before it gives its future.
    let first = lock(&attempts).current().span.clone();
    let mut answer = within(first, || model.generate(request, &mut tap));
    let result = poll_fn(|context| {
        let span = lock(&attempts).unless_paused();
        within(span, || answer.as_mut().poll(context))
    });
    let result = result.await;
    lock(&attempts).end(result.as_ref());
    result
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Attempts<'a> {
    parent: Span,
    request: ModelRequest,
    turn: Option<&'a Turn>,
    /// The model that is being asked, if it has said.
    name: Option<Arc<str>>,
    number: u32,
    open: Option<Attempt>,
    /// Since when and for how long the model waits to try again. That time belongs to no attempt.
    pause: Option<(Instant, Duration)>,
}

struct Attempt {
    span: Span,
    started: Instant,
}

impl Attempts<'_> {
    fn unless_paused(&mut self) -> Span {
        if self.open.is_none() && self.pause.is_some_and(|(since, length)| since.elapsed() < length) {
            return Span::none();
        }
        self.current().span.clone()
    }

    fn current(&mut self) -> &Attempt {
        let attempt = self.open.take().unwrap_or_else(|| self.begin());
        self.open.insert(attempt)
    }

    fn begin(&mut self) -> Attempt {
        self.number += 1;
        let (request, named) = (&self.request, self.name.as_deref().map(provider_and_model));
        let span = self.parent.in_scope(|| {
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
                gen_ai.request.stream = Empty,
                "gen_ai.output.type" = request.output_schema.as_ref().map(|_| "json"),
                server.address = Empty,
                server.port = Empty,
                gen_ai.response.model = Empty,
                gen_ai.response.finish_reasons = Empty,
                gen_ai.response.time_to_first_chunk = Empty,
                gen_ai.usage.input_tokens = Empty,
                gen_ai.usage.output_tokens = Empty,
                gen_ai.usage.cache_read.input_tokens = Empty,
                gen_ai.usage.cache_creation.input_tokens = Empty,
                gen_ai.usage.reasoning.output_tokens = Empty,
                gen_ai.system_instructions = Empty,
                gen_ai.input.messages = Empty,
                gen_ai.output.messages = Empty,
                keelwork.attempt = i64::from(self.number),
                keelwork.cost_usd = Empty,
            )
        });
        self.capture(&span, Content::Instructions(&request.system));
        self.capture(&span, Content::Input(&request.messages));
        Attempt { span, started: Instant::now() }
    }

    fn end(&mut self, result: Result<&AssistantMessage, &Error>) {
        let Attempt { span, .. } = self.open.take().unwrap_or_else(|| self.begin());
        // Some subscribers take a span to have ended when it was last left.
        let _entered = span.enter();
        match result {
            Ok(reply) => {
                if self.name.is_none() {
                    let (provider, id) = provider_and_model(&reply.model);
                    span.record("gen_ai.provider.name", provider).record("gen_ai.request.model", id);
                }
                record_reply(&span, reply);
                self.capture(&span, Content::Output(reply));
            }
            Err(error) => {
                self.record_failure(&span, error.code());
                self.capture(&span, Content::Failure(error.message()));
            }
        }
    }

    fn record_failure(&self, span: &Span, code: &str) {
        span.record("error.type", code).record("otel.status_code", "error");
        if self.name.is_none() {
            span.record("gen_ai.provider.name", "unknown");
        }
    }

    fn capture(&self, span: &Span, content: Content<'_>) {
        if let Some(turn) = self.turn.filter(|_| !span.is_disabled()) {
            content.record_on(span, turn);
        }
    }
}

impl Drop for Attempts<'_> {
    fn drop(&mut self) {
        if let Some(Attempt { span, .. }) = self.open.take() {
            span.in_scope(|| self.record_failure(&span, "cancelled"));
        }
    }
}

fn record_reply(span: &Span, reply: &AssistantMessage) {
    let finish = match reply.finish {
        Finish::Stop => "stop",
        Finish::ToolCalls => "tool_call",
        Finish::Length => "length",
        Finish::Refusal => "content_filter",
    };
    span.record("gen_ai.response.model", provider_and_model(&reply.model).1);
    span.record("gen_ai.response.finish_reasons", finish).record("keelwork.cost_usd", reply.cost_usd.map(f64::from));
    let Some(usage) = reply.usage else { return };
    for (field, tokens) in [
        ("gen_ai.usage.input_tokens", usage.input),
        ("gen_ai.usage.output_tokens", usage.output),
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning),
    ] {
        // OpenTelemetry's integers are signed.
        span.record(field, i64::try_from(tokens).unwrap_or(i64::MAX));
    }
}

struct Tap<'a, 'b> {
    observer: &'a mut dyn ModelObserver,
    attempts: &'a Mutex<Attempts<'b>>,
    streamed: bool,
}

impl ModelObserver for Tap<'_, '_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        if !std::mem::replace(&mut self.streamed, true) {
            let mut attempts = lock(self.attempts);
            let Attempt { span, started } = attempts.current();
            span.record("gen_ai.response.time_to_first_chunk", started.elapsed().as_secs_f64());
        }
        self.observer.delta(kind, text);
    }

    fn retry(&mut self, retry: ModelRetry) {
        let mut attempts = lock(self.attempts);
        attempts.end(Err(&retry.error));
        attempts.name = retry.fallback.clone().or(attempts.name.take());
        attempts.pause = Some((Instant::now(), Duration::from_millis(retry.wait_ms)));
        drop(attempts);
        self.streamed = false;
        self.observer.retry(retry);
    }
}

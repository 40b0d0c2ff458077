//! What crates share in order to describe their work with `tracing`: the span of a model call, and the port through
//! which content reaches spans.
//!
//! Names follow OpenTelemetry's conventions for generative AI. With no subscriber, nothing here allocates or formats.

mod chat;
mod words;

use chat::ChatSpans;
use serde_json::Value;
use tracing::level_filters::LevelFilter;

use crate::message::{AssistantMessage, Message, Parts};
use crate::model::{AttemptWrapper, Model, ModelObserver, ModelRequest, ReplyFuture};
use crate::turn::Turn;

/// Whether any subscriber may want Keelwork's spans. It costs one atomic load.
pub fn is_on() -> bool {
    LevelFilter::current() >= LevelFilter::INFO
}

/// Asks `model` for a reply, with `wrapper` around each attempt and a `chat` span inside that. Pass `&()` for no
/// wrapper. Content is recorded only if `turn` has a [`Capture`].
///
/// Within such a span it opens no other, so a loop and the model that it calls may both use this.
pub fn generate_wrapped<'a>(
    model: &'a dyn Model,
    request: ModelRequest,
    observer: &'a mut dyn ModelObserver,
    wrapper: &'a dyn AttemptWrapper,
    turn: Option<&'a Turn>,
) -> ReplyFuture<'a> {
    if !is_on() {
        return model.generate_wrapped(request, observer, wrapper);
    }
    Box::pin(async move { model.generate_wrapped(request, observer, &(wrapper, ChatSpans::new(model, turn))).await })
}

/// As [`generate_wrapped`], with only the spans around each attempt.
pub fn generate<'a>(
    model: &'a dyn Model,
    request: ModelRequest,
    observer: &'a mut dyn ModelObserver,
    turn: Option<&'a Turn>,
) -> ReplyFuture<'a> {
    generate_wrapped(model, request, observer, &(), turn)
}

/// The provider, as the conventions spell it, and the id of a model named `provider:id`.
pub fn provider_and_model(name: &str) -> (&str, &str) {
    match name.split_once(':').unwrap_or(("unknown", name)) {
        ("google", id) => ("gcp.gemini", id),
        ("mistral", id) => ("mistral_ai", id),
        ("xai", id) => ("x_ai", id),
        named => named,
    }
}

/// Lets content into spans. An agent that has none records no prompt, reply, argument, result or error message.
///
/// # What an implementer promises
///
/// - What it gives is bounded, and holds no image and no secret. Every subscriber may see it.
/// - It does not block.
pub trait Capture: Send + Sync + 'static {
    /// The value of the attribute for `content`, or `None` to leave it out.
    fn render(&self, content: Content<'_>, turn: &Turn) -> Option<String>;
}

crate::port!(dyn Capture, "capture");

/// Something that a span shows only by way of a [`Capture`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Content<'a> {
    /// A system prompt.
    Instructions(&'a str),
    /// What a model or a turn was given.
    Input(&'a [Message]),
    /// What it answered.
    Output(&'a AssistantMessage),
    /// A tool's arguments.
    Arguments(&'a Value),
    /// A tool's result.
    Result(&'a Parts),
    /// An error's message, which may quote any of these.
    Failure(&'a str),
}

impl Content<'_> {
    /// Records this on the current span, if that has a field for it and `turn` has a [`Capture`].
    pub fn record(self, turn: &Turn) {
        if is_on() {
            self.record_on(&tracing::Span::current(), turn);
        }
    }

    fn record_on(self, span: &tracing::Span, turn: &Turn) {
        let field = match self {
            Self::Instructions(_) => "gen_ai.system_instructions",
            Self::Input(_) => "gen_ai.input.messages",
            Self::Output(_) => "gen_ai.output.messages",
            Self::Arguments(_) => "gen_ai.tool.call.arguments",
            Self::Result(_) => "gen_ai.tool.call.result",
            Self::Failure(_) => "otel.status_description",
        };
        if let Some(capture) = turn.ports().get::<dyn Capture>().filter(|_| span.has_field(field)) {
            span.record(field, capture.render(self, turn).as_deref());
        }
    }
}

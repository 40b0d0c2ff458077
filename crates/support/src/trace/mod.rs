//! Describing work with `tracing`: the span of a model call, and content on any span.
//!
//! Names follow OpenTelemetry's conventions for generative AI. With no subscriber, nothing here allocates or formats.

mod chat;
pub mod name;

use chat::ChatSpans;
use keelwork_core::model::{AttemptWrapper, Model, ModelObserver, ModelRequest, ReplyFuture};
use keelwork_core::trace::{Capture, Content};
use keelwork_core::turn::Turn;
use tracing::{Span, level_filters::LevelFilter};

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
        ("xai", id) => ("x_ai", id),
        named => named,
    }
}

/// Records `content` on `span`, if that has a field for it and `turn` has a [`Capture`].
pub fn record(span: &Span, content: Content<'_>, turn: &Turn) {
    let field = match content {
        Content::Instructions(_) => "gen_ai.system_instructions",
        Content::Input(_) => "gen_ai.input.messages",
        Content::Output(_) => "gen_ai.output.messages",
        Content::Arguments(_) => "gen_ai.tool.call.arguments",
        Content::Result(_) => "gen_ai.tool.call.result",
        Content::Failure(_) => "otel.status_description",
    };
    if span.has_field(field)
        && let Some(capture) = turn.ports().get::<dyn Capture>()
    {
        span.record(field, capture.render(content, turn).as_deref());
    }
}

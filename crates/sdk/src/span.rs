//! The `invoke_agent` span: one stretch of work on a turn.

use keelwork_core::message::MessageBody;
use keelwork_core::sessions::{Begin, Start};
use keelwork_core::trace::Content;
use keelwork_core::turn::{Ending, Outcome, Turn};
use keelwork_core::{Result, SessionKey, event::TurnStatus};
use keelwork_support::trace::{self, name};
use tracing::Span;
use tracing::field::{Empty, display};

/// A later version of the header may be longer than the 55 bytes of the first.
const MAX_TRACEPARENT_BYTES: usize = 256;

/// `header`, if it is safe to log. Whoever exports the span reads it in full.
pub(crate) fn traceparent(header: &str) -> Option<Box<str>> {
    let is_plain = |header: &str| header.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    Some(header.trim()).filter(|header| header.len() <= MAX_TRACEPARENT_BYTES && is_plain(header)).map(Box::from)
}

pub(crate) struct TurnSpan<'a> {
    span: Span,
    agent: Option<&'a str>,
    /// Whether this request worked on the turn, and did not only learn how it ended.
    held: bool,
}

impl<'a> TurnSpan<'a> {
    /// A look for due work mostly finds none, so it gets its span only once it holds a turn.
    pub(crate) fn new(begin: &Begin, agent: Option<&'a str>, traceparent: Option<&str>) -> Self {
        let is_due = matches!(begin.start, Start::Due);
        Self { span: if is_due { Span::none() } else { open(&begin.session, agent, traceparent) }, agent, held: false }
    }

    pub(crate) fn span(&self) -> Span {
        self.span.clone()
    }

    pub(crate) fn hold(&mut self, turn: &Turn) {
        self.held = true;
        if !trace::is_on() {
            return;
        }
        if self.span.is_none() {
            self.span = open(&turn.info().session, turn.info().agent.as_deref().or(self.agent), None);
        }
        self.span.record("keelwork.turn.origin", display(turn.info().started.origin));
    }

    pub(crate) fn end(self, result: &Result<Option<Outcome>>) {
        let span = &self.span;
        if span.is_disabled() {
            return;
        }
        let error = match result {
            Ok(None) => None,
            Ok(Some(outcome)) => {
                span.record("keelwork.turn.number", i64::try_from(outcome.turn.0).ok());
                span.record(name::TURN_OUTCOME, display(outcome.status));
                span.record(name::TURN_LIMIT, outcome.limit.map(display));
                span.record(name::TURN_REPLAYED, !self.held);
                outcome.error.as_ref().filter(|_| outcome.status != TurnStatus::Completed)
            }
            Err(error) => Some(error),
        };
        if let Some(error) = error {
            span.record("error.type", error.code()).record("otel.status_code", "error");
        }
    }
}

fn open(session: &SessionKey, agent: Option<&str>, traceparent: Option<&str>) -> Span {
    tracing::info_span!(
        "invoke_agent",
        otel.name = agent.map(|name| format!("invoke_agent {name}")),
        otel.status_code = Empty,
        "error.type" = Empty,
        traceparent,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = agent,
        gen_ai.conversation.id = session.id.as_str(),
        gen_ai.request.model = Empty,
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        keelwork.turn.number = Empty,
        keelwork.turn.origin = Empty,
        { name::TURN_OUTCOME } = Empty,
        { name::TURN_LIMIT } = Empty,
        { name::TURN_REPLAYED } = Empty,
    )
}

/// Records what `turn` was asked, and who answered what, on its span, which is the current one.
pub(crate) fn record_exchange(turn: &Turn, ending: &Result<Ending>) {
    if !trace::is_on() {
        return;
    }
    let span = Span::current();
    if span.metadata().is_none_or(|span| span.target() != module_path!()) {
        return;
    }
    let messages = turn.with_state(|state| {
        state.last_turn().and_then(|open| state.history().get(open.first_message..)).unwrap_or_default().to_vec()
    });
    let asked = messages.iter().take_while(|message| matches!(message.body(), MessageBody::User(_))).count();
    trace::record(&span, Content::Input(&messages[..asked]), turn);
    let reply = messages.iter().rev().find_map(|message| match message.body() {
        MessageBody::Assistant(reply) => Some(reply),
        _ => None,
    });
    let Some(reply) = reply else { return };
    let (_, model) = trace::provider_and_model(&reply.model);
    span.record("gen_ai.request.model", model);
    if ending.is_ok() {
        trace::record(&span, Content::Output(reply), turn);
    }
}

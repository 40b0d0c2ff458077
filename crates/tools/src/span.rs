//! The `execute_tool` span: one call that the gate runs or declines.

use keelwork_core::Result;
use keelwork_core::message::ToolStatus;
use keelwork_core::trace::Content;
use keelwork_support::trace::{self, name};
use tracing::Span;
use tracing::field::{Empty, display};

use crate::{check::Job, dispatch::Answer, gate::TurnGate};

/// Stands for a name that a model made up, which is content and would make labels without end.
const NO_SUCH_TOOL: &str = "_OTHER";

impl TurnGate<'_> {
    pub(crate) fn open_span(&self, job: &Job<'_>) -> Span {
        let (call, arguments, runs) = match job {
            Job::Run { call, arguments, .. } => (&call.call, arguments, true),
            Job::Decline { call, .. } => (&call.call, &call.call.arguments, false),
        };
        let tool = || self.catalog.get(&call.name).map(|registered| &registered.tool);
        let name = || tool().map_or(NO_SUCH_TOOL, |tool| tool.definition().name());
        let span = tracing::info_span!(
            "execute_tool",
            otel.name = format!("execute_tool {}", name()),
            otel.status_code = Empty,
            "error.type" = Empty,
            gen_ai.operation.name = "execute_tool",
            gen_ai.conversation.id = self.turn.info().session.id.as_str(),
            gen_ai.tool.name = name(),
            "gen_ai.tool.type" = "function",
            gen_ai.tool.call.id = call.id.as_str(),
            gen_ai.tool.call.arguments = Empty,
            gen_ai.tool.call.result = Empty,
            keelwork.tool.effect = tool().map(|tool| display(tool.rules().effect)),
            { name::TOOL_DECLINED } = !runs,
            { name::TOOL_STATUS } = Empty,
            { name::TOOL_REFUSAL } = Empty,
        );
        trace::record(&span, Content::Arguments(arguments), self.turn);
        span
    }

    pub(crate) fn close_span(&self, span: Span, answer: &Result<Answer>) {
        if span.is_disabled() {
            return;
        }
        match answer {
            Ok(Answer::Done(result)) => {
                span.record(name::TOOL_STATUS, display(result.status));
                span.record(name::TOOL_REFUSAL, result.reason.map(display));
                trace::record(&span, Content::Result(&result.parts), self.turn);
                match result.status {
                    ToolStatus::Ok => return,
                    _ if result.invalid => span.record("error.type", "tool.invalid_call"),
                    status => span.record("error.type", display(format_args!("tool.{status}"))),
                }
            }
            Ok(Answer::Waits) => {
                span.record(name::TOOL_STATUS, display(ToolStatus::Pending));
                return;
            }
            Ok(Answer::Stopped(_)) => span.record("error.type", "cancelled"),
            Err(error) => span.record("error.type", error.code()),
        };
        span.record("otel.status_code", "error");
    }
}

//! How a turn ended, and how to go on from there.

use std::{collections::BTreeMap, sync::Arc};

use keelwork::hosted::Citation;
use keelwork::sessions::Pending;
use keelwork::state::UnknownCall;
use keelwork::{ApprovalId, CallId, Error, Limit, Outcome, SessionId, TurnNumber, TurnStatus, Usage, Usd, Wait};
use serde::Serialize;

use super::{calls, open};
use crate::failure::{Failure, Status};
use crate::shell_line::ShellLine;
use crate::terminal::{Console, Tone, shield};

/// The line that ends a turn's `--json` output.
#[derive(Serialize)]
#[serde(tag = "type", rename = "result")]
struct ResultLine<'a> {
    session: Option<&'a SessionId>,
    turn: Option<TurnNumber>,
    outcome: TurnStatus,
    reply: &'a str,
    #[serde(skip_serializing_if = "<[Citation]>::is_empty")]
    citations: &'a [Citation],
    usage: Option<Usage>,
    cost_usd: Option<Usd>,
    error: Option<&'a Error>,
    approvals: Vec<&'a ApprovalId>,
    waits: &'a [Arc<Wait>],
    limit: Option<Limit>,
    unknown: Vec<&'a CallId>,
    #[serde(skip_serializing_if = "<[Error]>::is_empty")]
    warnings: &'a [Error],
}

/// The calls in `told` were unknown before this work began. Those of earlier turns get only a reminder.
pub(super) fn outcome(
    console: &mut Console,
    outcome: &Outcome,
    told: &[UnknownCall],
    shell: &ShellLine,
    in_chat: bool,
) {
    if console.is_json() {
        return console.json(&ResultLine {
            session: Some(&outcome.session),
            turn: Some(outcome.turn),
            outcome: outcome.status,
            reply: &outcome.reply,
            citations: &outcome.citations,
            usage: outcome.usage,
            cost_usd: outcome.cost_usd,
            error: outcome.error.as_ref(),
            approvals: outcome.approvals.iter().map(|request| &request.approval).collect(),
            waits: &outcome.waits,
            limit: outcome.limit,
            unknown: outcome.unknown.iter().map(|unknown| &unknown.call).collect(),
            warnings: &outcome.warnings,
        });
    }
    let sources: BTreeMap<_, _> = outcome.citations.iter().map(|it| (&it.url, &it.title)).collect();
    for (url, title) in sources {
        console.note(Tone::Quiet, shield::line(&format!("source: {url} {title}"), 400).trim_end());
    }
    let mut summary = vec![format!("turn {} {}", outcome.turn, outcome.status)];
    summary.extend(spending(outcome.usage, outcome.cost_usd));
    summary.extend((!in_chat).then(|| format!("session {}", outcome.session)));
    console.note(Tone::Quiet, &summary.join(" · "));

    for warning in &outcome.warnings {
        console.note(Tone::Warning, &format!("warning: {warning}"));
    }
    if let Some(error) = outcome.error.as_ref().filter(|_| outcome.status == TurnStatus::Failed) {
        console.error(error);
    }
    if let Some(limit) = outcome.limit {
        console.note(Tone::Warning, &format!("Stopped early: {}.", explain(limit)));
    }
    let is_old = |call: &UnknownCall| call.turn < outcome.turn && told.contains(call);
    let (old, new): (Vec<_>, Vec<_>) = outcome.unknown.iter().cloned().partition(is_old);
    for UnknownCall { tool, arguments, turn, .. } in &old {
        console.note(Tone::Warning, &format!("Outcome unknown since turn {turn}: {}", calls::title(tool, arguments)));
    }
    let unknown = new.into_iter().map(Pending::Unknown);
    let approvals = outcome.approvals.iter().cloned().map(Pending::Approval);
    let pending = unknown.chain(approvals).chain(outcome.waits.iter().cloned().map(Pending::Wait));
    for (tone, line) in pending.flat_map(|pending| open::describe(&outcome.session, &pending, shell)) {
        console.note(tone, &line);
    }
    let is_refused = outcome.error.as_ref().is_some_and(|it| matches!(it.code(), "output.refused" | "model.blocked"));
    if !is_refused && matches!(outcome.status, TurnStatus::Failed | TurnStatus::Cancelled | TurnStatus::Interrupted) {
        let command = if in_chat { "/resume".into() } else { shell.command("resume", &outcome.session, None) };
        console.note_spans(&[(Tone::Quiet, "To continue the turn: "), (Tone::Strong, &command)]);
    }
}

/// Reports a turn that has no outcome, most often because it could not begin.
pub(crate) fn report_failure(console: &mut Console, session: Option<&SessionId>, failure: &Failure) -> Status {
    console.error(&failure.error);
    if console.is_json() {
        let outcome = match failure.status {
            Status::Cancelled => TurnStatus::Cancelled,
            Status::Terminated => TurnStatus::Interrupted,
            Status::Failed | Status::Usage | Status::Completed | Status::Suspended | Status::Partial => {
                TurnStatus::Failed
            }
        };
        console.json(&ResultLine {
            session,
            turn: None,
            outcome,
            reply: "",
            citations: &[],
            usage: None,
            cost_usd: None,
            error: Some(&failure.error),
            approvals: Vec::new(),
            waits: &[],
            limit: None,
            unknown: Vec::new(),
            warnings: &[],
        });
    }
    failure.status
}

/// Tokens and cost, as far as they are known.
pub(crate) fn spending(usage: Option<Usage>, cost: Option<Usd>) -> Vec<String> {
    let tokens = usage.map(|Usage { input, cache_read, output, .. }| match cache_read {
        0 => format!("{input} tokens in, {output} out"),
        cached => format!("{input} tokens in ({cached} cached), {output} out"),
    });
    let cost = cost.map(|cost| match f64::from(cost) {
        dollars if dollars > 0.0 && dollars < 0.001 => format!("${dollars:.6}"),
        dollars => format!("${dollars:.4}"),
    });
    tokens.into_iter().chain(cost).collect()
}

fn explain(limit: Limit) -> String {
    match limit {
        Limit::Steps => "the turn reached its limit of steps; send another message to continue, or raise --max-steps",
        Limit::Calls => "the turn reached its limit of tool calls; send another message, or raise `tools.max_calls`",
        Limit::InvalidCalls => "the model kept making malformed tool calls; try another model",
        Limit::RepeatedCalls => "the model kept repeating one call; reword the request",
        Limit::Output => "the reply reached the model's output limit; raise `models.max_output_tokens`",
        Limit::Deadline => "the turn ran out of time; raise `sessions.turn_deadline_seconds`",
        Limit::Cost => "the next model call could have exceeded the turn's cost limit; raise --max-cost",
        Limit::OwnerCost => {
            "the next model call could have exceeded the cost limit for this period; raise it under `[budget]`"
        }
        Limit::GroupCost => {
            "the next model call could have exceeded the cost limit of the owner's group for this period"
        }
        Limit::Tokens => {
            "the turn reached its limit of prompt tokens; send another message, or raise the limit under `[budget]`"
        }
    }
    .into()
}

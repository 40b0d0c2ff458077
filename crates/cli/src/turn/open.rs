//! What a session still waits for, with the command that ends each wait.

use keelwork::sessions::Pending;
use keelwork::state::UnknownCall;
use keelwork::{SessionId, Wait, WaitKind};

use super::{approval, arguments, question};
use crate::shell_line::ShellLine;
use crate::terminal::{Tone, shield};

type Lines = Vec<(Tone, String)>;

pub(crate) fn describe(session: &SessionId, pending: &Pending, shell: &ShellLine) -> Lines {
    match pending {
        Pending::Approval(request) => {
            let command = |verb| shell.command(verb, session, Some(request.approval.as_str()));
            let mut lines = approval::describe(request);
            lines.extend(["approve", "deny"].map(|verb| (Tone::Strong, format!("  {}", command(verb)))));
            lines
        }
        Pending::Unknown(UnknownCall { tool, call, turn, arguments, .. }) => {
            let mut lines = vec![
                (Tone::Warning, format!("Outcome unknown: {tool} (call {call} of turn {turn})")),
                (Tone::Plain, arguments::exact(arguments)),
                (Tone::Plain, "  It may or may not have taken effect. A repeat will need your approval.".into()),
            ];
            lines.extend(ways_to_settle(session, call.as_str(), shell));
            lines
        }
        Pending::Wait(wait) => describe_wait(session, wait, shell),
        Pending::Overdue { queue, since } => vec![
            (Tone::Warning, format!("Overdue: work in the queue `{queue}` has been due since {since}")),
            (Tone::Plain, "  `keelwork serve` runs what is due, and `keelwork resume` continues one turn.".into()),
        ],
    }
}

fn describe_wait(session: &SessionId, wait: &Wait, shell: &ShellLine) -> Lines {
    let tool = wait.tool.as_deref().unwrap_or_default();
    let name = shield::line(wait.name.as_deref().unwrap_or_default(), 200);
    let until = wait.expires_at.map(|time| time.to_string()).unwrap_or_default();
    let answer = || (Tone::Strong, format!("  {} ANSWER", shell.command("answer", session, Some(wait.wait.as_str()))));
    match &wait.kind {
        // It is described as `Pending::Approval`.
        WaitKind::Approval { .. } => Vec::new(),
        WaitKind::Question { .. } => question::describe(wait).into_iter().chain([answer()]).collect(),
        WaitKind::Client { arguments } => vec![
            (Tone::Warning, format!("Waiting for the result of the client's tool {tool}")),
            (Tone::Plain, arguments::exact(arguments)),
            answer(),
        ],
        WaitKind::Signal { .. } => vec![(Tone::Warning, format!("{tool} waits for the signal `{name}` until {until}"))],
        WaitKind::Timer => vec![(Tone::Warning, format!("{tool} sleeps until {until}"))],
        WaitKind::Agent { agent, child } => {
            vec![(Tone::Quiet, format!("Waiting for the agent {}, in session {child}", shield::line(agent, 200)))]
        }
        WaitKind::Retry { cause } => {
            vec![(Tone::Warning, format!("Trying again at {until}, after: {}", shield::line(cause, 400)))]
        }
        WaitKind::Settlement { key, cause, .. } => {
            let mut lines = vec![
                (Tone::Warning, format!("Outcome unknown: step `{name}` of {tool}, under the key {key}")),
                (Tone::Quiet, format!("  because {}", shield::line(cause, 400))),
            ];
            lines.extend(ways_to_settle(session, wait.wait.as_str(), shell));
            lines.push((Tone::Plain, "  If it happened, add --value with the JSON that the step returned.".into()));
            lines
        }
    }
}

fn ways_to_settle(session: &SessionId, id: &str, shell: &ShellLine) -> Lines {
    let command = |verb| format!("  {}", shell.without_sandbox().command(verb, session, Some(id)));
    vec![
        (Tone::Plain, "  Check whether it took effect, then record the answer and your evidence:".into()),
        (Tone::Strong, command("settle --happened EVIDENCE")),
        (Tone::Strong, command("settle --did-not-happen EVIDENCE")),
    ]
}

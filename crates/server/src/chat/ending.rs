//! How a turn stopped, and what it asks of the person at the page.

use std::sync::Arc;

use keelwork_core::event::{ApprovalRequested, Limit, TurnEnded, TurnStatus, Wait, WaitKind};
use keelwork_core::{Error, Result, TurnNumber, Usage, Usd, WaitId, sessions::Pending};
use serde::Serialize;
use serde_json::Value;

use super::{Call, Chat, narrator::Narrator};
use crate::routes::pending::project;

pub(crate) struct Ending {
    pub(crate) conclusion: Conclusion,
    pub(crate) usage: Option<Usage>,
    pub(crate) cost_usd: Option<Usd>,
    /// What the model was not given.
    pub(crate) warnings: Vec<Error>,
    pub(crate) prompts: Vec<Prompt>,
    /// The waits that the page cannot end.
    pub(crate) waiting: Vec<Waiting>,
}

pub(crate) enum Conclusion {
    Completed,
    Suspended,
    Cancelled,
    Limited(Limit),
    Failed(Error),
}

/// A wait that the page can end.
pub(crate) enum Prompt {
    /// The call is not shown if it is a delegated turn's.
    Approval {
        request: Arc<ApprovalRequested>,
        is_call_shown: bool,
    },
    Question {
        wait: Arc<Wait>,
        question: String,
        options: Vec<String>,
    },
    /// A tool that the page runs.
    Client(Call),
}

#[derive(Serialize)]
pub(crate) struct Waiting {
    wait: WaitId,
    kind: &'static str,
}

impl Ending {
    pub(crate) fn new(conclusion: Conclusion) -> Self {
        Self { conclusion, usage: None, cost_usd: None, warnings: Vec::new(), prompts: Vec::new(), waiting: Vec::new() }
    }

    pub(super) async fn of(chat: &Chat, turn: TurnNumber, ended: TurnEnded, narrator: &Narrator) -> Result<Self> {
        let mut ending = Self { usage: ended.usage, cost_usd: ended.cost_usd, ..Self::new(Conclusion::of(ended)) };
        ending.warnings = chat.session.state().await?.turn(turn).map(|turn| turn.warnings.clone()).unwrap_or_default();
        if !matches!(ending.conclusion, Conclusion::Suspended) {
            return Ok(ending);
        }
        for pending in chat.session.pending().await? {
            let shown = project(&pending, chat.session.id(), &chat.projection);
            match (shown.and_then(|shown| Prompt::of(shown, narrator)), pending) {
                (Some(prompt), _) => ending.prompts.push(prompt),
                (None, Pending::Approval(request)) => ending.waiting.push(Waiting::of(&Wait::from(&*request))),
                (None, Pending::Wait(wait)) => ending.waiting.push(Waiting::of(&wait)),
                (None, Pending::Unknown(_) | Pending::Overdue { .. }) => {}
            }
        }
        Ok(ending)
    }
}

impl Conclusion {
    fn of(ended: TurnEnded) -> Self {
        match (ended.outcome, ended.error, ended.limit) {
            (TurnStatus::Cancelled, ..) => Self::Cancelled,
            (TurnStatus::Suspended, ..) => Self::Suspended,
            (_, Some(error), _) => Self::Failed(error),
            (_, None, Some(limit)) => Self::Limited(limit),
            (_, None, None) => Self::Completed,
        }
    }
}

impl Prompt {
    fn of(pending: Pending, narrator: &Narrator) -> Option<Self> {
        let wait = match pending {
            // A second person decides elsewhere, and the chat must go on meanwhile.
            Pending::Approval(request) if request.approver.is_none() => {
                return Some(Self::Approval { is_call_shown: narrator.has_shown(&request.call), request });
            }
            Pending::Wait(wait) => wait,
            Pending::Approval(_) | Pending::Unknown(_) | Pending::Overdue { .. } => return None,
        };
        match wait.kind.clone() {
            WaitKind::Question { question, options, .. } => Some(Self::Question { wait, question, options }),
            WaitKind::Client { arguments } => Some(Self::Client(client_call(&wait, arguments)?)),
            WaitKind::Approval { .. }
            | WaitKind::Signal { .. }
            | WaitKind::Timer
            | WaitKind::Agent { .. }
            | WaitKind::Settlement { .. }
            | WaitKind::Retry { .. } => None,
        }
    }
}

fn client_call(wait: &Wait, arguments: Arc<Value>) -> Option<Call> {
    Some(Call { id: wait.call.clone()?, tool: wait.tool.clone()?, arguments })
}

impl Waiting {
    fn of(wait: &Wait) -> Self {
        Self { wait: wait.wait.clone(), kind: wait.kind.name() }
    }
}

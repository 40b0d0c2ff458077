//! Seeing a turn through: showing its events, asking for its approvals and answers, and reporting its outcome.

mod approval;
mod arguments;
pub(crate) mod calls;
pub(crate) mod open;
mod piped;
pub(crate) mod question;
mod reply;
mod report;
mod start;
mod view;

use approval::Answer;
use keelwork::{ApprovalId, CancelReason, Decision, Outcome, Session, TurnStatus, TurnStream, WaitId, WaitKind};
use keelwork::{CallId, state::OpenCall};
pub(crate) use piped::Piped;
pub(crate) use report::{report_failure, spending};
use serde_json::Value;
pub(crate) use start::{Choices, Start, reopen};
use view::View;

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};
use crate::{shell_line::ShellLine, signals::Signals};

/// What stands between a turn and the user.
pub(crate) struct Driver<'a> {
    pub(crate) console: &'a mut Console,
    pub(crate) signals: Signals,
    pub(crate) shell: ShellLine,
    /// The user is in `chat`, where `/resume` continues a turn.
    pub(crate) in_chat: bool,
}

impl Driver<'_> {
    /// Runs the turn that `start` starts until it needs no more from us, and reports it. A `typed` turn has an output
    /// schema. It is an `Err` only if no outcome was reported.
    pub(crate) async fn drive(
        &mut self,
        session: &Session,
        typed: bool,
        start: impl FnOnce() -> TurnStream,
    ) -> Result<Status, Failure> {
        let before = session.state().await?;
        let mut view = View::new(&before, typed);
        let told = before.unknown_calls().to_vec();
        // While it is held, the turn would have to copy the state to change it.
        drop(before);
        let mut outcome = self.watch(start(), &mut view).await?;
        while outcome.status == TurnStatus::Suspended {
            let next = if self.console.can_ask() && self.ask(session, &outcome).await? {
                session.follow(outcome.turn)
            } else if let Some(call) = self.call_held_open(session, &outcome).await? {
                let note = "a tool asked a question that cannot be answered here, so it is cancelled; \
                            to answer such questions, run this command at a terminal or use `keelwork serve`";
                self.console.note(Tone::Warning, note);
                session.cancel_call(call)
            } else {
                break;
            };
            outcome = self.watch(next.stream(), &mut view).await?;
        }
        view.conclude(&outcome, self.console);
        report::outcome(self.console, &outcome, &told, &self.shell, self.in_chat);
        Ok(self.signals.blame(outcome.status.into()))
    }

    /// The call that waits for an answer over a connection which ends with this process.
    async fn call_held_open(&self, session: &Session, outcome: &Outcome) -> Result<Option<CallId>, Failure> {
        let state = session.state().await?;
        let is_held = |call: &&OpenCall| call.asked.as_ref().is_some_and(|asked| asked.has_begun);
        let waiting = state.calls_of(outcome.turn).filter(|call| state.open_wait(call).is_some());
        let held = waiting.take(1).find(is_held).map(|call| call.call.id.clone());
        Ok(held.filter(|_| !(self.in_chat && self.console.can_ask())))
    }

    async fn watch(&mut self, mut stream: TurnStream, view: &mut View) -> Result<Outcome, Failure> {
        self.signals.direct_to(stream.cancellation());
        while let Some(event) = stream.next().await {
            view.show(&event, self.console);
        }
        self.console.clear_passing();
        self.console.end_stream();
        let outcome = stream.outcome().await.map_err(Failure::from);
        outcome.map_err(|failure| Failure { status: self.signals.blame(failure.status), ..failure })
    }

    /// Asks for the first approval or answer, and says whether there is now something to follow.
    async fn ask(&mut self, session: &Session, outcome: &Outcome) -> Result<bool, Failure> {
        let end = match self.signals.guard(read_end_of_wait(outcome, self.console)).await {
            Ok(Some(end)) => end,
            Err(CancelReason::Requested) => {
                self.console.note(Tone::Plain, "");
                self.signals.forget_interrupt();
                // Another process may have moved on while the question stood, and its turn is not ours to cancel.
                session.cancel_turn(outcome.turn).await?;
                return Ok(true);
            }
            Ok(None) | Err(_) => return Ok(false),
        };
        let stored = match end {
            EndOfWait::Decision(approval, decision) => session.decide(approval, decision).await.map(drop),
            EndOfWait::Answer(wait, value) => session.store_answer(wait, value).await.map(drop),
        };
        match stored {
            Err(error) if error.code().ends_with(".forbidden") => {
                self.console.note(Tone::Warning, error.message());
                return Ok(false);
            }
            // It expired, someone else was first, or the answer does not fit. The turn goes on by what is stored.
            Err(error) if matches!(error.code().split_once('.'), Some(("approval" | "wait", _))) => {
                self.console.note(Tone::Warning, error.message());
            }
            stored => stored?,
        }
        Ok(true)
    }
}

enum EndOfWait {
    Decision(ApprovalId, Decision),
    Answer(WaitId, Value),
}

/// `None` if the user leaves it for later, or if the turn waits for nothing that they can give here.
async fn read_end_of_wait(outcome: &Outcome, console: &mut Console) -> Option<EndOfWait> {
    if let Some(request) = outcome.approvals.first() {
        let decision = match approval::ask(request, console).await {
            Answer::Yes => Decision::approve(),
            Answer::No(comment) => comment.into_iter().fold(Decision::deny(), Decision::with_comment),
            Answer::Later => return None,
        };
        return Some(EndOfWait::Decision(request.approval.clone(), decision));
    }
    let wait = outcome.waits.iter().find(|wait| matches!(wait.kind, WaitKind::Question { .. }))?;
    Some(EndOfWait::Answer(wait.wait.clone(), question::ask(wait, console).await?))
}

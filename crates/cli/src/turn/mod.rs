//! Seeing a turn through: showing its events, asking for its approvals and reporting its outcome.

mod approval;
mod arguments;
pub(crate) mod calls;
mod piped;
mod reply;
mod report;
mod start;
mod view;

use approval::Answer;
use keelwork::{CancelReason, Decision, Outcome, Session, TurnStatus, TurnStream};
pub(crate) use piped::Piped;
pub(crate) use report::{open_questions, report_failure, spending};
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
        while outcome.status == TurnStatus::Suspended && self.console.can_ask() && self.ask(session, &outcome).await? {
            outcome = self.watch(session.follow(outcome.turn).stream(), &mut view).await?;
        }
        view.conclude(&outcome, self.console);
        report::outcome(self.console, &outcome, &told, &self.shell, self.in_chat);
        Ok(self.signals.blame(outcome.status.into()))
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

    /// Asks about the first approval, and says whether there is now something to follow.
    async fn ask(&mut self, session: &Session, outcome: &Outcome) -> Result<bool, Failure> {
        let Some(request) = outcome.approvals.first() else { return Ok(false) };
        let decision = match self.signals.guard(approval::ask(request, self.console)).await {
            Ok(Answer::Yes) => session.decide(&request.approval, Decision::approve()).await,
            Ok(Answer::No(None)) => session.decide(&request.approval, Decision::deny()).await,
            Ok(Answer::No(Some(why))) => session.decide(&request.approval, Decision::deny().with_comment(why)).await,
            Err(CancelReason::Requested) => {
                self.console.note(Tone::Plain, "");
                self.signals.forget_interrupt();
                // Another process may have moved on while the question stood, and its turn is not ours to cancel.
                session.cancel_turn(outcome.turn).await?;
                return Ok(true);
            }
            Ok(Answer::Later) | Err(_) => return Ok(false),
        };
        match decision {
            // It expired, or someone else was first. The turn goes on by what is stored.
            Err(error) if error.code().starts_with("approval.") => self.console.note(Tone::Warning, error.message()),
            decision => drop(decision?),
        }
        Ok(true)
    }
}

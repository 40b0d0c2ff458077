//! Running a call that gives its task to a named agent: the child session, its share of the caps, and its answer.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use keelwork_core::budget::{Allowance, Budget};
use keelwork_core::event::{ChildEvent, ChildReport, Delegated, EventBody, TurnStatus, Wait, WaitKind};
use keelwork_core::guardrail::Subject;
use keelwork_core::log::Header;
use keelwork_core::message::{ToolResult, ToolStatus};
use keelwork_core::sessions::{Begin, Cancel, NewTurn, Sessions, Start, Subscribe};
use keelwork_core::state::{OpenCall, SessionState};
use keelwork_core::tool::{AgentAction, DelegatedTask};
use keelwork_core::turn::{Outcome, TurnRunner};
use keelwork_core::{CancelReason, Cancellation, Digest, Error, Key, Result, SessionId, SessionKey, Usd, json, label};
use keelwork_support::guardrail::Guardrails;
use serde_json::Value;

use crate::{dispatch::Answer, gate::TurnGate};

/// How long a child that was told to stop has to store its ending, before its parent stores its own.
const STOP_GRACE: Duration = Duration::from_millis(1500);

/// One call and its child session.
struct Child<'a> {
    gate: &'a TurnGate<'a>,
    call: &'a OpenCall,
    delegated: Arc<Delegated>,
    session: SessionKey,
    sessions: &'a Arc<dyn Sessions>,
    runner: &'a Arc<dyn TurnRunner>,
}

/// Interrupts a child whose call is dropped. The call's next holder continues it, or cancels it.
struct InterruptOnDrop(Cancellation);

impl Drop for InterruptOnDrop {
    fn drop(&mut self) {
        self.0.cancel(CancelReason::Shutdown);
    }
}

impl TurnGate<'_> {
    /// Starts or continues the child of `call`, until it has ended, waits, or is stopped.
    pub(crate) async fn delegate(&self, call: &OpenCall, agent: &Arc<str>, arguments: &Value) -> Result<Answer> {
        let ports = self.turn.ports();
        let Some((sessions, runner)) = ports.get::<dyn Sessions>().zip(ports.get::<dyn TurnRunner>()) else {
            let message =
                "this turn cannot delegate, because it has no turn runner; run the turn with `Agent` or `Steps::run`";
            return Err(Error::new("agent.cannot_delegate", message));
        };
        let delegated = match &call.delegated {
            Some(delegated) => delegated.clone(),
            None => self.store_delegation(call, agent, &**sessions).await?,
        };
        let session = self.turn.info().session.sibling(delegated.child.clone());
        Child { gate: self, call, delegated, session, sessions, runner }.run(arguments).await
    }

    /// The session comes first, so that a delegation whose session is missing is known to have lost it.
    async fn store_delegation(
        &self,
        call: &OpenCall,
        agent: &Arc<str>,
        sessions: &dyn Sessions,
    ) -> Result<Arc<Delegated>> {
        let info = self.turn.info();
        // The child copies the calls that this session must not repeat from its committed events.
        self.turn.flush().await?;
        let name = Digest::of(call.idempotency_key(info.incarnation).as_bytes()).to_string();
        let child = SessionId::new(format!("agent-{name:.20}"))?;
        let mut header = Header::from(info.session.sibling(child.clone()));
        header.parent = Some(info.session.id.clone());
        header.labels = label::of_host(&sessions.head(&info.session).await?.header.labels);
        sessions.open(header).await?;

        let delegated = Arc::new(Delegated::new(call.call.id.clone(), agent.clone(), child, self.share(agent)?));
        self.turn.append(EventBody::Delegated(delegated.clone()))?;
        self.turn.flush().await.map(|()| delegated)
    }

    /// What the turn has left is split evenly among the turn itself and the batch's delegations that have not begun.
    fn share(&self, agent: &str) -> Result<Allowance> {
        let delegates = |call: &&OpenCall| {
            let action = self.catalog.get(&call.call.name).and_then(|it| it.tool.rules().agent_action.as_ref());
            call.delegated.is_none() && matches!(action, Some(AgentAction::Delegate(_)))
        };
        let number = self.turn.info().number;
        let parts = 1 + self.turn.with_state(|state| state.calls_of(number).filter(delegates).count()) as u64;
        let left = self.turn.allowance(self.hooks::<dyn Budget>().last());
        let tokens = left.prompt_tokens.map(|tokens| tokens / parts);
        let cost = left.cost_usd.map(|cost| Usd::from_nanos(cost.as_nanos() / parts));
        let (_, spec) = self.turn.named_agent_called(agent)?;
        Ok(Allowance::new(tokens, cost).at_most(Allowance::new(spec.max_prompt_tokens, spec.max_cost_usd)))
    }

    /// The final report that goes with the result of `call`. In one commit, since either alone would mislead.
    pub(crate) fn take_report(&self, call: &OpenCall, result: &ToolResult) -> Option<EventBody> {
        let mut report = self.final_reports.lock().remove(&call.call.id)?;
        // A reply that reaches the model accounts for the effects that are known.
        let is_accounted_for = result.status == ToolStatus::Ok && !result.withheld;
        report.effects.retain(|effect| effect.unknown || !is_accounted_for);
        Some(EventBody::ChildReported(Arc::new(report)))
    }
}

impl Child<'_> {
    async fn run(&self, arguments: &Value) -> Result<Answer> {
        let turn = self.gate.turn;
        loop {
            let start = match self.sessions.state(&self.session).await {
                Ok(state) => self.start(&state, arguments)?,
                Err(error) if matches!(error.code(), "session.not_found" | "store.corrupt") => return Ok(self.lost()),
                Err(error) => return Err(error),
            };
            let is_new = matches!(start, Start::New(_));
            let ended = self.run_turn(start).await;
            if let Some(reason) = turn.info().cancellation.reason()
                && !matches!(&ended, Ok(Some(outcome)) if outcome.status == TurnStatus::Completed)
            {
                return Ok(Answer::Stopped(reason));
            }
            match ended {
                Ok(Some(outcome)) => match outcome.status {
                    TurnStatus::Suspended => return self.wait().await,
                    TurnStatus::Interrupted => {}
                    TurnStatus::Completed | TurnStatus::Partial | TurnStatus::Failed | TurnStatus::Cancelled => {
                        return self.finish(&outcome).await;
                    }
                },
                // Each further try counts as a crash of the child, so it ends as parked at the latest.
                Ok(None) => {}
                Err(error) if error.code() == "turn.lease_lost" => {}
                Err(error) if is_new && !error.is_retryable() => return self.refused(error).await,
                Err(error) => return Err(error),
            }
        }
    }

    fn start(&self, state: &SessionState, arguments: &Value) -> Result<Start> {
        let parent = self.gate.turn;
        let key = Key::new("delegated")?;
        if let Some(begun) = state.keyed_turn(&key) {
            let goes_on = matches!(begun.status(), None | Some(TurnStatus::Interrupted));
            if goes_on && parent.with_state(|state| state.open_turn().is_some_and(|open| open.crashes > 0)) {
                // It counts as the parent's progress. A child that keeps killing the process is parked, and answers.
                self.report(state)?;
            }
            return Ok(Start::Follow(begun.number));
        }
        let task = json::read::<DelegatedTask>(arguments).map_err(|cause| Error::new("tool.invalid", cause))?.task;
        let started = &parent.info().started;
        let mut turn = NewTurn::message(task);
        turn.key = Some(key);
        turn.principal = Some(started.principal.clone());
        turn.grants = started.grants.clone();
        turn.only_own_grants = true;
        turn.untrusted = parent.with_state(SessionState::holds_untrusted);
        turn.depth = started.depth + 1;
        turn.settings = started.settings.for_child();
        turn.settings.agent = Some(self.delegated.agent.clone());
        turn.settings.max_prompt_tokens = self.delegated.allowance.prompt_tokens;
        turn.settings.max_cost_usd = self.delegated.allowance.cost_usd;
        Ok(turn.into())
    }

    /// Runs the child's turn, and passes its events on. `None` if it was told to stop and did not end in time.
    async fn run_turn(&self, start: Start) -> Result<Option<Outcome>> {
        let parent = self.gate.turn;
        let mut begin = Begin::new(self.session.clone(), start);
        begin.by_parent = true;
        let signal = InterruptOnDrop(begin.cancellation.clone());
        let subscribe = Subscribe::new(self.session.clone());
        let until = subscribe.until.clone();
        let mut events = self.sessions.subscribe(subscribe);
        let passing_on = async {
            while let Some(Ok(event)) = events.next().await {
                parent.emit(EventBody::ChildEvent(Arc::new(ChildEvent::new(&self.delegated, event))));
            }
        };
        let stopping = pin!(async {
            let reason = parent.info().cancellation.cancelled().await;
            // Whoever continued a pending call did not ask for it, so their leaving does not end it.
            signal.0.cancel(if self.call.is_pending() { CancelReason::Shutdown } else { reason });
            tokio::time::sleep(STOP_GRACE).await;
        });
        let running = async {
            let ended = tokio::select! {
                biased;
                () = stopping => Ok(None),
                ended = self.runner.run(begin) => ended,
            };
            until.cancel(CancelReason::Requested);
            ended
        };
        tokio::join!(biased; running, passing_on).0
    }

    /// The call waits until the child's own next deadline, or until something ends the child's wait.
    async fn wait(&self) -> Result<Answer> {
        self.report(&*self.sessions.state(&self.session).await?)?;
        let Delegated { call, agent, child, .. } = &*self.delegated;
        let mut wait = Wait::new(WaitKind::Agent { agent: agent.clone(), child: child.clone() });
        wait.call = Some(call.clone());
        wait.tool = Some(self.call.call.name.clone());
        wait.expires_at = self.sessions.head(&self.session).await?.wake_at;
        self.gate.turn.append(EventBody::WaitOpened(Arc::new(wait))).map(|()| Answer::Waits)
    }

    async fn finish(&self, outcome: &Outcome) -> Result<Answer> {
        let is_complete = outcome.status == TurnStatus::Completed;
        if outcome.status == TurnStatus::Failed {
            // Nobody will resume it, so the calls that it left open are closed.
            self.sessions.cancel(Cancel::new(self.session.clone())).await?;
        }
        let may_be_withheld = Guardrails::of(self.gate.turn, Subject::Result).is_some();
        let may_need_effects = !is_complete || may_be_withheld || !outcome.unknown.is_empty();
        let effects = if may_need_effects { self.sessions.effects(&self.session).await? } else { Vec::new() };
        let state = self.sessions.state(&self.session).await?;
        let mut result = self.result(outcome);
        result.untrusted = state.holds_untrusted();
        Ok(self.done(result, ChildReport::of(self.session.id.clone(), &state).into_final(effects)))
    }

    fn result(&self, outcome: &Outcome) -> ToolResult {
        let cause = match (outcome.status, outcome.limit, &outcome.error) {
            (TurnStatus::Completed, ..) => return ToolResult::new(&self.call.call, ToolStatus::Ok, &*outcome.reply),
            (TurnStatus::Cancelled, ..) => return self.call.abandoned("it was cancelled"),
            (_, Some(limit), _) => format!("it reached its limit ({limit})"),
            (_, None, Some(error)) => error.message().to_owned(),
            (status, None, None) => format!("it is {status}"),
        };
        let last_words =
            if outcome.reply.is_empty() { String::new() } else { format!("\nIts last reply: {}", outcome.reply) };
        self.error(&format!("did not finish: {cause}{last_words}"))
    }

    /// The answer for a task that was not admitted. If it was, the child may have acted, so the call stays open.
    async fn refused(&self, error: Error) -> Result<Answer> {
        let state = self.sessions.state(&self.session).await?;
        if state.last_turn().is_some() {
            return Err(error);
        }
        let report = ChildReport::of(self.session.id.clone(), &state).into_final(Vec::new());
        Ok(self.done(self.error(&format!("did not take the task: {}", error.message())), report))
    }

    fn lost(&self) -> Answer {
        let result = self
            .error("has no answer, because its session was removed or is damaged. It may have done part of the task.");
        let report = self.gate.turn.with_state(|state| {
            state.open_delegations().find(|open| open.started == self.delegated).map(|open| open.report_of_lost_child())
        });
        match report {
            Some(report) => self.done(result, report),
            None => Answer::Done(result),
        }
    }

    fn error(&self, what: &str) -> ToolResult {
        ToolResult::new(
            &self.call.call,
            ToolStatus::Error,
            format!("Error: the agent `{}` {what}", self.delegated.agent),
        )
    }

    fn done(&self, result: ToolResult, report: ChildReport) -> Answer {
        self.gate.final_reports.lock().insert(self.call.call.id.clone(), report);
        Answer::Done(result)
    }

    fn report(&self, state: &SessionState) -> Result<()> {
        self.gate.turn.append(EventBody::ChildReported(Arc::new(ChildReport::of(self.session.id.clone(), state))))
    }
}

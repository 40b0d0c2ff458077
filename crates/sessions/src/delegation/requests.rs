//! Requests that are made to one session and may be meant for a delegated one below it.

use std::sync::Arc;

use keelwork_core::event::{ChildUnknown, EventBody, ToolReconciled};
use keelwork_core::log::{Commit, Head};
use keelwork_core::sessions::{Answer, Begin, Begun, Cancel, CancelCall, Decide, SendSignal, Settle, Start};
use keelwork_core::state::{Approval, SessionState};
use keelwork_core::turn::{Ending, Turn};
use keelwork_core::{BoxFuture, CallId, CancelReason, Result, SessionKey, TurnNumber, WaitId, label};

use super::{belongs_to_parent, takes_part, unless_lost};
use crate::change::Shared;
use crate::lease::{Document, Holding};
use crate::rules::begin::Situation;
use crate::rules::{Draft, control, signals, waits};

/// How to tell which session a request is for.
enum Target<'a> {
    Itself,
    Wait(&'a WaitId),
    Signal(&'a str),
}

impl Shared {
    pub(crate) async fn cancel(&self, cancel: &Cancel) -> Result<Option<TurnNumber>> {
        let cancelled = self.route(&cancel.session, Target::Itself, |draft, at| control::cancel(draft, cancel, at));
        cancelled.await.map(|(turn, _)| turn)
    }

    pub(crate) async fn decide(&self, decide: &Decide) -> Result<Approval> {
        let wait = decide.decision.approval.as_str().into();
        let decided = self.route(&decide.session, Target::Wait(&wait), |draft, at| waits::decide(draft, decide, at));
        let (mut approval, delegating_turn) = decided.await?;
        approval.turn = delegating_turn.unwrap_or(approval.turn);
        Ok(approval)
    }

    pub(crate) async fn answer(&self, answer: &Answer) -> Result<TurnNumber> {
        let answered =
            self.route(&answer.session, Target::Wait(&answer.wait), |draft, at| waits::answer(draft, answer, at));
        answered.await.map(|(turn, delegating_turn)| delegating_turn.unwrap_or(turn))
    }

    pub(crate) async fn signal(&self, send: &SendSignal) -> Result<bool> {
        let target = Target::Signal(send.signal.name.as_str());
        let sent =
            self.route(&send.session, target, |draft, at| signals::send(draft, send, at, self.options.max_signals));
        sent.await.map(|(is_new, _)| is_new)
    }

    /// Has the root above the delegated `child` give it the signal `name`, unless that serves another wait. So a payload
    /// that is sent twice cannot answer two children.
    pub(crate) async fn claim_signal(&self, child: &SessionKey, name: Arc<str>) -> Result<bool> {
        let Some(root) = self.ancestors(child).await?.pop() else { return Ok(true) };
        let mut claim = ChildUnknown::new(child.id.clone());
        claim.signal = Some(name.clone());
        let claimed = self.control(&root.head.header.key, |draft, _| match draft.state().child_with_signal(&name) {
            Some(holder) => Ok(*holder == child.id),
            None if draft.state().signal_wait(&name).is_some() => Ok(false),
            None => draft.push(None, EventBody::ChildUnknown(claim.clone())).map(|()| true),
        });
        claimed.await
    }

    pub(crate) async fn cancel_call(&self, mut cancel: CancelCall) -> Result<TurnNumber> {
        let asked = cancel.session.clone();
        if let Some((session, call)) = self.call_below(&asked, &cancel.call).await? {
            cancel.session = session;
            cancel.call = call;
        }
        let cancelled = self.route(&cancel.session, Target::Itself, |draft, at| waits::cancel_call(draft, &cancel, at));
        let turn = match cancelled.await {
            Err(error) if error.code() == "call.not_waiting" => {
                self.cancel_running_child(&cancel).await?.ok_or(error)?
            }
            cancelled => cancelled?.0,
        };
        Ok(self.delegating_turn(&asked, &cancel.session).await?.unwrap_or(turn))
    }

    /// If the call is a delegation whose child runs, this cancels the child and gives the call's turn.
    async fn cancel_running_child(&self, cancel: &CancelCall) -> Result<Option<TurnNumber>> {
        let (_, state) = self.head_and_state(&cancel.session).await?;
        let Some(open) = state.open_delegations().find(|open| open.started.call == cancel.call) else {
            return Ok(None);
        };
        let mut of_child = Cancel::new(cancel.session.sibling(open.started.child.clone()));
        of_child.role = cancel.principal.role;
        Ok(self.cancel(&of_child).await?.map(|_| open.turn))
    }

    /// The sessions above an ended child have told their models that its call is unknown, so they are told again.
    pub(crate) async fn settle(&self, mut settle: Settle) -> Result<()> {
        if let Some((session, call)) = self.call_below(&settle.session, &settle.reconciled.call).await? {
            settle.session = session;
            settle.reconciled.call = call;
        }
        let rule = |draft: &mut Draft<'_>, at: &Situation<'_>| control::settle(draft, &settle, at);
        if self.alone(&settle.session, &rule).await?.is_some() {
            return Ok(());
        }
        let call = settle.reconciled.call.in_session(&settle.session.id);
        let was_told = |state: &SessionState| state.delegated_unknown_calls().contains(&call);
        let ancestors = self.ancestors(&settle.session).await?;
        for ancestor in &ancestors {
            let checked = self.control(&ancestor.head.header.key, |draft, at| {
                if was_told(draft.state()) { control::check_not_running(at) } else { Ok(()) }
            });
            checked.await?;
        }
        self.route(&settle.session, Target::Wait(&settle.reconciled.call.as_str().into()), rule).await?;
        let reconciled = ToolReconciled::new(call.clone(), settle.reconciled.settlement.clone());
        for ancestor in &ancestors {
            // If a turn has begun there meanwhile, it goes untold, and a repeat of the call still needs approval.
            let told = self.control(&ancestor.head.header.key, |draft, at| {
                if !was_told(draft.state()) || at.holding != Holding::Free {
                    return Ok(());
                }
                draft.push(None, EventBody::ToolReconciled(reconciled.clone()))
            });
            told.await?;
        }
        Ok(())
    }

    /// Continues the root above the delegated session of `begin`, which then runs that session's turn. `head` is that
    /// session's.
    pub(crate) fn begin_at_root(self: &Arc<Self>, mut begin: Begin, head: Head) -> BoxFuture<'_, Result<Begun>> {
        Box::pin(async move {
            self.sync_family(&begin.session).await?;
            let ancestors = self.ancestors(&begin.session).await?;
            let root = ancestors.last().filter(|_| ancestors.iter().all(|ancestor| ancestor.waits));
            begin.start = match (&begin.start, root) {
                (Start::Due, Some(root)) if root.has_failed => return self.rest(&head).await.map(|()| Begun::Idle),
                // A plugin runs that root's turns, and has been woken.
                (Start::Due, Some(root)) if root.head.header.labels.contains_key(label::QUEUE) => {
                    return Ok(Begun::Idle);
                }
                (Start::Due, None) => return Ok(Begun::Idle),
                (Start::Due, Some(_)) => Start::Due,
                (Start::Follow(_) | Start::Resume, Some(root)) => Start::Follow(root.turn),
                (Start::Follow(_) | Start::Resume, None) | (Start::New(_), _) => {
                    return Err(belongs_to_parent(&begin.session));
                }
            };
            begin.session = root.map_or(begin.session, |root| root.head.header.key.clone());
            self.begin(begin).await
        })
    }

    /// Clears the wake time of a child that no worker can continue. Whatever continues its root will run it.
    ///
    /// `head` must be from before the family was synced, so that the root has heard of all that made the child due.
    async fn rest(&self, head: &Head) -> Result<()> {
        if Document::of(head)?.lease.is_some() {
            return Ok(());
        }
        let mut commit = Commit::on(head);
        commit.wake_at = None;
        // After a conflict it is still due, and is looked at again.
        self.store.commit(&commit, self.give_up_at()).await.map(drop)
    }

    /// Cancels a delegated turn that was just taken, unless its parent still waits for it. The turn is taken first, so either
    /// this finds the parent's cancellation, or whoever stored that finds this turn.
    pub(crate) async fn hold_if_awaited(&self, turn: Turn) -> Result<Begun> {
        let ending = match self.is_awaited(&turn.info().session).await {
            Ok(true) => return Ok(Begun::Held(turn)),
            Ok(false) => Ending::Cancelled(CancelReason::Requested),
            Err(error) => return turn.end(Ending::Cancelled(CancelReason::Shutdown)).await.and(Err(error)),
        };
        turn.end(ending).await.map(|outcome| Begun::Ended(Box::new(outcome)))
    }

    /// Applies `rule` to the session that is the `target`. If that is below `session`, it also gives the turn of `session`
    /// that delegated.
    async fn route<T>(
        &self,
        session: &SessionKey,
        target: Target<'_>,
        rule: impl Fn(&mut Draft<'_>, &Situation<'_>) -> Result<T>,
    ) -> Result<(T, Option<TurnNumber>)> {
        if let Some(answer) = self.alone(session, &rule).await? {
            return Ok((answer, None));
        }
        let is_it = |state: &SessionState| match target {
            Target::Itself => true,
            Target::Wait(wait) => state.wait(wait).is_some(),
            Target::Signal(name) => state.signal_wait(name).is_some(),
        };
        let found = self.find(session.clone(), &is_it).await?.unwrap_or_else(|| session.clone());
        // First, so that a child whose cancellation is still owed takes no answer.
        self.sync_family(&found).await?;
        let answer = self.control(&found, &rule).await?;
        self.sync_family(&found).await?;
        Ok((answer, self.delegating_turn(session, &found).await?))
    }

    /// Applies `rule` to `session`, unless that takes part in a delegation.
    async fn alone<T>(
        &self,
        session: &SessionKey,
        rule: impl Fn(&mut Draft<'_>, &Situation<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.control(session, |draft, at| if takes_part(draft.state()) { Ok(None) } else { rule(draft, at).map(Some) })
            .await
    }

    /// The turn of `session` that delegated down to `below`, if one did.
    async fn delegating_turn(&self, session: &SessionKey, below: &SessionKey) -> Result<Option<TurnNumber>> {
        if session == below {
            return Ok(None);
        }
        let ancestors = unless_lost(self.ancestors(below).await)?.unwrap_or_default();
        Ok(ancestors.iter().find(|ancestor| ancestor.head.header.key == *session).map(|ancestor| ancestor.turn))
    }

    /// The session and the call that `call` names, if it is `SESSION/CALL` for a delegated session below `session`.
    async fn call_below(&self, session: &SessionKey, call: &CallId) -> Result<Option<(SessionKey, CallId)>> {
        let Some((named, own_id)) = call.split_session() else { return Ok(None) };
        let named = session.sibling(named);
        // A fork has a copy of such a call, under the same id.
        let is_copy = self.head_and_state(session).await?.1.unknown_calls().iter().any(|it| it.call == *call);
        Ok(self.delegating_turn(session, &named).await?.filter(|_| !is_copy).map(|_| (named, own_id)))
    }
}

//! Paying what a parent and its children owe each other. Every step can be repeated, by any process, at any time.

use std::sync::Arc;

use keelwork_core::event::{ChildReport, EventBody, Signal, SignalRejected};
use keelwork_core::sessions::{Cancel, SendSignal};
use keelwork_core::state::{Delegation, SessionState};
use keelwork_core::{BoxFuture, Result, SessionKey};

use super::unless_lost;
use crate::change::Shared;
use crate::lease::Holding;
use crate::left_out;
use crate::rules::{self, close, control, signals};

/// A signal that came before its wait, with the session that keeps it.
type KeptSignal = (SessionKey, Arc<Signal>);

impl Shared {
    /// Brings `session` and the delegated sessions below it into step. `false` if one of the delegated ones is still held.
    pub(crate) async fn sync(&self, session: &SessionKey) -> Result<bool> {
        self.sync_below(session, Vec::new()).await
    }

    /// As [`sync`](Self::sync), from the root above `session`. A child that nobody waits for is stopped.
    pub(crate) async fn sync_family(&self, session: &SessionKey) -> Result<()> {
        let ancestors = self.ancestors(session).await?;
        let is_awaited = !ancestors.is_empty() && ancestors.iter().all(|ancestor| ancestor.waits);
        if !is_awaited && self.head_and_state(session).await?.1.is_delegated() {
            self.stop(session).await?;
        }
        self.sync(ancestors.last().map_or(session, |root| &root.head.header.key)).await.map(drop)
    }

    fn sync_below<'a>(&'a self, session: &'a SessionKey, mut kept: Vec<KeptSignal>) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            // A turn whose holder vanished has not closed its calls yet, so the rest of the family cannot see them.
            let (state, is_free) = self
                .control(session, |draft, at| {
                    let is_free = at.holding == Holding::Free;
                    let is_cancelled = draft.state().open_turn().is_some_and(|turn| turn.cancel_requested);
                    if is_free && (is_cancelled || draft.state().is_delegated()) {
                        close::recover(draft)?;
                    }
                    Ok((draft.shared_state(), is_free))
                })
                .await?;
            self.pass_on_signals(session, &state, &kept).await?;
            kept.extend(state.kept_signals().iter().map(|signal| (session.clone(), signal.clone())));

            let mut is_in_step = is_free || !state.is_delegated();
            for delegation in state.open_delegations() {
                let child = session.sibling(delegation.started.child.clone());
                if state.waits_for(delegation) {
                    is_in_step &= unless_lost(self.sync_below(&child, kept.clone()).await)?.unwrap_or(true);
                    self.wake(session, delegation, &child).await?;
                } else if !self.stop(&child).await? {
                    is_in_step = false;
                } else if state.unfinished_call(&delegation.started.call).is_none() {
                    is_in_step &= self.store_final_report(session, delegation, &child).await?;
                }
            }
            Ok(is_in_step)
        })
    }

    /// Gives `session` the signals for its waits that sessions above it have `kept`.
    async fn pass_on_signals(&self, session: &SessionKey, state: &SessionState, kept: &[KeptSignal]) -> Result<()> {
        for (keeper, signal) in kept {
            if !state.signal_wait(signal.name.as_str()).is_some_and(|wait| wait.is_open()) {
                continue;
            }
            let send = SendSignal::new(session.clone(), Signal::clone(signal));
            let reason = match self.control(session, |draft, at| signals::send(draft, &send, at, 0)).await {
                Ok(_) => format!("it was passed on to the delegated session `{}`", session.id),
                Err(error) if error.code().starts_with("wait.") => error.message().to_owned(),
                Err(error) => return Err(error),
            };
            let released = self.control(keeper, |draft, _| {
                if !draft.state().kept_signals().iter().any(|kept| kept.key == signal.key) {
                    return Ok(());
                }
                draft.push(None, EventBody::SignalRejected(SignalRejected::new(signal.key.clone(), reason.clone())))
            });
            released.await?;
        }
        Ok(())
    }

    /// Ends the parent's wait for `child`, if the child can go on or has ended.
    async fn wake(&self, parent: &SessionKey, delegation: &Delegation, child: &SessionKey) -> Result<()> {
        let found = unless_lost(self.head_and_state(child).await)?;
        if found.is_some_and(|(head, state)| rules::delegation::is_held_up(&state, head.now)) {
            return Ok(());
        }
        self.control(parent, |draft, _| rules::delegation::end_wait(draft, &delegation.started)).await
    }

    /// Cancels the turn of `child`, and those below it. `false` if one of them is still held.
    async fn stop(&self, child: &SessionKey) -> Result<bool> {
        let stopped = async {
            let cancel = Cancel::new(child.clone());
            self.control(child, |draft, at| control::cancel(draft, &cancel, at)).await?;
            self.sync(child).await
        };
        Ok(unless_lost(stopped.await)?.unwrap_or(true))
    }

    /// Stores what the stopped `child` used and did. `false` while the parent is held, since it adds a note to the history.
    async fn store_final_report(
        &self,
        parent: &SessionKey,
        delegation: &Delegation,
        child: &SessionKey,
    ) -> Result<bool> {
        let report = match unless_lost(self.head_and_state(child).await)? {
            Some((_, state)) => {
                ChildReport::of(child.id.clone(), &state).into_final(left_out::of_delegated(self, child).await?)
            }
            None => delegation.report_of_lost_child(),
        };
        let report = Arc::new(report);
        let stored = self.control(parent, |draft, at| {
            if !draft.state().open_delegations().any(|open| open.started.child == child.id) {
                return Ok(true);
            }
            if at.holding != Holding::Free {
                return Ok(false);
            }
            draft.push(Some(delegation.turn), EventBody::ChildReported(report.clone())).map(|()| true)
        });
        stored.await
    }
}

//! Requests that end waits and settle unknown calls.

use keelwork::event::{ApprovalRequested, WaitEnd};
use keelwork::sessions::{ListPending, Pending};
use keelwork::{Agent, CallId, Decision, EventBody, Result, Wait, WaitKind};

use super::{Client, Request};
use crate::{bank, model, world::World};

pub(super) async fn settle_all(world: &World, agent: &Agent, request: &Request) -> Result<()> {
    let mut list = ListPending::all_owners();
    loop {
        let page = agent.pending(list.clone()).await?;
        for (key, pending) in page.items {
            let client = Client::new(world, request, agent.existing_session(&key.owner, &key.id).await?);
            if let Err(error) = client.settle(&pending).await {
                // The next round tries again, and what is never settled is found at the end.
                world.trace(|| format!("settling in {} gave {}", key.id, error.code()));
            }
        }
        list.after = page.next;
        if list.after.is_none() {
            return Ok(());
        }
    }
}

impl Client<'_> {
    pub(super) async fn respond(&self) -> Result<()> {
        let all = self.owner.pending().await?;
        let Some(pending) = self.world.pick(&all) else { return Ok(()) };
        // What a person saw may be out of date by the time that they act.
        tokio::time::sleep(self.world.millis(if self.world.one_in(10) { 0..=6000 } else { 0..=100 })).await;
        let wait = match pending {
            Pending::Approval(request) if self.world.one_in(12) => return self.cancel_call(&request.call).await,
            Pending::Approval(request) => return self.decide(request).await,
            Pending::Unknown(_) | Pending::Overdue { .. } => return self.settle(pending).await,
            Pending::Wait(wait) => wait,
        };
        match (&wait.kind, &wait.call, &wait.name) {
            (_, Some(call), _) if self.world.one_in(10) => self.cancel_call(call).await,
            (WaitKind::Question { .. }, ..) => self.answer(wait).await,
            (WaitKind::Signal { .. }, _, Some(name)) => self.signal(name).await,
            _ => self.settle(pending).await,
        }
    }

    pub(super) async fn webhook(&self) -> Result<()> {
        let owner = &self.owner.key().owner;
        let latest = self.world.bank.lock().effects.iter().rposition(|effect| effect.session.owner == *owner);
        match latest {
            Some(place) => self.signal(&bank::receipt(place)).await,
            None => Ok(()),
        }
    }

    async fn decide(&self, request: &ApprovalRequested) -> Result<()> {
        let approves = !self.world.one_in(5);
        let may_edit = request.step.is_none() && request.arguments.get("order").is_some();
        let (action, decision) = match approves {
            true if may_edit && self.world.one_in(6) => ("edit", Decision::approve_with(model::arguments(self.world))),
            true => ("approve", Decision::approve()),
            false => ("deny", Decision::deny()),
        };
        let approval = request.approval.clone();
        if self.world.one_in(2) {
            self.adjuster.decide(approval.clone(), decision).await?;
        } else {
            self.told("follow", &self.adjuster.continue_with(approval.clone(), decision).await?);
        }
        self.stored_below(action, move |body| {
            matches!(body, EventBody::ApprovalDecided(it) if it.approval == approval && it.approved == approves)
        });
        Ok(())
    }

    async fn answer(&self, wait: &Wait) -> Result<()> {
        let id = wait.wait.clone();
        let answer = self.request.key.clone();
        if self.world.one_in(2) {
            self.customer.store_answer(id.clone(), &answer).await?;
        } else {
            self.told("follow", &self.customer.answer(id.clone(), &answer).await?);
        }
        self.stored_below("answer", move |body| {
            let EventBody::WaitEnded(ended) = body else { return false };
            ended.wait == id && matches!(&ended.end, WaitEnd::Answered { value, .. } if **value == *answer)
        });
        Ok(())
    }

    async fn signal(&self, name: &str) -> Result<()> {
        let key = self.request.key.clone();
        self.owner.signal_once(&key, name, &key).await?;
        self.stored_below("signal", move |body| matches!(body, EventBody::Signal(it) if it.key.as_str() == key));
        Ok(())
    }

    async fn cancel_call(&self, call: &CallId) -> Result<()> {
        self.told("cancel a call", &self.adjuster.cancel_call(call.clone()).await?);
        Ok(())
    }

    /// Passes on what the bank says, if `pending` is an unknown call or step.
    async fn settle(&self, pending: &Pending) -> Result<()> {
        let (id, key) = match pending {
            Pending::Unknown(call) => (call.call.clone(), &call.key),
            Pending::Wait(wait) => match &wait.kind {
                WaitKind::Settlement { key, .. } => (wait.wait.as_str().into(), key),
                _ => return Ok(()),
            },
            Pending::Approval(_) | Pending::Overdue { .. } => return Ok(()),
        };
        let settlement = self.world.bank.lock().settle(key);
        let evidence = settlement.evidence.clone();
        self.adjuster.settle(id, settlement).await?;
        self.stored_below("settle", move |body| match body {
            EventBody::ToolReconciled(it) => it.settlement.evidence == evidence,
            EventBody::WaitEnded(it) => matches!(&it.end, WaitEnd::Settled(it) if it.evidence == evidence),
            _ => false,
        });
        Ok(())
    }
}

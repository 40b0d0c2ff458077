//! Requests that begin, steer, stop, copy or remove turns.

use futures_util::StreamExt;
use keelwork::{EventBody, Result, TurnNumber, TurnRequest, TurnStatus};
use serde_json::json;

use super::Client;

impl Client<'_> {
    pub(super) async fn send(&self) -> Result<()> {
        self.run_keyed("send", self.customer.turn(self.text())).await
    }

    pub(super) async fn send_and_leave(&self) -> Result<()> {
        let mut turn = self.customer.turn(self.text());
        if self.world.one_in(2) {
            turn = turn.detached();
        }
        let subscription = self.owner.subscribe();
        let patience = self.world.millis(1..=150);
        let watching = async {
            let mut events = subscription.filter_map(|event| std::future::ready(event.ok()));
            while let Some(event) = events.next().await {
                let Some(seq) = event.seq else { continue };
                let kind = event.kind().to_owned();
                let what = format!("`{kind}` as event {seq}");
                self.world
                    .monitor
                    .acknowledged(self.owner.key(), what, move |it| it.seq == Some(seq) && it.kind() == kind);
            }
        };
        let _ = tokio::time::timeout(patience, async { tokio::join!(turn.into_future(), watching) }).await;
        self.world.count("action", "send and leave");
        Ok(())
    }

    pub(super) async fn call(&self) -> Result<()> {
        const TOOLS: [&str; 6] = ["pay", "wire", "notify", "book", "ship", "claim"];
        let choice = self.request.choice as usize;
        let arguments = json!({ "order": choice / TOOLS.len() % 3 });
        self.run_keyed("call a tool", self.customer.call(TOOLS[choice % TOOLS.len()], arguments)).await
    }

    pub(super) async fn deliver(&self) -> Result<()> {
        self.customer.deliver(&self.request.key, self.text()).await?;
        self.in_inbox("deliver");
        Ok(())
    }

    pub(super) async fn steer(&self) -> Result<()> {
        self.customer.steer_once(&self.request.key, self.text()).await?;
        self.in_inbox("steer");
        Ok(())
    }

    pub(super) async fn withdraw(&self) -> Result<()> {
        let state = self.owner.state().await?;
        let Some(entry) = state.inbox().first().map(|entry| entry.entry.clone()) else { return Ok(()) };
        if self.customer.withdraw(&entry).await? {
            self.stored("withdraw", move |_, body| matches!(body, EventBody::InboxDropped(it) if it.entry == entry));
        }
        Ok(())
    }

    pub(super) async fn cancel(&self) -> Result<()> {
        let Some(turn) = self.customer.cancel().await? else { return Ok(()) };
        self.stored("cancel", move |of, body| {
            let has_ended = matches!(body, EventBody::TurnEnded(ended) if ended.outcome == TurnStatus::Cancelled);
            of == Some(turn) && (has_ended || matches!(body, EventBody::CancelRequested(_)))
        });
        Ok(())
    }

    pub(super) async fn rescue(&self) -> Result<()> {
        if self.owner.state().await?.open_calls().next().is_some() {
            self.told("resume a parked turn", &self.customer.resume().await?);
        }
        Ok(())
    }

    pub(super) async fn fork(&self) -> Result<()> {
        let copy = match self.world.one_in(2) {
            true => self.customer.fork(&self.request.key).await?,
            false => self.customer.fork_at(self.recent_turn().await?, &self.request.key).await?,
        };
        self.world.count("action", "fork");
        self.world.monitor.acknowledged(copy.key(), "the fork", |it| matches!(it.body, EventBody::SessionForked(_)));
        Ok(())
    }

    pub(super) async fn redo(&self) -> Result<()> {
        let mut redo = self.customer.redo(self.recent_turn().await?);
        if self.world.one_in(2) {
            redo = redo.force();
        }
        self.run_keyed("redo", redo).await
    }

    pub(super) async fn remove(&self) -> Result<()> {
        if self.world.one_in(2) {
            self.owner.force_remove().await?;
        } else {
            self.owner.remove().await?;
        }
        self.world.count("action", "remove");
        Ok(())
    }

    fn text(&self) -> String {
        format!("Message {}", self.request.key)
    }

    async fn recent_turn(&self) -> Result<TurnNumber> {
        let last = self.owner.state().await?.last_turn().map(|turn| turn.number).unwrap_or_default();
        Ok(TurnNumber(last.0.saturating_sub(self.world.number(0..=2).into())))
    }

    async fn run_keyed(&self, action: &str, turn: TurnRequest) -> Result<()> {
        let outcome = turn.key(&self.request.key).spawn().outcome().await?;
        let number = outcome.turn;
        self.told(action, &outcome);
        let key = self.request.key.clone();
        self.world.monitor.acknowledged(self.owner.key(), format!("the turn of {key}"), move |event| {
            let EventBody::TurnStarted(started) = &event.body else { return false };
            event.turn == Some(number) && started.key.as_ref().is_some_and(|it| it.as_str() == key)
        });
        // A stored failure is an answer, and may stay the answer for good, so only some clients try again.
        if self.world.one_in(2) { outcome.into_result().map(drop) } else { Ok(()) }
    }

    fn in_inbox(&self, action: &str) {
        let key = self.request.key.clone();
        self.stored(action, move |_, body| matches!(body, EventBody::InboxDelivered(it) if it.entry.as_str() == key));
    }
}

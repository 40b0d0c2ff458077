//! One bounded queue between all of a manager's turns and those who watch them all.

use std::sync::OnceLock;

use futures_util::stream;
use keelwork_core::sessions::{Observations, Observed};
use keelwork_core::{Owner, event::Event};
use tokio::sync::broadcast::{self, error::RecvError};

/// How far a subscriber may fall behind before it loses events.
const CAPACITY: usize = 4096;

/// The queue is made for the first subscriber, so that a manager which never has one pays nothing.
#[derive(Default)]
pub(crate) struct Observers(OnceLock<broadcast::Sender<Observed>>);

impl Observers {
    /// It never waits.
    pub(crate) fn tell(&self, owner: &Owner, event: impl FnOnce() -> Event) {
        if let Some(sender) = self.0.get() {
            // An error means only that every subscriber has left.
            let _ = sender.send(Observed::Event(owner.clone(), event()));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.get().is_none_or(|sender| sender.receiver_count() == 0)
    }

    pub(crate) fn subscribe(&self) -> Observations {
        let receiver = self.0.get_or_init(|| broadcast::Sender::new(CAPACITY)).subscribe();
        Box::pin(stream::unfold(receiver, |mut receiver| async move {
            match receiver.recv().await {
                Ok(observed) => Some((observed, receiver)),
                Err(RecvError::Lagged(lost)) => Some((Observed::Lagged(lost), receiver)),
                Err(RecvError::Closed) => None,
            }
        }))
    }
}

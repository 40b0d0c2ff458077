//! A session's state document, which says who may write its turn, and who waits to read its reply.

use keelwork_core::log::Head;
use keelwork_core::{Bytes, Error, Result, SessionKey, Timestamp};
use keelwork_durable::Lease;
use serde::{Deserialize, Serialize};

use crate::reply::{Demand, Excerpt};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Document {
    /// Rises whenever the lease is taken, or taken away.
    pub(crate) epoch: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lease: Option<Lease>,
    /// Its children are being removed, so it takes no change until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) removing_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) demand: Option<Demand>,
    /// It is of a reply that is not yet among the session's records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) excerpt: Option<Excerpt>,
}

impl Document {
    pub(crate) fn of(head: &Head) -> Result<Self> {
        if head.state.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(&head.state).map_err(|cause| {
            let id = &head.header.key.id;
            Error::new("store.corrupt", format!("the lease of session `{id}` is damaged: {cause}; fork the session"))
        })
    }

    /// The document after the lease has passed to `lease`.
    pub(crate) fn succeeded_by(&self, lease: Option<Lease>) -> Self {
        Self { epoch: self.epoch.wrapping_add(1), lease, ..Self::default() }
    }

    /// Refuses a change to the session at `head` while its removal is under way.
    pub(crate) fn check_not_being_removed(&self, head: &Head) -> Result<()> {
        if self.removing_until.is_none_or(|until| until <= head.now) {
            return Ok(());
        }
        let message = format!("session `{}` is being removed; try again once it is gone", head.header.key.id);
        Err(Error::new("turn.busy", message).with_retryable(true))
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self).expect("numbers and strings serialize").into()
    }
}

/// Whether someone holds a session's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holding {
    Free,
    Held {
        until: Timestamp,
        /// The holder is known to have been told to stop.
        stopping: bool,
    },
}

pub(crate) fn busy(session: &SessionKey) -> Error {
    let message = format!("session `{}` has a turn running; wait for it, steer it or cancel it", session.id);
    Error::new("turn.busy", message).with_retryable(true)
}

pub(crate) fn lost(session: &SessionKey) -> Error {
    let message = format!("this process lost its lease on session `{}`; resume the turn to continue it", session.id);
    Error::new("turn.lease_lost", message).with_retryable(true)
}

//! Hears a server's notifications in the order of its messages.
//!
//! `rmcp` hands each to a task of its own, so a call's result could overtake the news that the tools have changed.

use std::sync::Arc;

use keelwork_core::{CancelReason, Cancellation};
use rmcp::model::{ClientJsonRpcMessage, ProgressNotificationParam, ServerJsonRpcMessage, ServerNotification};
use rmcp::{RoleClient, transport::Transport};
use tokio::sync::{broadcast, watch};

use super::http;
use crate::oauth::Account;

/// Reports beyond this many that wait to be read are lost.
const MAX_WAITING_PROGRESS: usize = 32;

pub(crate) type Progress = Arc<ProgressNotificationParam>;

pub(crate) struct Heard {
    pub(crate) progress: broadcast::Sender<Progress>,
    /// Fires when the server's output ends.
    pub(crate) closed: Cancellation,
    changes: watch::Sender<u64>,
    /// It is told when the server refuses its token.
    account: Option<Arc<Account>>,
}

impl Heard {
    pub(super) fn new(changes: watch::Sender<u64>, account: Option<Arc<Account>>) -> Self {
        Self { progress: broadcast::Sender::new(MAX_WAITING_PROGRESS), closed: Cancellation::new(), changes, account }
    }
}

pub(super) struct Tap<T> {
    pub(super) inner: T,
    pub(super) heard: Arc<Heard>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let sending = self.inner.send(message);
        let account = self.heard.account.clone();
        async move {
            let sent = sending.await;
            if let Some((account, challenge)) =
                account.zip(sent.as_ref().err().and_then(|error| http::challenge(error)))
            {
                account.refused(challenge).await;
            }
            sent
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            match self.inner.receive().await {
                Some(ServerJsonRpcMessage::Notification(notice)) => match notice.notification {
                    ServerNotification::ToolListChangedNotification(_) => self.heard.changes.send_modify(|n| *n += 1),
                    ServerNotification::ProgressNotification(report) => {
                        let _ = self.heard.progress.send(report.params.into());
                    }
                    kept @ (ServerNotification::SubscriptionsAcknowledgedNotification(_)
                    | ServerNotification::CancelledNotification(_)) => {
                        return Some(ServerJsonRpcMessage::notification(kept));
                    }
                    _ => {}
                },
                None => {
                    self.heard.closed.cancel(CancelReason::Shutdown);
                    return None;
                }
                message => return message,
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}

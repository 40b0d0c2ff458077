//! Hears a server's notifications in the order of its messages.
//!
//! `rmcp` hands each to a task of its own, so a call's result could overtake the news that the tools have changed.

use std::{collections::HashSet, sync::Arc};

use keelwork_core::{CancelReason, Cancellation};
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, ProgressNotificationParam, ServerJsonRpcMessage, ServerNotification};
use rmcp::{RoleClient, transport::Transport};
use serde_json::Value;
use tokio::sync::{broadcast, watch};

use super::{MAX_MESSAGE_BYTES, elicitation::Calls, http};
use crate::oauth::Account;

/// Reports beyond this many that wait to be read are lost.
const MAX_WAITING_PROGRESS: usize = 32;

pub(crate) type Progress = Arc<ProgressNotificationParam>;

pub(crate) struct Heard {
    pub(crate) progress: broadcast::Sender<Progress>,
    /// Fires when the server's output ends.
    pub(crate) closed: Cancellation,
    pub(crate) calls: Calls,
    /// The tools that run only as MCP tasks.
    pub(super) task_only: Mutex<HashSet<String>>,
    changes: watch::Sender<u64>,
    /// It is told when the server refuses its token.
    account: Option<Arc<Account>>,
}

impl Heard {
    pub(super) fn new(changes: watch::Sender<u64>, account: Option<Arc<Account>>) -> Self {
        Self {
            progress: broadcast::Sender::new(MAX_WAITING_PROGRESS),
            closed: Cancellation::new(),
            calls: Calls::default(),
            task_only: Mutex::default(),
            changes,
            account,
        }
    }

    /// Reads of a raw message what `rmcp` drops in parsing it: the `execution` of each tool in a list.
    pub(super) fn overhear(&self, message: &[u8]) {
        if !str::from_utf8(message).is_ok_and(|message| message.contains("\"taskSupport\"")) {
            return;
        }
        let message: Value = serde_json::from_slice(message).unwrap_or_default();
        let tools = message["result"]["tools"].as_array().into_iter().flatten();
        let task_only = tools.filter(|tool| tool["execution"]["taskSupport"] == "required");
        self.task_only.lock().extend(task_only.filter_map(|tool| tool["name"].as_str().map(str::to_owned)));
    }

    /// What [overhears](Self::overhear) each line of a program's output, given that output piece by piece.
    pub(super) fn line_listener(self: Arc<Self>) -> impl FnMut(&[u8]) {
        let mut line = Vec::new();
        move |bytes| {
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                if line.len() < MAX_MESSAGE_BYTES {
                    line.extend_from_slice(piece);
                }
                if piece.ends_with(b"\n") {
                    self.overhear(&std::mem::take(&mut line));
                }
            }
        }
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

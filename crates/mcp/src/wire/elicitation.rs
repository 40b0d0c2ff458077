//! Handing a server's request for input, which comes in the middle of a call, to that call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use keelwork_core::Owner;
use parking_lot::Mutex;
use rmcp::model::{ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, RequestId};
use rmcp::service::{InboundStreamOrigin, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::Heard;

/// Requests beyond this many that wait for one call are refused.
const MAX_WAITING: usize = 8;

/// A request for input. Dropping it tells the server that the person cancelled.
pub(crate) struct Elicitation {
    pub(crate) params: Value,
    pub(crate) reply: oneshot::Sender<Value>,
}

/// A call that has been sent and not answered.
pub(crate) struct InFlight {
    owner: Owner,
    pub(crate) request: OnceLock<RequestId>,
    /// It waits for a person, or was given up.
    pub(crate) is_parked: AtomicBool,
    elicitations: mpsc::Sender<Elicitation>,
}

/// A connection's calls.
#[derive(Default)]
pub(crate) struct Calls(Mutex<Vec<Weak<InFlight>>>);

impl Calls {
    /// Counts a call in, for as long as the first value lives.
    pub(crate) fn enter(&self, owner: Owner) -> (Arc<InFlight>, mpsc::Receiver<Elicitation>) {
        let (elicitations, receiver) = mpsc::channel(MAX_WAITING);
        let call = Arc::new(InFlight { owner, request: OnceLock::new(), is_parked: false.into(), elicitations });
        let mut calls = self.0.lock();
        calls.retain(|call| call.strong_count() > 0);
        calls.push(Arc::downgrade(&call));
        (call, receiver)
    }

    /// The call that a request belongs to. Only HTTP says which, and a guess could show one owner's question to another.
    fn find(&self, origin: Option<&RequestId>) -> Option<Arc<InFlight>> {
        let mut calls: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        if let Some(origin) = origin {
            if let Some(call) = calls.iter().find(|call| call.request.get() == Some(origin)) {
                return Some(call.clone());
            }
            calls.retain(|call| call.request.get().is_none());
        }
        let is_one_owners = calls.iter().all(|call| call.owner == calls[0].owner);
        if calls.len() > 1 {
            calls.retain(|call| !call.is_parked.load(Ordering::Relaxed));
        }
        calls.pop().filter(|_| is_one_owners && calls.is_empty())
    }
}

/// Our side of a connection.
pub(super) struct Handler {
    pub(super) config: ClientConfig,
    pub(super) heard: Arc<Heard>,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        self.config.clone()
    }

    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let origin = match context.extensions.get() {
            Some(InboundStreamOrigin::OutboundRequest(request)) => Some(request),
            _ => None,
        };
        let (reply, replied) = oneshot::channel();
        let elicitation = Elicitation { params: json!(params), reply };
        if self.heard.calls.find(origin).is_none_or(|call| call.elicitations.try_send(elicitation).is_err()) {
            let message = "the client cannot tell which call this request belongs to; make the call again by itself";
            return Err(ErrorData::invalid_request(message, None));
        }
        let result = replied.await.ok().and_then(|result| serde_json::from_value(result).ok());
        Ok(result.unwrap_or_else(|| ElicitResult::new(ElicitationAction::Cancel)))
    }
}

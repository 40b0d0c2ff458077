//! One connection to a server, on either transport.

mod child;
mod elicitation;
mod http;
mod listing;
mod requests;
mod tap;

use std::{collections::HashSet, mem, sync::Arc, time::Duration};

use child::Child;
pub(crate) use child::Stderr;
use elicitation::Handler;
pub(crate) use elicitation::{Elicitation, InFlight};
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, ElicitationCapability, Implementation, ListToolsRequest,
    PaginatedRequestParams, ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService, Subscription};
use rmcp::transport::{Transport, async_rw::AsyncRwTransport};
use rmcp::{RoleClient, ServiceError};
use serde_json::Value;
use tap::Tap;
pub(crate) use tap::{Heard, Progress};
use tokio::{sync::watch, time::timeout};
use tokio_util::io::InspectReader;

use crate::config::Launch;

pub(crate) type Peer = rmcp::Peer<RoleClient>;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_TOOLS: usize = 1000;
const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 16 << 20;
/// How long each step of a polite ending may take.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    service: RunningService<RoleClient, Handler>,
    heard: Arc<Heard>,
    subscription: Option<Subscription>,
    child: Option<Child>,
}

/// What a server offers.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) tools: Vec<Value>,
    pub(crate) task_only: HashSet<String>,
    pub(crate) has_resources: bool,
    pub(crate) instructions: Option<String>,
}

enum Unopened {
    /// The server answered, but would not take this handshake.
    Declined(String),
    Failed(String),
}

impl Connection {
    /// `changes` is counted up each time the server says that its tools have changed.
    pub(crate) async fn open(launch: &Launch, changes: &watch::Sender<u64>, stderr: &Stderr) -> Result<Self, String> {
        // The older handshake comes first, because older servers can hang or die on a method that they do not know.
        let cause = match Self::open_by(ClientLifecycleMode::Initialize, launch, changes, stderr).await {
            Ok(connection) => return Ok(connection),
            Err(Unopened::Failed(cause)) => return Err(cause),
            Err(Unopened::Declined(cause)) => cause,
        };
        let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
        let mut connection = Self::open_by(newer, launch, changes, stderr).await.map_err(|_| cause)?;
        let info = connection.service.peer_info();
        if info.is_some_and(|info| info.capabilities.tools.as_ref().is_some_and(|t| t.list_changed == Some(true))) {
            let listening = connection.service.listen(SubscriptionFilter::builder().tools_list_changed().build());
            connection.subscription = Some(listening.await.map_err(|error| explain(&error))?);
        }
        Ok(connection)
    }

    async fn open_by(
        mode: ClientLifecycleMode,
        launch: &Launch,
        changes: &watch::Sender<u64>,
        stderr: &Stderr,
    ) -> Result<Self, Unopened> {
        let heard = Arc::new(Heard::new(changes.clone(), launch.account().cloned()));
        let (service, mut child) = match launch {
            Launch::Program(program) => {
                let (child, output, input) = Child::spawn(program, stderr).map_err(Unopened::Failed)?;
                let output = InspectReader::new(output, heard.clone().line_listener());
                let transport = AsyncRwTransport::new(output, input).with_max_line_length(MAX_MESSAGE_BYTES);
                (handshake(transport, mode, &heard).await, Some(child))
            }
            Launch::Remote(remote) => (
                handshake(http::transport(remote, heard.clone()).await.map_err(Unopened::Failed)?, mode, &heard).await,
                None,
            ),
        };
        match service {
            Ok(service) => Ok(Self { service, heard, subscription: None, child }),
            Err(ClientInitializeError::JsonRpcError(error)) => {
                Err(Unopened::Declined(format!("it refused the handshake: {}", error.message)))
            }
            Err(error) => Err(Unopened::Failed(match (exit_of(&mut child).await, error) {
                (Some(exit), _) => exit,
                (None, ClientInitializeError::TransportError { error, .. }) => http::explain(&*error.error),
                (None, error) => format!("the handshake failed: {error}"),
            })),
        }
    }

    pub(crate) fn peer(&self) -> &Peer {
        self.service.peer()
    }

    pub(crate) fn heard(&self) -> &Arc<Heard> {
        &self.heard
    }

    pub(crate) async fn list(&mut self) -> Result<Listing, String> {
        let tools = self.list_tools().await?;
        let info = self.service.peer_info();
        let has_resources = info.as_ref().is_some_and(|info| info.capabilities.resources.is_some());
        let task_only = mem::take(&mut *self.heard.task_only.lock());
        Ok(Listing { tools, task_only, has_resources, instructions: info.and_then(|info| info.instructions.clone()) })
    }

    /// The entries of every page, as JSON: so one that is malformed does not hide the others.
    async fn list_tools(&mut self) -> Result<Vec<Value>, String> {
        let mut tools = Vec::new();
        let mut cursor = None;
        let mut bytes = 0;
        for _ in 0..MAX_PAGES {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let page = match self.service.send_request(ClientRequest::ListToolsRequest(request)).await {
                Ok(page) => page,
                Err(ServiceError::McpError(_)) if !self.declares_tools() => return Ok(tools),
                Err(error) => {
                    let cause = exit_of(&mut self.child).await;
                    return Err(cause.unwrap_or_else(|| format!("it did not list its tools: {}", explain(&error))));
                }
            };
            let mut page = serde_json::to_value(page).unwrap_or_default();
            bytes += page.to_string().len();
            tools.append(page.get_mut("tools").and_then(Value::as_array_mut).ok_or("its list has no `tools`")?);
            if tools.len() > MAX_TOOLS || bytes > MAX_LIST_BYTES {
                return Err(format!("it lists more than {MAX_TOOLS} tools or {} MiB", MAX_LIST_BYTES >> 20));
            }
            cursor = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()).map(Into::into);
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(format!("its list of tools has more than {MAX_PAGES} pages"))
    }

    fn declares_tools(&self) -> bool {
        self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_some())
    }

    /// Waits until the server is gone, and says how it went.
    pub(crate) async fn lost(&mut self) -> String {
        let unsubscribed = async {
            let Some(subscription) = &mut self.subscription else { return std::future::pending().await };
            while let Ok(Some(_)) = subscription.next().await {}
        };
        // A process that it started may hold its output open after it has died.
        let exited = async {
            let Some(child) = &mut self.child else { return std::future::pending().await };
            child.exit().await;
            // Its last answer may still be on the way.
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            _ = self.heard.closed.cancelled() => {}
            () = unsubscribed => {}
            () = exited => {}
        }
        exit_of(&mut self.child).await.unwrap_or_else(|| "it closed the connection".into())
    }

    /// Ends the session, and the process with all that it started. Dropping a connection kills them with no notice.
    pub(crate) async fn close(mut self) {
        let _ = timeout(GRACE, self.service.close()).await;
        if let Some(child) = self.child {
            child.stop().await;
        }
    }
}

async fn handshake(
    inner: impl Transport<RoleClient> + 'static,
    mode: ClientLifecycleMode,
    heard: &Arc<Heard>,
) -> Result<RunningService<RoleClient, Handler>, ClientInitializeError> {
    // A server may ask the user, but not for the model or the file system.
    let mut capabilities = ClientCapabilities::default();
    let elicitation = ElicitationCapability::new().with_form(Default::default()).with_url(Default::default());
    capabilities.elicitation = Some(elicitation);
    let config = ClientConfig::new(capabilities, Implementation::new("keelwork", env!("CARGO_PKG_VERSION")));
    let us =
        Handler { config: config.with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE), heard: heard.clone() };
    Box::pin(us.serve_with_lifecycle(Tap { inner, heard: heard.clone() }, mode)).await
}

/// How the process ended, if it has or is just about to: that says more than a broken pipe.
async fn exit_of(child: &mut Option<Child>) -> Option<String> {
    timeout(GRACE / 4, child.as_mut()?.exit()).await.ok()
}

pub(crate) fn request(method: &str, params: Value) -> Result<ClientRequest, String> {
    serde_json::from_value(serde_json::json!({ "method": method, "params": params })).map_err(|cause| cause.to_string())
}

/// Whether `error` proves that the server did not act on the request.
pub(crate) fn was_not_taken(error: &ServiceError) -> bool {
    match error {
        // JSON-RPC's codes for a parse error, an invalid request, an unknown method and invalid parameters.
        ServiceError::McpError(error) => matches!(error.code.0, -32700 | -32602..=-32600),
        ServiceError::TransportSend(error) => http::was_not_taken(&*error.error),
        _ => false,
    }
}

/// Whether the server refused the request for want of a sign-in, or of a further scope.
pub(crate) fn needs_sign_in(error: &ServiceError) -> bool {
    matches!(error, ServiceError::TransportSend(error) if http::challenge(&*error.error).is_some())
}

pub(crate) fn explain(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => format!("error {}: {}", error.code.0, error.message),
        ServiceError::TransportSend(error) => http::explain(&*error.error),
        ServiceError::TransportClosed => "the connection was lost".into(),
        ServiceError::ResponseTooLarge { .. } => format!("the answer is larger than {} MiB", MAX_MESSAGE_BYTES >> 20),
        other => other.to_string(),
    }
}

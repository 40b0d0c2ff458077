//! One call: sent at most once, and honest about whether it was.

use std::{sync::Arc, sync::Weak, time::Duration};

use keelwork_core::Digest;
use keelwork_core::tool::{ToolContext, ToolError, ToolOutput};
use rmcp::model::{JsonObject, ServerResult};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{RoleClient, ServiceError};
use tokio::{runtime::Handle, sync::broadcast, time::timeout};

use super::{content, resources::Method};
use crate::link::{Link, Phase};
use crate::wire::{self, Progress};

const MAX_ERROR_BYTES: usize = 4096;
const MAX_PROGRESS_BYTES: usize = 1000;
/// How long a result waits for a list that changed during its call, so that the next step has the new tools.
const LIST_WAIT: Duration = Duration::from_secs(2);
/// How long telling a server of a cancellation may take.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// A tool as it was when it was offered.
pub(super) struct Target {
    pub(super) link: Weak<Link>,
    pub(super) name: String,
    pub(super) hash: Digest,
    pub(super) method: Method,
}

impl Target {
    pub(super) async fn call(
        self: Arc<Self>,
        arguments: JsonObject,
        context: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        let link = self.link.upgrade().ok_or_else(|| ToolError::failed("the MCP client has been shut down"))?;
        let server = &link.name;
        let stop = context.cancellation();
        let sending = stop.guard(self.send(&link, arguments)).await.unwrap_or_else(|_| Err("it is not ready".into()));
        let (mut sent, mut progress) =
            sending.map_err(|cause| ToolError::failed(format!("the call was not sent to {server:?}: {cause}")))?;

        let Ok(answer) = stop.guard(sent.answer(&mut progress, &link, &context)).await else {
            link.doubt.notify_one();
            let cause = "the call timed out or was cancelled, and the server was told to stop";
            return Err(ToolError::unknown(format!("{server:?} did not answer: {cause}")));
        };
        let result = answer.map_err(|error| {
            link.doubt.notify_one();
            let cause = link.clean(context.redact(wire::explain(&error)), MAX_ERROR_BYTES);
            match wire::was_not_taken(&error) {
                true => ToolError::failed(format!("{server:?} did not take the call: {cause}")),
                false => ToolError::unknown(format!("{server:?} gave no result: {cause}")),
            }
        })?;
        let _ = stop.guard(timeout(LIST_WAIT, link.current())).await;
        tokio::task::spawn_blocking(move || content::output(self.method.result(serde_json::to_value(result)?))).await?
    }

    /// An error means that nothing has left the process.
    async fn send(&self, link: &Link, arguments: JsonObject) -> Result<(Sent, broadcast::Receiver<Progress>), String> {
        link.renew_token().await.map_err(|cause| link.clean(cause, MAX_ERROR_BYTES))?;
        let state = link.current().await;
        let (peer, heard) = match state.phase {
            Phase::Up(peer, heard) if !heard.closed.is_cancelled() => (peer, heard),
            Phase::Down(problem) => return Err(problem),
            _ => return Err("it is not connected".into()),
        };
        let listed = state.catalog.statuses.get(&self.name).ok_or("it no longer has this tool")?;
        if listed.hash != self.hash {
            return Err(listed.withheld.clone().unwrap_or_else(|| "the tool has changed; read it again".into()));
        }
        let progress = heard.progress.subscribe();
        let (method, params) = self.method.request(&self.name, arguments);
        let sending = peer.send_cancellable_request(wire::request(method, params)?, PeerRequestOptions::no_options());
        Ok((Sent(Some(sending.await.map_err(|error| wire::explain(&error))?)), progress))
    }
}

/// A request that is on its way. If it is dropped before its answer, the server is told.
struct Sent(Option<RequestHandle<RoleClient>>);

impl Sent {
    async fn answer(
        &mut self,
        progress: &mut broadcast::Receiver<Progress>,
        link: &Link,
        context: &ToolContext,
    ) -> Result<ServerResult, ServiceError> {
        let request = self.0.as_mut().ok_or(ServiceError::TransportClosed)?;
        let show = |report: Progress| {
            if report.progress_token == request.progress_token {
                let total = report.total.map(|total| format!("/{total}")).unwrap_or_default();
                let words = report.message.as_ref().map(|words| format!(" {words}")).unwrap_or_default();
                let text = context.redact(format!("{}{total}{words}", report.progress));
                context.progress(link.clean(text, MAX_PROGRESS_BYTES));
            }
        };
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut request.rx => break answer.unwrap_or(Err(ServiceError::TransportClosed)),
                report = progress.recv() => match report {
                    Ok(report) => show(report),
                    Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => {
                        break (&mut request.rx).await.unwrap_or(Err(ServiceError::TransportClosed));
                    }
                },
            }
        };
        (0..progress.len()).filter_map(|_| progress.try_recv().ok()).for_each(show);
        self.0 = None;
        answer
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(async { timeout(CANCEL_WAIT, request.cancel(None)).await });
        }
    }
}

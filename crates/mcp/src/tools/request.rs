//! One request that has been sent, until its answer comes or the server asks for input.

use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;

use keelwork_core::tool::ToolContext;
use rmcp::model::ServerResult;
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{RoleClient, ServiceError};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, mpsc};
use tokio::time::{sleep, timeout};

use crate::link::Link;
use crate::wire::{self, Elicitation, Heard, InFlight, Peer, Progress};

const MAX_PROGRESS_BYTES: usize = 1000;
/// How long telling a server of a cancellation may take.
const CANCEL_WAIT: Duration = Duration::from_secs(5);
/// How long a call that was given up still counts, since its server may go on with it and ask its question.
const ABANDONED_FOR: Duration = Duration::from_secs(15 * 60);

/// If it is dropped before its answer, the server is told.
pub(super) struct Request {
    handle: Option<RequestHandle<RoleClient>>,
    progress: broadcast::Receiver<Progress>,
    pub(super) in_flight: Arc<InFlight>,
    elicitations: mpsc::Receiver<Elicitation>,
}

pub(super) enum Response {
    Answered(Box<Result<ServerResult, ServiceError>>),
    Asked(Elicitation),
}

impl Request {
    /// An error means that nothing has left the process.
    pub(super) async fn send(
        peer: &Peer,
        heard: &Heard,
        (method, params): (&str, Value),
        context: &ToolContext,
    ) -> Result<Self, String> {
        let progress = heard.progress.subscribe();
        let (in_flight, elicitations) = heard.calls.enter(context.session().owner.clone());
        let sending = peer.send_cancellable_request(wire::request(method, params)?, PeerRequestOptions::no_options());
        let handle = sending.await.map_err(|error| wire::explain(&error))?;
        in_flight.request.get_or_init(|| handle.id.clone());
        Ok(Self { handle: Some(handle), progress, in_flight, elicitations })
    }

    pub(super) async fn response(&mut self, link: &Link, context: &ToolContext) -> Response {
        let Some(handle) = &mut self.handle else {
            return Response::Answered(Box::new(Err(ServiceError::TransportClosed)));
        };
        let token = handle.progress_token.clone();
        let show = |report: Progress| {
            if report.progress_token == token {
                let total = report.total.map(|total| format!("/{total}")).unwrap_or_default();
                let words = report.message.as_ref().map(|words| format!(" {words}")).unwrap_or_default();
                let text = context.redact(format!("{}{total}{words}", report.progress));
                context.progress(link.clean(text, MAX_PROGRESS_BYTES));
            }
        };
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut handle.rx => break answer,
                Some(elicitation) = self.elicitations.recv() => return Response::Asked(elicitation),
                report = self.progress.recv() => match report {
                    Ok(report) => show(report),
                    Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => break (&mut handle.rx).await,
                },
            }
        };
        (0..self.progress.len()).filter_map(|_| self.progress.try_recv().ok()).for_each(show);
        self.handle = None;
        Response::Answered(Box::new(answer.unwrap_or(Err(ServiceError::TransportClosed))))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.handle.take(), Handle::try_current()) {
            let in_flight = self.in_flight.clone();
            in_flight.is_parked.store(true, Ordering::Relaxed);
            runtime.spawn(async move {
                let _ = timeout(CANCEL_WAIT, handle.cancel(None)).await;
                sleep(ABANDONED_FOR).await;
                drop(in_flight);
            });
        }
    }
}

//! A reply as a stream of events, for those who use the client alone.

use std::task::{Context, Poll};
use std::{collections::VecDeque, fmt, pin::Pin, sync::Arc};

use futures_core::Stream;
use keelwork_core::hosted::HostedCall;
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{DeltaKind, Model, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::{BoxFuture, Result, event::ToolDelta};
use parking_lot::Mutex;

use super::Client;

/// What happens while a model answers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum StreamEvent {
    /// More visible text.
    Text(String),
    /// More reasoning.
    Reasoning(String),
    /// More of the JSON text of a call's arguments.
    Arguments(ToolDelta),
    /// The provider has started or finished a call of a hosted tool.
    Hosted(HostedCall),
    /// An attempt failed and another follows. Discard the text so far.
    Retry(ModelRetry),
    /// The whole reply. Nothing follows it.
    Done(AssistantMessage),
}

/// A reply on its way. It ends with [`StreamEvent::Done`] or an error, and dropping it abandons the request.
///
/// The server is read only while the stream is polled and has no event waiting, so a slow reader builds up no backlog.
#[must_use = "nothing is sent until the stream is polled"]
pub struct ReplyStream {
    reply: Option<BoxFuture<'static, Result<AssistantMessage>>>,
    waiting: Queue,
}

#[derive(Clone, Default)]
struct Queue(Arc<Mutex<VecDeque<Result<StreamEvent>>>>);

impl ModelObserver for Queue {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        let mut events = self.0.lock();
        match (kind, events.back_mut()) {
            (DeltaKind::Text, Some(Ok(StreamEvent::Text(last))))
            | (DeltaKind::Reasoning, Some(Ok(StreamEvent::Reasoning(last)))) => last.push_str(text),
            (DeltaKind::Text, _) => events.push_back(Ok(StreamEvent::Text(text.into()))),
            (DeltaKind::Reasoning, _) => events.push_back(Ok(StreamEvent::Reasoning(text.into()))),
        }
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        let mut events = self.0.lock();
        match events.back_mut() {
            Some(Ok(StreamEvent::Arguments(last))) if last.call.as_str() == call => last.text.push_str(text),
            _ => events.push_back(Ok(StreamEvent::Arguments(ToolDelta::new(call.into(), tool.into(), text)))),
        }
    }

    fn hosted(&mut self, call: &HostedCall) {
        self.0.lock().push_back(Ok(StreamEvent::Hosted(call.clone())));
    }

    fn retry(&mut self, retry: ModelRetry) {
        self.0.lock().push_back(Ok(StreamEvent::Retry(retry)));
    }
}

impl ReplyStream {
    pub(super) fn new(client: Client, request: ModelRequest) -> Self {
        let waiting = Queue::default();
        let mut observer = waiting.clone();
        Self { reply: Some(Box::pin(async move { client.generate(request, &mut observer).await })), waiting }
    }

    /// The next event, or `None` after the last.
    pub async fn next(&mut self) -> Option<Result<StreamEvent>> {
        std::future::poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl Stream for ReplyStream {
    type Item = Result<StreamEvent>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.waiting.0.lock().is_empty()
            && let Some(Poll::Ready(reply)) = self.reply.as_mut().map(|reply| reply.as_mut().poll(cx))
        {
            self.reply = None;
            self.waiting.0.lock().push_back(reply.map(StreamEvent::Done));
        }
        match self.waiting.0.lock().pop_front() {
            None if self.reply.is_some() => Poll::Pending,
            event => Poll::Ready(event),
        }
    }
}

impl fmt::Debug for ReplyStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyStream").finish_non_exhaustive()
    }
}

//! Request bodies that a refusal leaves unread.
//!
//! Many clients send a whole body before they read anything. Closing the connection on them resets it, and they never
//! see why they were refused. So the rest of such a body is read and thrown away, while the answer goes out.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use futures_util::StreamExt;
use hyper::body::{Frame, SizeHint};
use tokio::{runtime::Handle, time::timeout};

/// Has the body of `request` read to its end, for at most `patience`, whatever its handler does with it.
pub(crate) async fn finish_reading(State(patience): State<Duration>, request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    request.map(|body| Body::new(Finishing { body, has_ended: false, patience }))
}

struct Finishing {
    body: Body,
    has_ended: bool,
    patience: Duration,
}

impl HttpBody for Finishing {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.has_ended = !matches!(frame, Some(Ok(_)));
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Finishing {
    fn drop(&mut self) {
        if !self.has_ended
            && let Ok(runtime) = Handle::try_current()
        {
            let mut rest = std::mem::take(&mut self.body).into_data_stream();
            runtime.spawn(timeout(self.patience, async move { while let Some(Ok(_)) = rest.next().await {} }));
        }
    }
}

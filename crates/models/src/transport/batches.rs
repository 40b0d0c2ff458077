//! A response's body in batches of all that has arrived.
//!
//! The HTTP client hands over one piece at a time, even when it has read hundreds. Each would wake the whole turn and its
//! subscribers, which costs more than reading the piece does.

use std::{future::poll_fn, pin::pin, task::Poll};

use bytes::{Bytes, BytesMut};
use keelwork_support::http::reqwest::{Response, Result};
use tokio::{sync::mpsc, task::JoinHandle};

const USUAL_BATCH_BYTES: usize = 4 << 10;
const MAX_BATCH_BYTES: usize = 32 << 10;

/// Dropping it abandons the response.
pub(super) struct Batches {
    batches: mpsc::Receiver<Result<Bytes>>,
    collector: JoinHandle<()>,
}

impl Batches {
    pub(super) fn of(response: Response) -> Self {
        let (sender, batches) = mpsc::channel(1);
        Self { batches, collector: tokio::spawn(collect(response, sender)) }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>> {
        self.batches.recv().await.transpose()
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        self.collector.abort();
    }
}

async fn collect(mut response: Response, batches: mpsc::Sender<Result<Bytes>>) {
    let mut batch = BytesMut::with_capacity(USUAL_BATCH_BYTES);
    loop {
        let next = match batch.len() {
            0 => Some(response.chunk().await),
            MAX_BATCH_BYTES.. => None,
            _ => if_ready(response.chunk()).await,
        };
        if let Some(Ok(Some(piece))) = &next {
            batch.extend_from_slice(piece);
            continue;
        }
        if !batch.is_empty() && batches.send(Ok(batch.split().freeze())).await.is_err() {
            return;
        }
        match next {
            None => {}
            Some(Ok(_)) => return,
            Some(Err(cause)) => return drop(batches.send(Err(cause)).await),
        }
    }
}

/// What `work` gives once the tasks that it has woken have had their turn, without waiting for the network.
async fn if_ready<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let mut has_yielded = false;
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if has_yielded => Poll::Ready(None),
        Poll::Pending => {
            has_yielded = true;
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}

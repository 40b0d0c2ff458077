//! Containing the panics of code that is not ours.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{future::poll_fn, pin::pin, task::Poll};

/// Awaits `work`, and gives `None` if it panics.
pub async fn catch<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx).map(Some))).unwrap_or(Poll::Ready(None))).await
}

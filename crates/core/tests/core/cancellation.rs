//! Who wins when work and its signal meet.

use std::future::pending;

use keelwork_core::{CancelReason, Cancellation};

#[tokio::test]
async fn fired_signal_beats_work_that_is_ready() {
    let signal = Cancellation::new();
    assert_eq!(signal.guard(async { 7 }).await, Ok(7));
    signal.cancel(CancelReason::Deadline);
    assert_eq!(signal.guard(async { 7 }).await, Err(CancelReason::Deadline));
}

#[tokio::test]
async fn work_that_fires_its_own_signal_is_stopped_by_the_outermost_guard() {
    let signal = Cancellation::new();
    let inner = signal.guard(async {
        signal.cancel(CancelReason::Requested);
        pending::<()>().await;
    });
    assert_eq!(signal.guard(inner).await, Err(CancelReason::Requested));
}

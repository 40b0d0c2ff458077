//! Ctrl-C and SIGTERM, turned into cancellation, and SIGHUP. On Windows, Ctrl-Break stands for SIGTERM.

use std::sync::Arc;

use keelwork::{CancelReason, Cancellation};
use parking_lot::Mutex;
#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Status};

/// Passes signals to the work in hand. A signal that comes while that work is already stopping ends the process.
#[derive(Clone, Default)]
pub(crate) struct Signals(Arc<Mutex<Target>>);

#[derive(Default)]
struct Target {
    work: Cancellation,
    received: Option<CancelReason>,
}

impl Signals {
    pub(crate) fn listen() -> Result<Self, Failure> {
        #[cfg(unix)]
        let (interrupt, terminate) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate()));
        #[cfg(windows)]
        let (interrupt, terminate) = (tokio::signal::windows::ctrl_c(), tokio::signal::windows::ctrl_break());
        let fail = |cause| Failure::system("listen for signals", &cause);
        let mut interrupt = interrupt.map_err(fail)?;
        let mut terminate = terminate.map_err(fail)?;
        let signals = Self::default();
        let target = signals.0.clone();
        tokio::spawn(async move {
            loop {
                let reason = tokio::select! {
                    Some(()) = interrupt.recv() => CancelReason::Requested,
                    Some(()) = terminate.recv() => CancelReason::Shutdown,
                    else => return,
                };
                let mut target = target.lock();
                if target.received.replace(reason).is_some() {
                    std::process::exit(Failure::from(reason).status as i32);
                }
                target.work.cancel(reason);
            }
        });
        Ok(signals)
    }

    /// Has a signal fire `work`, at once if one has come already.
    pub(crate) fn direct_to(&self, work: &Cancellation) {
        let mut target = self.0.lock();
        target.work = work.clone();
        if let Some(reason) = target.received {
            work.cancel(reason);
        }
    }

    /// Runs `work` until it ends or a signal comes.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, CancelReason> {
        let cancellation = Cancellation::new();
        self.direct_to(&cancellation);
        cancellation.guard(work).await
    }

    /// Forgets a Ctrl-C that has been dealt with.
    pub(crate) fn forget_interrupt(&self) {
        self.0.lock().received.take_if(|reason| *reason == CancelReason::Requested);
    }

    /// `status`, unless SIGTERM is what stopped the work.
    pub(crate) fn blame(&self, status: Status) -> Status {
        let terminated = self.0.lock().received == Some(CancelReason::Shutdown);
        if terminated && matches!(status, Status::Failed | Status::Cancelled) { Status::Terminated } else { status }
    }
}

/// The SIGHUPs that ask a server to reload. Several that come during one reload count as one. Windows has none.
pub(crate) struct Hangups(#[cfg(unix)] tokio::signal::unix::Signal);

impl Hangups {
    #[cfg(unix)]
    pub(crate) fn listen() -> Result<Self, Failure> {
        signal(SignalKind::hangup()).map(Self).map_err(|cause| Failure::system("listen for signals", &cause))
    }

    #[cfg(not(unix))]
    pub(crate) fn listen() -> Result<Self, Failure> {
        Ok(Self())
    }

    pub(crate) async fn wait(&mut self) {
        #[cfg(unix)]
        if self.0.recv().await.is_some() {
            return;
        }
        std::future::pending().await
    }
}

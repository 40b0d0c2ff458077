//! Whether the store answers.

use std::time::Duration;

use keelwork_core::{SessionKey, sessions::Sessions};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// How long the store has to answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// Anyone may ask, so requests that overlap share one read of the store.
#[derive(Default)]
pub(crate) struct Readiness(Mutex<Option<Answer>>);

#[derive(Clone, Copy)]
struct Answer {
    at: Instant,
    is_ready: bool,
}

impl Readiness {
    pub(crate) async fn check(&self, sessions: &dyn Sessions) -> bool {
        let asked_at = Instant::now();
        let checking = async {
            let mut last = self.0.lock().await;
            match *last {
                Some(answer) if answer.at > asked_at => answer.is_ready,
                _ => {
                    let is_ready = answers(sessions).await;
                    *last = Some(Answer { at: Instant::now(), is_ready });
                    is_ready
                }
            }
        };
        let checked = timeout(PATIENCE, checking).await;
        checked.inspect_err(|_| tracing::warn!("not ready: the store did not answer in {PATIENCE:?}")).unwrap_or(false)
    }
}

/// Looks for a session in the way that a request does. That there is none is an answer.
async fn answers(sessions: &dyn Sessions) -> bool {
    let probe = SessionKey::new("keelwork", "readiness").expect("both are plain names");
    match sessions.head(&probe).await {
        Err(error) if error.code() != "session.not_found" => {
            tracing::warn!(%error, "not ready: the store failed");
            false
        }
        _ => true,
    }
}

//! The latest of the secrets that keep changing, such as access tokens.

use std::collections::VecDeque;

use keelwork_core::Secret;
use parking_lot::Mutex;

const MAX_SECRETS: usize = 32;

#[derive(Default)]
pub(crate) struct RecentSecrets(Mutex<VecDeque<Secret>>);

impl RecentSecrets {
    pub(crate) fn note(&self, found: impl IntoIterator<Item = Secret>) {
        let mut secrets = self.0.lock();
        for secret in found {
            secrets.retain(|known| *known != secret);
            secrets.push_front(secret);
        }
        secrets.truncate(MAX_SECRETS);
    }

    pub(crate) fn all(&self) -> Vec<Secret> {
        self.0.lock().iter().cloned().collect()
    }
}

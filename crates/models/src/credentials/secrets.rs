//! The secrets that a client has seen.

use std::collections::VecDeque;

use keelwork_core::Secret;
use keelwork_support::options::is_secret_header;
use parking_lot::Mutex;

/// How many secrets that came after the build, such as rotated tokens, are remembered.
const MAX_LATER: usize = 256;

pub(crate) struct Secrets {
    /// Those of every set of options that the client has had.
    fixed: Mutex<Vec<Secret>>,
    /// The one used longest ago comes first.
    later: Mutex<VecDeque<Secret>>,
}

impl Secrets {
    pub(crate) fn new(fixed: Vec<Secret>) -> Self {
        Self { fixed: Mutex::new(fixed), later: Mutex::default() }
    }

    /// Adds the secrets of new options. Those of the old ones stay, since they may still work.
    pub(super) fn extend(&self, secrets: Vec<Secret>) {
        let mut fixed = self.fixed.lock();
        for secret in secrets {
            if !fixed.contains(&secret) {
                fixed.push(secret);
            }
        }
    }

    /// The secrets in a header, judged by its name.
    pub(crate) fn in_header(name: &str, value: &Secret) -> Vec<Secret> {
        if is_secret_header(name) { Self::in_value(value) } else { Vec::new() }
    }

    /// A secret header's value, and its token apart from a scheme such as `Bearer`.
    pub(crate) fn in_value(value: &Secret) -> Vec<Secret> {
        let token = value.expose().split_once(' ').map(|(_, token)| token.into());
        [value.clone()].into_iter().chain(token).collect()
    }

    pub(crate) fn remember(&self, secret: Secret) {
        let mut later = self.later.lock();
        later.retain(|known| *known != secret);
        if later.len() == MAX_LATER {
            later.pop_front();
        }
        later.push_back(secret);
    }

    pub(super) fn all(&self) -> Vec<Secret> {
        let mut all = self.fixed.lock().clone();
        all.extend(self.later.lock().iter().cloned());
        all
    }
}

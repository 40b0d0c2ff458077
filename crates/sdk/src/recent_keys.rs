//! The keys that the owner-model hook gave lately, which are redacted for every owner.

use std::{collections::VecDeque, sync::Arc};

use keelwork_core::hook::{ChosenModel, HookError, OwnerModel, OwnerModelRequest};
use keelwork_core::{Secret, SecretSource, async_trait};
use parking_lot::Mutex;

/// Every text is searched for each of them.
const MAX_KEYS: usize = 256;
/// A tenant may choose its own key. One that could be ordinary text must not garble other tenants' conversations.
const KEY_BYTES: std::ops::RangeInclusive<usize> = 16..=4096;

/// The host's hook, with the keys of its latest answers. A turn's own keys are redacted whether or not they are here.
pub(crate) struct RecentKeys {
    hook: Arc<dyn OwnerModel>,
    /// The one given longest ago comes first.
    keys: Mutex<VecDeque<Secret>>,
}

impl RecentKeys {
    pub(crate) fn new(hook: Arc<dyn OwnerModel>) -> Self {
        Self { hook, keys: Mutex::default() }
    }

    fn remember(&self, key: &Secret) {
        let mut keys = self.keys.lock();
        keys.retain(|known| known != key);
        if keys.len() == MAX_KEYS {
            keys.pop_front();
        }
        keys.push_back(key.clone());
    }
}

fn looks_like_a_key(secret: &Secret) -> bool {
    let text = secret.expose().trim();
    KEY_BYTES.contains(&text.len())
        && !text.contains(char::is_whitespace)
        && !text.chars().all(|letter| letter.is_alphabetic() && letter.is_lowercase())
}

#[async_trait]
impl OwnerModel for RecentKeys {
    async fn model(&self, request: OwnerModelRequest) -> Result<ChosenModel, HookError> {
        let chosen = self.hook.model(request).await?;
        chosen.secrets().iter().filter(|secret| looks_like_a_key(secret)).for_each(|key| self.remember(key));
        Ok(chosen)
    }
}

impl SecretSource for RecentKeys {
    fn secrets(&self) -> Vec<Secret> {
        self.keys.lock().iter().cloned().collect()
    }
}

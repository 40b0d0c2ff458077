//! Reading the files that a request holds in base64.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use keelwork_core::Result;
use keelwork_core::message::{Image, Media};
use keelwork_support::media;
use tokio::sync::Semaphore;

use crate::extract::invalid;

/// How many files are read at once. One photo's pixels can take 256 MiB.
const AT_ONCE: usize = 4;

/// Works on blocking threads, since parsing a large PDF or scaling a photo takes too long for the runtime's own.
pub(crate) struct Decoder {
    slots: Arc<Semaphore>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { slots: Arc::new(Semaphore::new(AT_ONCE)) }
    }
}

impl Decoder {
    pub(crate) async fn image(&self, base64: String) -> Result<Image> {
        self.decode(base64, media::image).await
    }

    pub(crate) async fn file(&self, name: String, base64: String) -> Result<Media> {
        self.decode(base64, move |bytes| media::read(&name, bytes)).await
    }

    async fn decode<T: Send + 'static>(
        &self,
        base64: String,
        read: impl FnOnce(Vec<u8>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.slots.clone().acquire_owned().await;
        let work = move || {
            // The work goes on if the client leaves, so it holds the slot.
            let _slot = slot;
            // The `base64` command breaks its output into lines.
            let mut digits = base64.into_bytes();
            digits.retain(|byte| !byte.is_ascii_whitespace());
            read(BASE64_STANDARD.decode(digits).map_err(|cause| invalid(format!("a file is not base64: {cause}")))?)
        };
        let read = tokio::task::spawn_blocking(work).await;
        read.map_err(|cause| invalid(format!("a file could not be read: {cause}")))?
    }
}

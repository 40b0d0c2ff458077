//! Images in a request: loading their bytes, and choosing which to omit when a provider rejects one.

use keelwork_core::message::{Message, MessageBody};
use keelwork_core::{BlobId, Error, Result, turn::Turn};

/// Gives each image of `messages` its bytes. They stay with the history, so each is read once.
pub(crate) async fn load(turn: &Turn, messages: &[Message]) -> Result<()> {
    for message in messages {
        for image in message.parts().images().filter(|image| image.content().is_none()) {
            let bytes = turn.blob(image.blob()).await?.ok_or_else(|| {
                let message = format!("the stored image {} is missing; restore the store from a backup", image.blob());
                Error::new("store.corrupt", message)
            })?;
            image.load(bytes)?;
        }
    }
    Ok(())
}

/// The images that no model has yet answered, or if there are none, all: the model may be another one now.
pub(crate) fn suspects(messages: &[Message]) -> Vec<BlobId> {
    let blobs = |messages: &[Message]| -> Vec<_> {
        messages.iter().flat_map(|message| message.parts().images()).map(|image| image.blob()).collect()
    };
    let answered = messages.iter().rposition(|message| matches!(message.body(), MessageBody::Assistant(_)));
    Some(blobs(&messages[answered.unwrap_or(0)..])).filter(|new| !new.is_empty()).unwrap_or_else(|| blobs(messages))
}

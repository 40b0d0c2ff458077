//! Images in a request: loading their bytes, and choosing which to omit when a provider rejects one.

use keelwork_core::message::{Message, MessageBody};
use keelwork_core::{BlobId, Error, Result, event::ImagesOmitted, turn::Turn};

/// How providers say that one image is unusable, or that the model takes none.
const UNUSABLE: &[&str] = &[
    "invalid",
    "valid image",
    "bad image",
    "corrupt",
    "decod",
    "dimension",
    "does not match",
    "identify",
    "image exceeds",
    "must be a string",
    "not allowed",
    "parse",
    "process",
    "support",
    "truncated",
];
/// How they say that the images are too many or too large together. These outweigh the words above.
const OVER_A_LIMIT: &[&str] = &[
    "too many",
    "too much",
    "at most",
    "up to",
    "more than",
    "number of",
    "many-image",
    "per request",
    "http 413",
    "total",
    "payload size",
    "request size",
    "images exceed",
    "images per",
    "maximum of",
    "only one",
    "multiple images",
];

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

/// The images in `messages`, oldest first.
pub(crate) fn blobs(messages: &[Message]) -> Vec<BlobId> {
    messages.iter().flat_map(|message| message.parts().images()).map(|image| image.blob()).collect()
}

/// Which of the images that were `sent` to omit from `history`, after the provider's `rejection`. `None` if there are
/// none.
///
/// An unusable image must be among those that no model has answered. If there are none such, the model may be another
/// one now, and all go. Any other rejection is taken for a limit, and the oldest go first.
pub(crate) fn omission(history: &[Message], sent: &[BlobId], rejection: &Error) -> Option<ImagesOmitted> {
    let placed =
        history.iter().enumerate().flat_map(|(place, it)| it.parts().images().map(move |it| (place, it.blob())));
    let images: Vec<_> = placed.filter(|(_, blob)| sent.contains(blob)).collect();
    let last_reply = history.iter().rposition(|message| matches!(message.body(), MessageBody::Assistant(_)));
    let (answered, new) = images.split_at(images.partition_point(|(place, _)| Some(*place) < last_reply));

    let message = rejection.message().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let chosen = if says(UNUSABLE) && !says(OVER_A_LIMIT) {
        if new.is_empty() { answered } else { new }
    } else if answered.is_empty() {
        &new[..new.len().div_ceil(8)]
    } else {
        // Half, so that many requests extend this one before the limit is met again.
        &answered[..answered.len().div_ceil(2)]
    };
    let (last_place, _) = chosen.last()?;
    let mut omitted = ImagesOmitted::new(chosen.iter().map(|(_, blob)| *blob).collect(), rejection.clone());
    omitted.before = Some(last_place + 1);
    Some(omitted)
}

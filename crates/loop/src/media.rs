//! Media in a request: loading their bytes, and choosing which to omit when a provider rejects one.

use keelwork_core::message::{MediaKind, Message, MessageBody};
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
    "password",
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

/// Gives each image and file of `messages` its bytes. They stay with the history, so each is read once. Returns those
/// that a provider could reject, oldest first.
pub(crate) async fn load(turn: &Turn, messages: &[Message]) -> Result<Vec<BlobId>> {
    let mut sent = Vec::new();
    for message in messages {
        for media in message.parts().media() {
            turn.load(media).await?;
            sent.extend((media.kind() != MediaKind::Text).then(|| media.blob()));
        }
    }
    Ok(sent)
}

/// The kinds that a rejection, in lower case, names.
fn kinds_named(rejection: &str) -> Vec<MediaKind> {
    let words = [
        ("image", MediaKind::Image),
        ("pdf", MediaKind::Pdf),
        ("document", MediaKind::Pdf),
        ("audio", MediaKind::Audio),
    ];
    let named = |word: &str| rejection.split(|c: char| !c.is_alphabetic()).any(|it| it.trim_end_matches('s') == word);
    words.into_iter().filter(|(word, _)| named(word)).map(|(_, kind)| kind).collect()
}

pub(crate) enum Omission {
    /// From the session's history, for good.
    Stored(ImagesOmitted),
    /// From this request alone. The fault is this model's, and another can read the documents or recordings.
    Once(ImagesOmitted),
}

/// Which of the media that were `sent` to omit from `history`, after the provider's `rejection`. `None` if there are
/// none.
///
/// If the rejection names a kind that was sent, only that kind is considered. An unusable file must
/// be among those that no model has answered. If there are none such, the model may be another
/// one now, and all go. Any other rejection is taken for a limit, and the oldest go first.
pub(crate) fn omission(history: &[Message], sent: &[BlobId], rejection: &Error) -> Option<Omission> {
    let message = rejection.message().to_lowercase();
    let placed = history.iter().enumerate().flat_map(|(place, it)| it.parts().media().map(move |media| (place, media)));
    let mut suspects: Vec<_> = placed.filter(|(_, media)| sent.contains(&media.blob())).collect();
    let named = kinds_named(&message);
    if suspects.iter().any(|(_, media)| named.contains(&media.kind())) {
        suspects.retain(|(_, media)| named.contains(&media.kind()));
    }
    let last_reply = history.iter().rposition(|message| matches!(message.body(), MessageBody::Assistant(_)));
    let (answered, new) = suspects.split_at(suspects.partition_point(|(place, _)| Some(*place) < last_reply));

    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let is_unusable = says(UNUSABLE) && !says(OVER_A_LIMIT);
    let are_all_files = suspects.iter().all(|(_, media)| media.kind() != MediaKind::Image);
    let is_once = is_unusable && are_all_files && (new.is_empty() || message.contains("support"));
    let chosen = if is_once {
        &suspects
    } else if is_unusable {
        if new.is_empty() { answered } else { new }
    } else if answered.is_empty() {
        &new[..new.len().div_ceil(8)]
    } else {
        // Half, so that many requests extend this one before the limit is met again.
        &answered[..answered.len().div_ceil(2)]
    };
    let (last_place, _) = chosen.last()?;
    let mut omitted = ImagesOmitted::new(chosen.iter().map(|(_, media)| media.blob()).collect(), rejection.clone());
    omitted.has_files = chosen.iter().any(|(_, media)| media.kind() != MediaKind::Image);
    omitted.before = Some(last_place + 1);
    Some(if is_once { Omission::Once(omitted) } else { Omission::Stored(omitted) })
}

//! What a model is shown in place of what is left out.

use std::borrow::Cow;

use keelwork_core::message::{Keep, Media, MediaKind, Message, MessageBody, Part, ToolResult, fence};
use keelwork_support::estimate::{head, tail, tokens};

use crate::record::{Compacted, Form, Preview};

/// The most tokens that a preview, a digest or the header adds around its content, the fence included.
pub(crate) const FRAME: u64 = 140;

pub(crate) fn result_of(message: &Message) -> Option<&ToolResult> {
    if let MessageBody::Tool(result) = message.body() { Some(result) } else { None }
}

pub(crate) fn is_pinned(message: &Message) -> bool {
    result_of(message).is_some_and(|result| result.keep == Some(Keep::Pinned))
}

/// A message's text outside any fence, so that it can be cut. Whatever is made of it goes through [`guard`].
pub(crate) fn content(message: &Message) -> Cow<'_, str> {
    let text = message.parts().text();
    match text {
        Cow::Borrowed(fenced) if is_untrusted(message) && is_one_text(message) => {
            let inside = fenced.split_once('\n').and_then(|(_, rest)| rest.rsplit_once('\n'));
            inside.map_or(fenced, |(inside, _)| inside).into()
        }
        text => text,
    }
}

/// `text`, which was made from `message`, fenced if that was.
pub(crate) fn guard(message: &Message, text: &str) -> String {
    if is_untrusted(message) { fence(text) } else { text.into() }
}

fn is_untrusted(message: &Message) -> bool {
    match message.body() {
        MessageBody::User(input) => input.parts.iter().any(|part| matches!(part, Part::Text(_)) && part.is_untrusted()),
        MessageBody::Assistant(_) => false,
        MessageBody::Tool(result) => result.untrusted,
    }
}

/// A message of several texts has its fences inside, and they stay.
fn is_one_text(message: &Message) -> bool {
    message.parts().iter().filter(|part| matches!(part, Part::Text(_))).count() == 1
}

/// What a reader of the transcript sees of a message: its [`content`], then its calls and media.
pub(crate) fn readable(message: &Message) -> Cow<'_, str> {
    let calls = message.parts().calls().map(|call| format!("\n[calls {} with {}]", call.name, call.arguments));
    let media = message.parts().media().map(|media| format!("\n{}", media.label()));
    calls.chain(media).fold(content(message), |text, more| text + Cow::Owned(more))
}

pub(crate) fn speaker(message: &Message) -> Cow<'static, str> {
    match message.body() {
        MessageBody::User(_) => "user".into(),
        MessageBody::Assistant(_) => "assistant".into(),
        MessageBody::Tool(result) => format!("result of {:?}", head(&result.tool, 32)).into(),
    }
}

/// A preview of about `size` tokens. The end of a log or a listing often matters most after its start.
pub(crate) fn preview(message: &Message, size: u64, images: bool) -> Form {
    let text = content(message);
    let start = head(&text, size - size / 4);
    Form::Preview(Preview { head: start.len(), tail: tail(&text[start.len()..], size / 4).len(), images })
}

pub(crate) fn shortened(message: &Message, place: usize, form: &Form, recall: &str) -> Message {
    let text = content(message);
    let (shown, what, keeps_media) = match form {
        Form::Digest(digest) => (digest.clone(), "A digest", true),
        Form::Preview(Preview { head, tail, images }) => {
            let end = text.floor_char_boundary(*head);
            let start = text.ceil_char_boundary(text.len().saturating_sub(*tail)).max(end);
            (
                format!("{}\n[bytes {end} to {start} are left out]\n{}", &text[..end], &text[start..]),
                "A preview",
                *images,
            )
        }
    };
    let shown = guard(message, &shown);
    let bytes = text.len();
    let text = format!("{shown}\n[{what} of {bytes} bytes. `{recall}` with id {place} reads or searches them all.]");
    let show = |media: &Media| match keeps_media {
        true => Part::Media(media.clone()),
        false => Part::text(format!("\n{} It does not fit in the context.", media.label())),
    };
    in_place_of(message, [Part::text(text)].into_iter().chain(message.parts().media().map(show)))
}

/// It names the status, since protocols with no flag for a failure carry that in the text alone.
pub(crate) fn pointer(message: &Message, place: usize, recall: &str) -> Message {
    let status = result_of(message).map(|result| format!("{:?}", result.status).to_lowercase()).unwrap_or_default();
    let files = message.parts().media().filter(|media| media.kind() != MediaKind::Image);
    let files: String = files.map(|file| format!(" and a file ({})", file.media_type())).collect();
    let text =
        format!("[Left out: {} bytes{files}, status {status}. See `{recall}` id {place}.]", content(message).len());
    in_place_of(message, [Part::text(text)])
}

fn in_place_of(message: &Message, parts: impl IntoIterator<Item = Part>) -> Message {
    let Some(mut result) = result_of(message).cloned() else { return message.clone() };
    result.parts = parts.into_iter().collect();
    result.into()
}

/// The first message of a request that leaves messages out.
pub(crate) fn header(compacted: &Compacted) -> Message {
    let mut text = format!("[Messages before id {} are left out.]", compacted.cut);
    if let Some(summary) = compacted.summary.as_ref().filter(|_| !compacted.bare) {
        text += &format!("\nA summary of them, as a record:\n{}", fence(summary));
    }
    if !compacted.bare && !compacted.ledger.is_empty() {
        text += &format!("\nTurns among them, with what the user said:\n{}", compacted.ledger.join("\n"));
    }
    Message::user(Part::note("memory", text))
}

/// Drops the oldest of `lines` until the rest are within `room` tokens.
pub(crate) fn keep_latest(lines: &mut Vec<String>, room: u64) {
    let fitting =
        lines.iter().rev().scan(room, |room, line| room.checked_sub(tokens(line) + 1).map(|left| *room = left));
    let dropped = lines.len() - fitting.count();
    lines.drain(..dropped);
}

//! OpenAI Chat Completions: putting the encoded messages in an order that the server takes.

use crate::wire::{Fragment, Layout, Pieces, Speaker, Target};

/// Stands between results and a user's message, for a server that takes nothing else there.
const ACKNOWLEDGEMENT: &str = r#"{"role":"assistant","content":"I have the results."}"#;
/// Stands before a reply that no user's message prompted, for a server that wants the two to take turns.
const GO_ON: &str = r#"{"role":"user","content":"Go on."}"#;
/// How each user's message begins. It ends with its content and a brace.
const USER: &str = r#"{"role":"user","content":"#;

/// A message's content, as JSON text without its first and last byte.
#[derive(Clone, Copy)]
enum Content<'a> {
    Text(&'a [u8]),
    Parts(&'a [u8]),
}

impl<'a> Content<'a> {
    /// `json` is a string or an array.
    fn new(json: &'a [u8]) -> Self {
        let inner = &json[1..json.len() - 1];
        if json[0] == b'"' { Self::Text(inner) } else { Self::Parts(inner) }
    }

    fn of_user(message: &Fragment<'a>) -> Self {
        Self::new(&message.items[USER.len()..message.items.len() - 1])
    }
}

/// With cache markers, one is on the system prompt, one at the end, and one where the previous request ended.
pub(super) fn write(target: &Target, layout: Layout, system: &[u8], messages: &[Fragment<'_>], out: &mut Pieces) {
    out.raw(r#""messages":["#);
    if !system.is_empty() {
        out.item(r#"{"role":"system","content":"#);
        write_content([Content::new(system)].into_iter(), layout.marks_cache, out);
    }
    let is_reply = |message: &Fragment<'_>| message.speaker == Speaker::Assistant;
    let is_one_turn = |a: &Fragment<'_>, b: &Fragment<'_>| !is_reply(a) && !is_reply(b);
    let mut prompts_left = messages.chunk_by(is_one_turn).filter(|turn| !is_reply(&turn[0])).count();
    // Templates that want roles to alternate pass over calls and their results.
    let mut user_spoke_last = false;
    let mut turns = messages.chunk_by(is_one_turn).peekable();
    while let Some(turn) = turns.next() {
        if is_reply(&turn[0]) {
            if layout.alternates_roles && !user_spoke_last {
                out.item(GO_ON);
            }
            out.item(turn[0].items);
            user_spoke_last = turns.peek().is_some_and(|next| next[0].speaker == Speaker::Tool);
            continue;
        }
        prompts_left -= 1;
        write_prompt(target, layout, turn, layout.marks_cache && prompts_left < 2, out);
        user_spoke_last = true;
    }
    out.raw("]");
}

/// Writes all that comes between two replies: results, then their media, then what the user says.
fn write_prompt(target: &Target, layout: Layout, turn: &[Fragment<'_>], marked: bool, out: &mut Pieces) {
    let (results, users) = turn.split_at(turn.iter().take_while(|it| it.speaker == Speaker::Tool).count());
    let media = results.iter().filter(|result| !result.late.is_empty()).map(|result| Content::Parts(result.late));
    let has_media = media.clone().next().is_some();
    let user_is_next = has_media || !users.is_empty();
    for (place, result) in results.iter().enumerate() {
        write_message(result, marked && !user_is_next && place + 1 == results.len(), out);
    }
    if !results.is_empty() && user_is_next && (layout.alternates_roles || target.dialect.needs_reply_to_results()) {
        out.item(ACKNOWLEDGEMENT);
    }
    if layout.alternates_roles && user_is_next && users.iter().all(|user| user.speaker == Speaker::User) {
        out.item(USER);
        return write_content(media.chain(users.iter().map(Content::of_user)), marked, out);
    }
    if has_media {
        out.item(USER);
        write_content(media, marked && users.is_empty(), out);
    }
    for (place, user) in users.iter().enumerate() {
        write_message(user, marked && place + 1 == users.len(), out);
    }
}

/// Writes a user's message or a result, whose last field is its content.
fn write_message(message: &Fragment<'_>, marked: bool, out: &mut Pieces) {
    // Its quotes are not escaped, so it cannot be within the call's id.
    const FIELD: &[u8] = br#","content":"#;
    let field = if marked { memchr::memmem::find(message.items, FIELD) } else { None };
    let Some(field) = field else { return out.item(message.items) };
    let (start, content) = message.items[..message.items.len() - 1].split_at(field + FIELD.len());
    // Claude takes no marker on an empty text.
    if content == br#""""# {
        return out.item(message.items);
    }
    out.item(start);
    write_content([Content::new(content)].into_iter(), true, out);
}

/// Writes `pieces` as one content, and closes the message. It is a plain string wherever it can be.
fn write_content<'a>(pieces: impl Iterator<Item = Content<'a>> + Clone, marked: bool, out: &mut Pieces) {
    if !marked && pieces.clone().all(|piece| matches!(piece, Content::Text(_))) {
        for (place, Content::Text(text) | Content::Parts(text)) in pieces.enumerate() {
            out.raw(if place == 0 { "\"" } else { r"\n\n" });
            out.raw(text);
        }
        return out.raw("\"}");
    }
    out.raw("[");
    for piece in pieces {
        match piece {
            Content::Parts(parts) => out.item(parts),
            Content::Text(text) => {
                out.item(r#"{"type":"text","text":""#);
                out.raw(text);
                out.raw("\"}");
            }
        }
    }
    if marked {
        out.mark_for_cache();
    }
    out.raw("]}");
}

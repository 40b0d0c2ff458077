//! The history without what a provider would not take. The journal keeps it all.

use crate::event::{ImagesOmitted, MessagesOmitted};
use crate::message::{History, Message, MessageBody, OMITTED, Part, Parts, ToolCall};

impl History {
    /// These messages with a label in place of each omitted image or file.
    #[must_use]
    pub fn without_media(&self, omitted: &ImagesOmitted) -> Self {
        media(self, omitted)
    }
}

/// `history` with a label in place of each omitted image or file.
pub(super) fn media(history: &History, omitted: &ImagesOmitted) -> History {
    let before = omitted.before.unwrap_or(usize::MAX);
    let relabel = |part: &Part| match part {
        Part::Media(media) if omitted.blobs.contains(&media.blob()) => Part::note("images", media.label()),
        other => other.clone(),
    };
    let shown = |(place, message): (usize, &Message)| {
        if place < before && message.parts().media().any(|media| omitted.blobs.contains(&media.blob())) {
            with_parts(message, message.parts().iter().map(relabel).collect())
        } else {
            message.clone()
        }
    };
    history.iter().enumerate().map(shown).collect()
}

/// `history` with a note in place of each omitted message.
pub(super) fn messages(history: &History, omitted: &MessagesOmitted) -> History {
    let mut messages = history.to_vec();
    for place in &omitted.messages {
        if let Some(message) = messages.get_mut(*place) {
            *message = stand_in(message);
        }
    }
    messages.into_iter().collect()
}

/// It keeps which tools were called and how each call ended, so that the model does not take an effect for undone.
fn stand_in(message: &Message) -> Message {
    let text = match message.body() {
        MessageBody::Tool(result) => {
            format!("[Left out after a content filter's refusal. The call ended with status {}.]", result.status)
        }
        MessageBody::User(_) | MessageBody::Assistant(_) => "[Left out after a content filter's refusal.]".into(),
    };
    let bare = |call: &ToolCall| Part::ToolCall(ToolCall::parse(call.id.clone(), call.name.clone(), ""));
    with_parts(message, [Part::note(OMITTED, text)].into_iter().chain(message.parts().calls().map(bare)).collect())
}

fn with_parts(message: &Message, parts: Parts) -> Message {
    let mut body = message.body().clone();
    match &mut body {
        MessageBody::User(message) => message.parts = parts,
        MessageBody::Assistant(message) => message.parts = parts,
        MessageBody::Tool(result) => result.parts = parts,
    }
    body.into()
}

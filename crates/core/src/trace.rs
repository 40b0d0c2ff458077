//! The port through which content reaches spans.

use serde_json::Value;

use crate::message::{AssistantMessage, Message, Parts};
use crate::turn::Turn;

/// Lets content into spans. An agent that has none records no prompt, reply, argument, result or error message.
///
/// # What an implementer promises
///
/// - What it gives is bounded, and holds no image and no secret. Every subscriber may see it.
/// - It does not block.
pub trait Capture: Send + Sync + 'static {
    /// The value of the attribute for `content`, or `None` to leave it out.
    fn render(&self, content: Content<'_>, turn: &Turn) -> Option<String>;
}

crate::port!(dyn Capture, "capture");

/// Something that a span shows only by way of a [`Capture`].
#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    /// A system prompt.
    Instructions(&'a str),
    /// What a model or a turn was given.
    Input(&'a [Message]),
    /// What it answered.
    Output(&'a AssistantMessage),
    /// A tool's arguments.
    Arguments(&'a Value),
    /// A tool's result.
    Result(&'a Parts),
    /// An error's message, which may quote any of these.
    Failure(&'a str),
}

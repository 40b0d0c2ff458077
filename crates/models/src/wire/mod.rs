//! The protocols: requests to bytes, and bytes to replies. Nothing here does I/O.

mod adjust;
#[cfg(feature = "anthropic")]
mod anthropic;
mod ask;
#[cfg(feature = "bedrock")]
mod bedrock;
mod borrowed;
#[cfg(feature = "openai-chat")]
mod chat;
mod classify;
mod claude;
mod dialect;
mod draft;
mod fault;
#[cfg(feature = "gemini")]
mod gemini;
mod hosted;
mod json;
mod live;
mod media;
mod names;
mod openai_usage;
mod options;
mod preamble;
mod reader;
mod receipt;
mod request;
#[cfg(feature = "openai-responses")]
mod responses;
mod schema;
mod sse;
mod stale;
mod transcript;

use std::borrow::Cow;

pub(crate) use adjust::{Adjustment, Adjustments};
use ask::{Ask, Layout};
use dialect::Dialect;
use draft::Draft;
pub(crate) use fault::Fault;
use json::Json;
use keelwork_core::hosted::{HostedCall, HostedTools};
use keelwork_core::message::{AssistantMessage, MessageBody};
use keelwork_core::tool::ToolDefinition;
pub(crate) use options::layered;
pub(crate) use reader::{Heard, Reader};
pub(crate) use receipt::{Pricing, request_id};
use request::Pieces;
pub(crate) use request::{Address, Encoded, Target};
use serde_json::Value;
use transcript::{Fragment, Speaker, Transcript};

use crate::Protocol;

/// A protocol's implementation.
#[derive(Clone, Copy)]
pub(crate) struct Codec(&'static dyn Wire);

/// What sets one protocol apart from the others.
trait Wire: Sync {
    /// What is added to the base URL.
    fn path(&self, target: &Target) -> String;

    /// The body's fields other than the tools and the conversation.
    fn parameters(&self, target: &Target, ask: &Ask<'_>) -> Value;

    /// An output schema in the form that the provider takes, if it can carry this one.
    fn format(&self, schema: &Value) -> Option<Value>;

    /// Writes a tool. If `strict`, the provider is to hold its arguments to the schema, where that has a strict form.
    fn tool(&self, tool: &ToolDefinition, strict: bool, out: &mut Json);

    /// What goes before and after the items of the `tools` array. Any of the `parameters` that belong in there are taken.
    fn around_tools(&self, _parameters: &mut Value) -> (Cow<'static, str>, &'static str) {
        (r#""tools":["#.into(), "],")
    }

    /// A tool to offer when there is none, if the provider would refuse `messages` without one.
    fn stand_in_tool(&self, _messages: &[Fragment<'_>]) -> Option<&'static str> {
        None
    }

    /// Writes the items of the `tools` array for `tools`, if the protocol has any.
    fn hosted_tools(&self, _tools: &HostedTools, _out: &mut Json) {}

    /// What one of the provider's own blocks says of a hosted call, if it is about one.
    fn hosted_call(&self, _block: &Value) -> Option<HostedCall> {
        None
    }

    /// The container in which more code should run, if one of the provider's own blocks names it.
    fn container<'a>(&self, _block: &'a Value) -> Option<&'a str> {
        None
    }

    /// Writes a message to `out`, and to `late` whatever must wait until all results of its batch are given.
    fn message(&self, dialect: &Dialect, message: &MessageBody, out: &mut Json, late: &mut Json);

    /// The items of a reply after which the user speaks before the model does, if they differ from the usual ones.
    fn interrupted(&self, _: &Dialect, _: &AssistantMessage) -> Option<Box<[u8]>> {
        None
    }

    /// Adds the items of the `tools` array.
    fn tools(&self, _: Layout, tools: &[&[u8]], out: &mut Pieces) {
        tools.iter().for_each(|&tool| out.item(tool));
    }

    /// Adds the conversation's field. `system` is the system prompt as a JSON string, or empty.
    fn conversation(&self, target: &Target, layout: Layout, system: &[u8], messages: &[Fragment<'_>], out: &mut Pieces);

    /// Takes one event of a stream, or a whole reply.
    fn event(&self, json: &str, draft: &mut Draft<'_>) -> Result<(), Fault>;

    /// Takes `[DONE]`.
    fn done(&self, draft: &mut Draft<'_>) {
        draft.ended = true;
    }
}

/// The implementation of `protocol`, if this build has it.
pub(crate) fn of(protocol: Protocol) -> Result<Codec, String> {
    match protocol {
        #[cfg(feature = "openai-chat")]
        Protocol::OpenAiChat => Ok(Codec(&chat::Chat)),
        #[cfg(feature = "openai-responses")]
        Protocol::OpenAiResponses => Ok(Codec(&responses::Responses)),
        #[cfg(feature = "anthropic")]
        Protocol::Anthropic => Ok(Codec(&anthropic::Anthropic)),
        #[cfg(feature = "gemini")]
        Protocol::Gemini => Ok(Codec(&gemini::Gemini)),
        #[cfg(feature = "bedrock")]
        Protocol::Bedrock => Ok(Codec(&bedrock::Bedrock)),
        #[allow(unreachable_patterns)]
        _ => Err(format!("this build lacks the protocol `{protocol}`; turn on the cargo feature `{protocol}`")),
    }
}

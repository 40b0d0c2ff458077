//! From the bytes of a successful response to a reply.

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{ModelErrorKind, ModelObserver};
use serde_json::value::RawValue;

use super::sse::{Event, Parser};
use super::{Draft, Encoded, Fault, Target, borrowed::parse, classify::page_text};

/// What a piece of a body turned out to hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Heard {
    Content,
    /// Nothing that adds to the reply, such as a comment or a ping.
    KeepAlive,
    /// The last that the reader wants.
    Enough,
}

pub(crate) struct Reader<'a> {
    target: &'a Target,
    framing: Framing,
    draft: Draft<'a>,
}

/// How a body is divided into events.
enum Framing {
    Text(Parser),
    #[cfg(feature = "bedrock")]
    Binary(super::bedrock::Frames),
}

impl<'a> Reader<'a> {
    pub(crate) fn new(target: &'a Target, request: &'a Encoded, observer: &'a mut dyn ModelObserver) -> Self {
        let framing = match target.endpoint.protocol {
            #[cfg(feature = "bedrock")]
            Some(crate::Protocol::Bedrock) if target.streams() => Framing::Binary(Default::default()),
            _ => Framing::Text(Parser::default()),
        };
        Self { target, framing, draft: Draft::new(target, request, observer) }
    }

    /// Takes more of the body. It has had enough once the protocol's last event has arrived.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<Heard, Fault> {
        let before = self.draft.progress();
        let emit = &mut |event: Event<'_>| take(self.target, &mut self.draft, event);
        match &mut self.framing {
            Framing::Text(parser) => parser.feed(bytes, emit)?,
            #[cfg(feature = "bedrock")]
            Framing::Binary(frames) => frames.feed(bytes, emit)?,
        }
        Ok(if self.draft.ended {
            Heard::Enough
        } else if self.draft.progress() > before {
            Heard::Content
        } else {
            Heard::KeepAlive
        })
    }

    /// Ends the reply. `reading` is how the body ended.
    pub(crate) fn finish(mut self, reading: Result<(), Fault>) -> Result<AssistantMessage, Fault> {
        let was_cut = |fault: &Fault| fault.is(ModelErrorKind::TruncatedStream);
        let cut = match reading {
            Err(fault) if !was_cut(&fault) => return Err(fault),
            reading => reading.err(),
        };
        let rest = match self.framing {
            Framing::Text(parser) => parser.finish(&mut |event| take(self.target, &mut self.draft, event)),
            // Part of a frame says nothing.
            #[cfg(feature = "bedrock")]
            Framing::Binary(_) => Ok(()),
        };
        match rest {
            Err(fault) if !was_cut(&fault) => Err(fault),
            // A cut after the sign of completion loses at most the usage, and the reply has been paid for.
            rest => match cut.or(rest.err()) {
                Some(fault) if self.draft.finish.is_none() => Err(fault),
                _ => self.draft.into_message(),
            },
        }
    }
}

/// Takes one event. Whatever fails after the model has written something may have been billed.
fn take(target: &Target, draft: &mut Draft<'_>, event: Event<'_>) -> Result<(), Fault> {
    read(target, draft, event).map_err(|fault| if draft.blocks.is_empty() { fault } else { fault.accepted(true) })
}

fn read(target: &Target, draft: &mut Draft<'_>, event: Event<'_>) -> Result<(), Fault> {
    let (Event::Data(bytes) | Event::Error(bytes) | Event::Stray(bytes)) = event;
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    match event {
        _ if draft.ended => Ok(()),
        Event::Error(_) => Err(draft.failure(&text)),
        Event::Data(b"[DONE]") => {
            target.wire.done(draft);
            Ok(())
        }
        Event::Data([b'{', ..]) => target.wire.event(&text, draft),
        // Gateways keep a connection alive with data such as `ping`.
        Event::Data(_) => Ok(()),
        Event::Stray([b'[', ..]) => {
            parse::<Vec<&RawValue>>(&text)?.into_iter().try_for_each(|event| target.wire.event(event.get(), draft))
        }
        Event::Stray([b'{', ..]) => serde_json::Deserializer::from_str(&text)
            .into_iter::<&RawValue>()
            .try_for_each(|event| target.wire.event(event.map_err(Fault::unreadable)?.get(), draft)),
        Event::Stray(_) if draft.finish.is_some() || !draft.blocks.is_empty() => Ok(()),
        // The stream was cut within a field's name.
        Event::Stray(_) if b"data:".starts_with(bytes) || b"event:".starts_with(bytes) => Ok(()),
        Event::Stray(_) => {
            let fault =
                Fault::new(ModelErrorKind::Server, format!("the response is not a model reply: {}", page_text(&text)));
            Err(fault.remedy("check the endpoint's `url` and `protocol`").accepted(false))
        }
    }
}

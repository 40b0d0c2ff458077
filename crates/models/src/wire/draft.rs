//! A reply while it is being received, in the same form for every protocol.

use keelwork_core::message::{AssistantMessage, Finish, Opaque, Part, Text, ToolCall};
use keelwork_core::model::{DeltaKind, ModelErrorKind, ModelObserver};
use keelwork_core::{Usage, hosted::Citation};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::hosted::{self, Activity};
use super::{Encoded, Fault, Target, borrowed::Raw, names, preamble::Preamble, receipt::Receipt};

/// The most calls, texts and other parts in a reply.
pub(super) const MAX_BLOCKS: usize = 1024;
const MAX_ARGUMENTS: usize = 4 << 20;
const MAX_REPLY: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Kind {
    #[default]
    Text,
    Reasoning,
    Call,
    /// Something that only the provider understands.
    Other,
}

/// One part of the reply.
#[derive(Default)]
pub(super) struct Block {
    pub kind: Kind,
    /// The number by which the server's events refer to it. It is only ever compared, so any value is harmless.
    pub index: Option<u64>,
    /// The text, or a call's arguments.
    pub text: String,
    pub id: String,
    pub name: String,
    /// What must go back to the provider. Null if nothing.
    pub opaque: Value,
    pub citations: Vec<Citation>,
    /// A call is known not to have been cut off, even if it has no arguments to show it.
    pub whole: bool,
    /// Responses: the id of the item, and whether its finished form has been taken.
    pub item: String,
    pub finished: bool,
    /// How much of the text the observer has been told of, for a call or a wrapped output.
    pub shown: usize,
    half: Option<u16>,
}

pub(super) struct Draft<'a> {
    pub blocks: Vec<Block>,
    /// Set by a sign of completion.
    pub finish: Option<Finish>,
    pub refused: bool,
    /// The provider goes on with the reply if it is sent back.
    pub paused: bool,
    /// The protocol's last event has arrived.
    pub ended: bool,
    pub usage: Option<Usage>,
    /// Gemini: the part of the usage's input that its own tools fed to the model.
    pub tool_tokens: u64,
    pub receipt: Receipt,
    pub hosted: Activity,
    pub preamble: Preamble,
    size: usize,
    pub target: &'a Target,
    pub request: &'a Encoded,
    pub observer: &'a mut dyn ModelObserver,
}

impl<'a> Draft<'a> {
    pub(super) fn new(target: &'a Target, request: &'a Encoded, observer: &'a mut dyn ModelObserver) -> Self {
        Self {
            blocks: Vec::new(),
            finish: None,
            refused: false,
            paused: false,
            ended: false,
            usage: None,
            tool_tokens: 0,
            receipt: Receipt::default(),
            hosted: Activity { is_untrusted: request.holds_hosted_results, ..Activity::default() },
            preamble: Preamble::default(),
            size: 0,
            target,
            request,
            observer,
        }
    }

    /// Takes the reply's id and the model that writes it, where they are given.
    pub(super) fn identify_reply(&mut self, id: Raw<'_>, model: Raw<'_>) {
        self.receipt.identify(id, model, &self.target.id);
    }

    /// A number that grows with each addition to the reply.
    pub(super) fn progress(&self) -> usize {
        self.size + self.blocks.len()
    }

    /// The fault that the server reports in `error`.
    pub(super) fn failure(&self, error: &str) -> Fault {
        Fault::from_event(error, self.request.has_media)
    }

    /// Starts a block, and returns its place.
    pub(super) fn open(&mut self, kind: Kind, index: Option<u64>) -> Result<usize, Fault> {
        if self.blocks.len() == MAX_BLOCKS {
            return Err(Fault::beyond_limit(format!("the reply has more than {MAX_BLOCKS} calls and other parts")));
        }
        let text = String::with_capacity(if kind == Kind::Call { 128 } else { 0 });
        self.blocks.push(Block { kind, index, text, ..Block::default() });
        Ok(self.blocks.len() - 1)
    }

    /// The place of the latest block of `kind` with `index`.
    pub(super) fn find(&self, kind: Kind, index: Option<u64>) -> Option<usize> {
        self.blocks.iter().rposition(|block| block.kind == kind && block.index == index)
    }

    /// As [`Draft::find`], but the block is started if there is none.
    pub(super) fn find_or_open(&mut self, kind: Kind, index: Option<u64>) -> Result<usize, Fault> {
        self.find(kind, index).map_or_else(|| self.open(kind, index), Ok)
    }

    /// Adds a JSON string to a block's text. Arguments may also be given as the JSON that they are.
    pub(super) fn append(&mut self, place: usize, piece: Raw<'_>) -> Result<(), Fault> {
        let block = &mut self.blocks[place];
        let before = block.text.len();
        match block.kind {
            Kind::Call if !piece.is_string() => block.text.push_str(piece.json()),
            _ => piece.append_to(&mut block.text, &mut block.half),
        }
        let added = &block.text[before..];
        let size = added.len();
        match block.kind {
            _ if added.is_empty() => {}
            Kind::Text if self.request.head.layout.wraps_output => self.show_unwrapped(place, before),
            Kind::Text => self.observer.delta(DeltaKind::Text, added),
            Kind::Reasoning => self.observer.delta(DeltaKind::Reasoning, added),
            _ if block.text.len() > MAX_ARGUMENTS => return Err(Fault::too_large("a call's input", MAX_ARGUMENTS)),
            Kind::Call => self.show_arguments(place),
            Kind::Other => {}
        }
        self.charge(size)
    }

    /// Gives a call its id and its name, where they are given.
    pub(super) fn identify(&mut self, place: usize, id: Raw<'_>, name: Raw<'_>) -> Result<(), Fault> {
        let block = &mut self.blocks[place];
        for (field, given) in [(&mut block.id, id), (&mut block.name, name)] {
            if field.is_empty() {
                given.append_to(field, &mut None);
                self.size += field.len();
            }
        }
        self.charge(0)
    }

    /// `data` as a value, counted towards the reply's size.
    pub(super) fn counted_value(&mut self, data: Raw<'_>) -> Result<Value, Fault> {
        self.charge(data.json().len())?;
        data.value()
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        self.size += bytes;
        if self.size > MAX_REPLY { Err(Fault::too_large("the reply", MAX_REPLY)) } else { Ok(()) }
    }

    /// The finished reply.
    pub(super) fn into_message(self) -> Result<AssistantMessage, Fault> {
        let provider = &self.target.dialect.provider;
        let head = &self.request.head;
        let Some(finish) = self.finish else {
            return Err(Fault::new(ModelErrorKind::TruncatedStream, "the reply ended before it was complete"));
        };
        let finish = if self.refused { Finish::Refusal } else { finish };
        let mut parts = Vec::with_capacity(self.blocks.len());
        // The limit fell in the last block, and what is left of a call there may well parse.
        let last = self.blocks.iter().rposition(|block| block.kind != Kind::Text || !block.text.trim().is_empty());
        for (place, mut block) in self.blocks.into_iter().enumerate() {
            if head.layout.wraps_output && block.kind == Kind::Text && !block.text.is_empty() {
                block.unwrap_output(self.observer);
            }
            let is_cut = finish == Finish::Length
                && block.kind == Kind::Call
                && !block.whole
                && (last == Some(place) || !is_whole_object(&block.text));
            let opaque = (!block.opaque.is_null()).then(|| Opaque::new(provider.clone(), block.opaque.take()));
            match block.kind {
                Kind::Other => parts.extend(opaque.map(Part::Opaque)),
                Kind::Text | Kind::Reasoning if block.text.is_empty() && opaque.is_none() => {}
                Kind::Text | Kind::Reasoning => {
                    let mut text = Text::new(block.text);
                    text.opaque = opaque;
                    text.citations = hosted::within(&text.text, block.citations);
                    parts.push(if block.kind == Kind::Text { Part::Text(text) } else { Part::Reasoning(text) });
                }
                Kind::Call if finish == Finish::Refusal || (block.name.is_empty() && block.text.is_empty()) => {}
                Kind::Call if is_cut => {}
                Kind::Call => {
                    let taken = |part: &Part| matches!(part, Part::ToolCall(call) if call.id.as_str() == block.id);
                    if block.id.is_empty() || parts.iter().any(taken) {
                        block.id = names::new_call_id();
                    }
                    let name = names::original_tool(&block.name, &self.request.tools);
                    block.unshown().into_iter().for_each(|rest| self.observer.arguments(&block.id, name, rest));
                    let mut call = ToolCall::parse(block.id, name, &block.text);
                    call.opaque = opaque;
                    parts.push(Part::ToolCall(call));
                }
            }
        }
        let mut message = AssistantMessage::new(self.target.name.clone(), parts);
        if finish != Finish::Stop {
            message.finish = finish;
        }
        message.paused = self.paused;
        message.usage = self.usage;
        message.warnings.clone_from(&head.warnings);
        message.warnings.extend(self.request.unseen_media.clone());
        self.hosted.finish(&mut message, !head.hosted_tools.is_empty());
        self.receipt.settle(self.target, head.surcharge, &mut message);
        Ok(message)
    }
}

pub(super) fn is_whole_object(text: &str) -> bool {
    text.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Counts in a stream are running totals, so the last one reported stands.
pub(super) fn update(count: &mut u64, reported: Raw<'_>) {
    *count = reported.count().unwrap_or(*count);
}

//! What happens in a session. Rust, `--json` and the network share this one vocabulary.
//!
//! Stored events make up the journal and have a `seq`. Live events only tell of progress.
//!
//! # How stored events grow
//!
//! A reader passes over a field that it does not know, so a later Keelwork adds one under the same version only if it
//! is safe to ignore. Anything else, such as a new kind of part or a new value of an enum, is stored under a new kind
//! or a higher version. An earlier reader gets that event as [`Custom`], and if it is critical leaves the session
//! unchanged.
//!
//! Each stored kind has its own version, the number after its name in the table `event_kinds!`. It is written with that
//! version, and its type must read every version up to it.

mod agent;
mod call;
mod custom;
mod display;
mod flow;
mod inbox;
mod live;
mod repeat;
mod schema;
mod turn;
mod wait;

use std::sync::Arc;

pub use agent::{ChildEvent, ChildReport, Delegated, HandedOff};
pub use call::{
    ApprovalCancelled, ApprovalDecided, ApprovalRequested, Settlement, ToolAsked, ToolDispatched, ToolReconciled,
    ToolRequested,
};
pub use custom::{Custom, KnownEvents};
pub use flow::{FlowStepFinished, FlowStepStarted, StepOutcome};
pub use inbox::{InboxDelivered, InboxDropped};
pub use live::{Delta, Lagged, PartialOutput, StepStarted, ToolDelta, ToolProgress, ToolStarted};
pub use repeat::{ChildUnknown, ToolRemembered};
pub use schema::EventSchema;
use serde::{Serialize, Serializer};
pub use turn::{
    AcceptedOutput, CancelRequested, ImagesOmitted, Limit, MessagesOmitted, ModelCharged, Origin, Purpose,
    RequestConfigured, SessionForked, TurnEnded, TurnResumed, TurnSettings, TurnStarted, TurnStatus, TurnsWithdrawn,
};
pub use wait::{Retry, Signal, SignalRejected, Wait, WaitEnd, WaitEnded, WaitKind};

use crate::hosted::HostedCall;
use crate::log::{Entry, Record};
use crate::message::{AssistantMessage, Part, Parts, ToolResult, UserMessage};
use crate::{Blob, Error, Result, Seq, SessionId, Timestamp, TurnNumber, json, model::ModelRetry};

/// The largest payload that is stored. Media do not count, since they are blobs.
const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// Something that happened, with where and when. Clones are cheap.
///
/// As JSON it is one flat object: `type`, `session`, and where they apply `turn`, `seq` and `at`, then the body's fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The session.
    pub session: SessionId,
    /// The turn, if it belongs to one.
    pub turn: Option<TurnNumber>,
    /// Its place in the journal. Such an event is announced only after its commit.
    pub seq: Option<Seq>,
    /// When it was stored, on the store's clock.
    pub at: Option<Timestamp>,
    /// What happened.
    pub body: EventBody,
}

macro_rules! event_kinds {
    (
        stored { $($(#[$stored_doc:meta])* $stored_kind:literal @ $version:literal => $stored:ident($stored_payload:ty),)* }
        live { $($(#[$live_doc:meta])* $live_kind:literal => $live:ident($live_payload:ty),)* }
    ) => {
        /// What happened.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum EventBody {
            $(#[doc = concat!("`", $stored_kind, "`, stored.")] $(#[$stored_doc])* $stored($stored_payload),)*
            $(#[doc = concat!("`", $live_kind, "`, live only.")] $(#[$live_doc])* $live($live_payload),)*
            /// A stored event of a plugin, of the host or of a later Keelwork.
            Custom(Arc<Custom>),
        }

        impl EventBody {
            /// The event's `type`, such as `user.message`.
            pub fn kind(&self) -> &str {
                match self {
                    $(Self::$stored(_) => $stored_kind,)*
                    $(Self::$live(_) => $live_kind,)*
                    Self::Custom(custom) => custom.kind(),
                }
            }

            /// The kind and version under which it is stored, if it is defined here and not live.
            fn stored_form(&self) -> Option<(&'static str, u16)> {
                match self {
                    $(Self::$stored(_) => Some(($stored_kind, $version)),)*
                    _ => None,
                }
            }

            /// The schema of each kind that is defined here.
            fn schemas() -> Vec<EventSchema> {
                vec![
                    $(EventSchema::stored::<$stored_payload>($stored_kind),)*
                    $(EventSchema::live::<$live_payload>($live_kind),)*
                ]
            }

            /// Whether `kind` has the first word of a kind defined here.
            fn is_reserved(kind: &str) -> bool {
                [$($stored_kind,)* $($live_kind,)*].iter().any(|own| own.split('.').next() == kind.split('.').next())
            }

            fn decode(entry: &Entry) -> serde_json::Result<Self> {
                let payload = &*entry.payload;
                // Serde would also take an array for a struct.
                if !payload.trim_ascii_start().starts_with(b"{") {
                    return Err(serde::de::Error::custom("it is not a JSON object"));
                }
                match (&*entry.kind, entry.version) {
                    $(($stored_kind, 1..=$version) => serde_json::from_slice(payload).map(Self::$stored),)*
                    _ => serde_json::from_slice(payload).map(|data| Custom::stored(entry, data).into()),
                }
            }
        }
    };
}

event_kinds! {
    stored {
        "turn.started" @ 1 => TurnStarted(Arc<TurnStarted>),
        "turn.resumed" @ 1 => TurnResumed(TurnResumed),
        "turn.cancel_requested" @ 1 => CancelRequested(CancelRequested),
        "turn.ended" @ 1 => TurnEnded(TurnEnded),
        "turn.handed_off" @ 1 => HandedOff(HandedOff),
        "turn.withdrawn" @ 1 => TurnsWithdrawn(TurnsWithdrawn),
        "request.configured" @ 1 => RequestConfigured(RequestConfigured),
        "request.images_omitted" @ 1 => ImagesOmitted(ImagesOmitted),
        "request.messages_omitted" @ 1 => MessagesOmitted(MessagesOmitted),
        "user.message" @ 1 => UserMessage(UserMessage),
        "assistant.message" @ 1 => AssistantMessage(AssistantMessage),
        "model.charged" @ 1 => ModelCharged(ModelCharged),
        "tool.requested" @ 1 => ToolRequested(ToolRequested),
        "tool.dispatched" @ 1 => ToolDispatched(ToolDispatched),
        "tool.asked" @ 1 => ToolAsked(Arc<ToolAsked>),
        "tool.result" @ 1 => ToolResult(ToolResult),
        "tool.step_started" @ 1 => FlowStepStarted(FlowStepStarted),
        "tool.step_finished" @ 1 => FlowStepFinished(FlowStepFinished),
        "tool.wait_opened" @ 1 => WaitOpened(Arc<Wait>),
        "tool.wait_ended" @ 1 => WaitEnded(WaitEnded),
        /// The real result of a call whose `tool.result` was `pending`. The model is given it as a note.
        "tool.finished" @ 1 => ToolFinished(ToolResult),
        "tool.delegated" @ 1 => Delegated(Arc<Delegated>),
        "tool.child_reported" @ 1 => ChildReported(Arc<ChildReport>),
        "tool.reconciled" @ 1 => ToolReconciled(ToolReconciled),
        "tool.remembered" @ 1 => ToolRemembered(Arc<ToolRemembered>),
        "approval.requested" @ 1 => ApprovalRequested(Arc<ApprovalRequested>),
        "approval.decided" @ 1 => ApprovalDecided(ApprovalDecided),
        "approval.cancelled" @ 1 => ApprovalCancelled(ApprovalCancelled),
        "inbox.delivered" @ 1 => InboxDelivered(Arc<InboxDelivered>),
        "inbox.dropped" @ 1 => InboxDropped(InboxDropped),
        "inbox.signal" @ 1 => Signal(Arc<Signal>),
        "inbox.signal_rejected" @ 1 => SignalRejected(SignalRejected),
        "session.forked" @ 1 => SessionForked(SessionForked),
        "session.child_unknown" @ 1 => ChildUnknown(ChildUnknown),
    }
    live {
        "step.started" => StepStarted(StepStarted),
        "assistant.delta" => Delta(Delta),
        "assistant.partial_output" => PartialOutput(PartialOutput),
        "tool.delta" => ToolDelta(ToolDelta),
        "tool.started" => ToolStarted(ToolStarted),
        "tool.progress" => ToolProgress(ToolProgress),
        /// The provider has started or finished a call of a hosted tool. The reply's `hosted_calls` keep the last of each.
        "tool.hosted" => ToolHosted(Arc<HostedCall>),
        "tool.child_event" => ChildEvent(Arc<ChildEvent>),
        "model.retry" => ModelRetry(ModelRetry),
        "lagged" => Lagged(Lagged),
    }
}

/// Whether `json` might not parse: it may nest deeply, or have an object that `serde_json` takes for one of its own
/// markers.
fn may_be_unreadable(json: &[u8]) -> bool {
    const MARKER: &[u8] = br#"{"$serde_json::private::"#;
    brackets(json) > json::MAX_DEPTH || (json.contains(&b'$') && json.windows(MARKER.len()).any(|it| it == MARKER))
}

/// Counted in runs whose sum fits a byte, which the compiler does many bytes at a time.
fn brackets(json: &[u8]) -> usize {
    let in_run = |run: &[u8]| run.iter().fold(0_u8, |count, byte| count + u8::from(matches!(byte, b'[' | b'{')));
    json.chunks(128).map(|run| usize::from(in_run(run))).sum()
}

impl EventBody {
    /// The form in which a store keeps this event, and the bytes of the blobs that it brings.
    ///
    /// # Errors
    ///
    /// `event.unstorable` if the event is live, has over 16 MiB besides its media, or could not be read back.
    pub fn encode(&self, turn: Option<TurnNumber>) -> Result<(Entry, Vec<Blob>)> {
        let refuse = |cause: String| Error::new("event.unstorable", format!("`{}` {cause}", self.kind()));
        let text = self.parts().into_iter().flat_map(|parts| parts.iter()).map(|part| match part {
            Part::Text(text) | Part::Reasoning(text) => text.text.len(),
            _ => 64,
        });
        let mut payload = Vec::with_capacity(text.sum::<usize>() + 256);
        serde_json::to_writer(&mut payload, self).map_err(|cause| refuse(format!("is not JSON: {cause}")))?;
        if payload.len() > MAX_PAYLOAD_BYTES {
            let size = payload.len();
            return Err(refuse(format!("has {size} bytes and the limit is {MAX_PAYLOAD_BYTES}; make it smaller")));
        }
        let (mut entry, blobs) = match (self, self.stored_form()) {
            (Self::Custom(custom), _) => custom.entry(payload),
            (_, Some((kind, version))) => {
                let media = || self.parts().into_iter().flat_map(Parts::media);
                let blobs = media().map(|file| file.blob()).collect();
                let entry = Entry { version, critical: true, blobs, ..Entry::new(kind, payload) };
                (entry, media().filter_map(|file| file.content().cloned()).collect())
            }
            (_, None) => return Err(refuse("is live only and cannot be stored; emit it instead".into())),
        };
        entry.turn = turn;
        // An event that cannot be read back would end its session for good.
        if may_be_unreadable(&entry.payload) {
            Self::decode(&entry).map_err(|cause| refuse(format!("could not be read back: {cause}")))?;
        }
        Ok((entry, blobs))
    }

    /// The content, if this is a message, a result or an inbox entry.
    pub fn parts(&self) -> Option<&Parts> {
        match self {
            Self::UserMessage(message) => Some(&message.parts),
            Self::AssistantMessage(message) => Some(&message.parts),
            Self::ToolResult(result) | Self::ToolFinished(result) => Some(&result.parts),
            Self::InboxDelivered(entry) => Some(&entry.parts),
            _ => None,
        }
    }
}

impl From<Custom> for EventBody {
    fn from(custom: Custom) -> Self {
        Self::Custom(Arc::new(custom))
    }
}

impl Event {
    /// An event that is not stored.
    pub fn live(session: SessionId, turn: Option<TurnNumber>, body: EventBody) -> Self {
        Self { session, turn, seq: None, at: None, body }
    }

    /// An event that was stored as `seq` at `at`.
    pub fn stored(session: SessionId, turn: Option<TurnNumber>, seq: Seq, at: Timestamp, body: EventBody) -> Self {
        Self { session, turn, seq: Some(seq), at: Some(at), body }
    }

    /// Reads a stored event. An unknown kind or version is [`Custom`].
    ///
    /// # Errors
    ///
    /// `store.corrupt` if the payload is damaged.
    pub fn decode(session: &SessionId, record: &Record) -> Result<Self> {
        let body = EventBody::decode(&record.entry).map_err(|cause| {
            let seq = record.seq;
            let kind = &record.entry.kind;
            let message =
                format!("event {seq} ({kind}) of session `{session}` is damaged: {cause}; restore it from a backup");
            Error::new("store.corrupt", message)
        })?;
        Ok(Self::stored(session.clone(), record.entry.turn, record.seq, record.at, body))
    }

    /// The event's `type`, such as `user.message`.
    pub fn kind(&self) -> &str {
        self.body.kind()
    }

    /// The text, if this is a delta of the visible reply.
    pub fn text_delta(&self) -> Option<&str> {
        match &self.body {
            EventBody::Delta(delta) if delta.kind == crate::model::DeltaKind::Text => Some(&delta.text),
            _ => None,
        }
    }

    /// The typed output so far, if this event has it and a `T` can be read from it. Give `T` defaults for its fields, since
    /// those that have not begun are missing.
    pub fn partial_output<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        match &self.body {
            EventBody::PartialOutput(partial) => T::deserialize(&*partial.value).ok(),
            _ => None,
        }
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Flat<'a> {
            r#type: &'a str,
            session: &'a SessionId,
            #[serde(skip_serializing_if = "Option::is_none")]
            turn: Option<TurnNumber>,
            #[serde(skip_serializing_if = "Option::is_none")]
            seq: Option<Seq>,
            #[serde(skip_serializing_if = "Option::is_none")]
            at: Option<Timestamp>,
            #[serde(flatten)]
            body: &'a EventBody,
        }
        let Self { session, turn, seq, at, body } = self;
        Flat { r#type: body.kind(), session, turn: *turn, seq: *seq, at: *at, body }.serialize(serializer)
    }
}

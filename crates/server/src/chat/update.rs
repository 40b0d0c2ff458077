//! What a page is told of a turn, in no protocol's words.

use std::sync::Arc;

use axum::http::Uri;
use keelwork_core::message::{Media, Parts, ToolResult};
use keelwork_core::{ApprovalId, CallId, Seq, SessionId, event::Custom, hosted::Citation, model::DeltaKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{Ending, ids};

pub(crate) enum Update {
    /// The message that began the turn.
    Opened(Said),
    /// A message that steers it.
    Steered(Said),
    /// One of the model's replies begins, under this id. What follows belongs to it.
    Reply(String),
    /// More of its text or its reasoning.
    Delta(DeltaKind, String),
    /// More of the arguments of its first call.
    Arguments {
        call: CallId,
        tool: Arc<str>,
        text: String,
    },
    /// One of its calls. A call that waits behind another comes only when the turn reaches it, so that a page never
    /// takes it for one to run or to wait for.
    Call(Call),
    /// A page that it cites.
    Source(Citation),
    /// It is whole.
    ReplyEnded,
    /// It broke off, or was sent back to the model, and is no part of the conversation.
    Withdrawn,
    Result(CallResult),
    /// An event of a plugin or of the host.
    Custom(Arc<Custom>),
    /// The last update.
    Ended(Box<Ending>),
}

/// A person's message, without the notes that only the model reads.
pub(crate) struct Said {
    pub(crate) seq: Seq,
    pub(crate) parts: Parts,
}

impl Said {
    /// Its id, unless it began a turn.
    pub(crate) fn steering_id(&self) -> String {
        ids::of_steering(self.seq)
    }
}

pub(crate) struct Call {
    pub(crate) id: CallId,
    pub(crate) tool: Arc<str>,
    pub(crate) arguments: Arc<Value>,
}

pub(crate) struct CallResult {
    pub(crate) result: ToolResult,
    /// The approval whose denial this is.
    pub(crate) denied: Option<ApprovalId>,
}

/// Makes the addresses of a session's files, under the path at which the routes are mounted.
#[derive(Clone)]
pub(crate) struct FileLinks(String);

impl FileLinks {
    /// `request` is the address of a route that has `depth` segments of its own.
    pub(crate) fn new(request: &Uri, depth: usize, session: &SessionId) -> Self {
        let mount = request.path().rsplitn(depth + 1, '/').last().unwrap_or_default();
        Self(format!("{mount}/sessions/{}", utf8_percent_encode(session.as_str(), NON_ALPHANUMERIC)))
    }

    pub(crate) fn of(&self, said: &Said, file: &Media) -> String {
        format!("{}/events/{}/files/{}", self.0, said.seq, file.blob())
    }
}

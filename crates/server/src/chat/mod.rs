//! What the chat protocols share. AG-UI and `useChat` each read a request into these terms, and write the same
//! [`Update`]s out in their own.
//!
//! A page names its messages, and the server names turns. [`ids`] keeps the one in the other's key. The journal is the
//! only history: of the messages that a page sends, only the last one and the answers to open waits are ever stored.

mod answers;
mod ending;
mod follow;
pub(crate) mod ids;
mod message;
mod narrator;
mod say;
mod transcript;
mod update;

use std::sync::Arc;

pub(crate) use answers::{Answer, Given};
pub(crate) use ending::{Conclusion, Ending, Prompt};
pub(crate) use follow::{Launch, Run};
use keelwork_core::event::TurnStatus;
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Result, Seq, SessionId, log::Head};
use keelwork_render::{Follow, Projection};
use keelwork_sdk::Session;
pub(crate) use message::{Attachment, Say, Sent};
pub(crate) use say::{Place, out_of_date};
pub(crate) use transcript::{CallView, Entry, ReplyView, Transcript, TurnView};
pub(crate) use update::{Call, CallResult, FileLinks, Said, Update};

use crate::{ActionKind, Caller, app::App};

/// A caller's session, as it stood when the request came.
#[derive(Clone)]
pub(crate) struct Chat {
    app: Arc<App>,
    caller: Caller,
    session: Session,
    head: Head,
    /// It is read after `head`, so a feed from there misses nothing that this lacks.
    state: Arc<SessionState>,
    projection: Projection,
}

impl Chat {
    /// `None` if the caller has no such session.
    pub(crate) async fn find(app: &Arc<App>, caller: &Caller, id: &SessionId) -> Result<Option<Self>> {
        match Self::open(app, caller, id).await {
            Err(error) if error.code() == "session.not_found" => Ok(None),
            found => found.map(Some),
        }
    }

    pub(crate) async fn open(app: &Arc<App>, caller: &Caller, id: &SessionId) -> Result<Self> {
        let head = app.head(caller, id.as_str()).await?;
        let session = app.agent.existing_session(&caller.owner, id.as_str()).await?;
        let session = session.acting_as(caller.principal.clone()).with_context(&caller.context)?;
        let state = session.state().await?;
        Ok(Self {
            app: app.clone(),
            caller: caller.clone(),
            session,
            head,
            state,
            projection: app.projection_for(caller),
        })
    }

    /// The same session, as it stands now.
    pub(crate) async fn reopen(&self) -> Result<Self> {
        Self::open(&self.app, &self.caller, self.session.id()).await
    }

    pub(crate) async fn permit(&self, kind: ActionKind) -> Result<()> {
        self.app.permit(&self.caller, kind, Some(self.session.id().as_str())).await
    }

    /// Tells the session from any other, also from one that had its id.
    pub(crate) fn incarnation(&self) -> String {
        self.head.header.incarnation.0.to_string()
    }

    /// The turns that no redo has withdrawn, oldest first.
    pub(crate) fn turns(&self) -> impl DoubleEndedIterator<Item = &TurnState> {
        self.state.turns().filter(|turn| !turn.is_withdrawn)
    }

    pub(crate) fn last_turn(&self) -> Option<&TurnState> {
        self.state.last_turn()
    }

    /// The last turn, if it runs or a worker will take it up again.
    pub(crate) fn turn_under_way(&self) -> Option<&TurnState> {
        self.last_turn().filter(|turn| matches!(turn.status(), None | Some(TurnStatus::Interrupted)))
    }

    /// The turn that a page's message began.
    pub(crate) fn turn_of(&self, message: &str) -> Option<&TurnState> {
        self.turns().rev().find(|turn| turn.message.is_some() && ids::of_message(turn) == message)
    }

    /// Every event after `after`, with no projection.
    fn events_after(&self, after: Seq) -> Follow {
        let mut follow = Follow::new(self.head.header.key.clone(), after);
        follow.incarnation = Some(self.head.header.incarnation);
        follow
    }
}

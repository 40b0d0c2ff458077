//! What the handlers of one router share.

use std::{ops::Deref, sync::Arc};

use keelwork_core::log::{Head, Header, SessionKind, SessionLog, session_not_found};
use keelwork_core::{Error, Result, SessionId, SessionKey, sessions::Sessions};
use keelwork_durable::removal::is_id_reused;
use keelwork_render::Projection;
use keelwork_sdk::{Decision, Session};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Action, ActionKind, Caller, Server, cursor::Cursors, ready::Readiness};

/// One of a limited number of slots. Dropping it frees the slot.
pub(crate) type Slot = OwnedSemaphorePermit;

pub(crate) fn slots(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
}

pub(crate) struct App {
    server: Server,
    turn_slots: Arc<Semaphore>,
    feed_slots: Arc<Semaphore>,
    /// A slot for each byte of the bodies that are being read.
    upload_room: Arc<Semaphore>,
    pub(crate) readiness: Readiness,
}

impl Deref for App {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl App {
    pub(crate) fn new(server: Server) -> Self {
        let upload_room = slots(server.limits.upload_bytes.max(server.limits.body_bytes));
        Self {
            turn_slots: slots(server.limits.turns),
            feed_slots: slots(server.limits.feeds),
            upload_room,
            readiness: Readiness::default(),
            server,
        }
    }

    pub(crate) fn sessions(&self) -> &dyn Sessions {
        &**self.agent.steps().sessions()
    }

    pub(crate) fn slot_for_turn(&self) -> Result<Slot> {
        if self.agent.activity().stopping {
            return Err(Error::new("agent.stopped", "this server is shutting down; try again").with_retryable(true));
        }
        self.turn_slots.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{} turns are running, which is the limit; try again", self.limits.turns);
            Error::new("server.too_many_turns", message).with_retryable(true)
        })
    }

    pub(crate) fn slot_for_feed(&self) -> Result<Slot> {
        self.feed_slots.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{} feeds are open, which is the limit; try again", self.limits.feeds);
            Error::new("server.too_many_feeds", message).with_retryable(true)
        })
    }

    pub(crate) fn room_for_upload(&self, bytes: usize) -> Result<Slot> {
        let room =
            u32::try_from(bytes).ok().and_then(|bytes| self.upload_room.clone().try_acquire_many_owned(bytes).ok());
        room.ok_or_else(|| {
            Error::new("server.too_many_uploads", "other requests' bodies fill the room for uploads; try again")
                .with_retryable(true)
        })
    }

    pub(crate) fn open_feeds(&self) -> usize {
        self.limits.feeds.min(Semaphore::MAX_PERMITS) - self.feed_slots.available_permits()
    }

    pub(crate) fn projection_for(&self, caller: &Caller) -> Projection {
        let Some(project) = self.project.clone() else { return Projection::default() };
        let caller = caller.clone();
        Projection::new(move |event| project(&caller, event))
    }

    /// Refuses unless the host's hook, if there is one, allows the action.
    pub(crate) async fn permit(&self, caller: &Caller, kind: ActionKind, session: Option<&str>) -> Result<()> {
        Action::new(kind, session).permit(self.authorize.as_deref(), caller).await
    }

    pub(crate) async fn cursors(&self, header: &Header) -> Result<Cursors> {
        let is_reused = match self.agent.port::<dyn SessionLog>() {
            Some(log) => is_id_reused(&*log, header).await?,
            None => false,
        };
        Ok(Cursors::of(header, is_reused))
    }

    /// The head of one of the caller's conversations. A plugin's own records are not a client's to see.
    pub(crate) async fn head(&self, caller: &Caller, id: &str) -> Result<Head> {
        let head = self.sessions().head(&SessionKey::new(&caller.owner, id)?).await?;
        if head.header.kind == SessionKind::Conversation { Ok(head) } else { Err(session_not_found(&head.header.key)) }
    }

    pub(crate) async fn session(&self, caller: &Caller, id: &str) -> Result<Session> {
        self.head(caller, id).await?;
        let session = self.agent.existing_session(&caller.owner, id).await?;
        session.acting_as(caller.principal.clone()).with_context(&caller.context)
    }

    /// Creates the caller's conversation of this id, unless it exists.
    pub(crate) async fn create(&self, caller: &Caller, id: &SessionId) -> Result<()> {
        let header = Header::from(SessionKey::new(&caller.owner, id)?);
        if self.sessions().open(header).await?.header.kind != SessionKind::Conversation {
            return Err(Error::new("session.exists", format!("the id `{id}` is taken; choose another")));
        }
        Ok(())
    }
}

/// A decision as clients send it.
pub(crate) fn decision_of(approved: bool, comment: Option<String>) -> Decision {
    let decision = if approved { Decision::approve() } else { Decision::deny() };
    match comment {
        Some(comment) => decision.with_comment(comment),
        None => decision,
    }
}

/// The id for a new session: the client's choice, or a random one.
pub(crate) fn new_id(chosen: Option<String>) -> Result<SessionId> {
    match chosen.as_deref() {
        None => Ok(SessionId::random()),
        Some("." | "..") => {
            Err(Error::new("input.invalid_id", "`.` and `..` cannot be part of a URL; choose another id"))
        }
        Some(id) => SessionId::new(id),
    }
}

//! What the handlers of one router share.

use std::ops::Deref;

use keelwork_core::log::{Head, Header, SessionKind, SessionLog, session_not_found};
use keelwork_core::{Error, Owner, Result, SessionId, SessionKey, sessions::Sessions};
use keelwork_durable::removal::is_id_reused;
use keelwork_render::Projection;
use keelwork_sdk::Session;
use keelwork_support::slots::{NoSlot, OwnerLimit};

use crate::slots::{SharedSlots, Slot};
use crate::{Action, ActionKind, Caller, Server, cursor::Cursors, decoder::Decoder, mcp::InFlight, ready::Readiness};

pub(crate) struct App {
    server: Server,
    turn_slots: SharedSlots,
    feed_slots: SharedSlots,
    /// A slot for each byte of the bodies that are being read.
    upload_room: SharedSlots,
    pub(crate) decoder: Decoder,
    pub(crate) readiness: Readiness,
    pub(crate) mcp_calls: InFlight,
}

impl Deref for App {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl App {
    pub(crate) fn new(server: Server) -> Self {
        let limits = &server.limits;
        let has_one_owner = server.auth.has_one_owner();
        let usual = if has_one_owner { OwnerLimit::AtMost(usize::MAX) } else { OwnerLimit::TimesFree(1) };
        let upload_bytes = limits.upload_bytes.max(limits.body_bytes);
        let upload_share = if has_one_owner { upload_bytes } else { limits.body_bytes.max(upload_bytes / 2) };
        Self {
            turn_slots: SharedSlots::new(limits.turns, limits.turns_per_owner.map_or(usual, OwnerLimit::AtMost)),
            feed_slots: SharedSlots::new(limits.feeds, limits.feeds_per_owner.map_or(usual, OwnerLimit::AtMost)),
            upload_room: SharedSlots::new(upload_bytes, OwnerLimit::AtMost(upload_share)),
            decoder: Decoder::default(),
            readiness: Readiness::default(),
            mcp_calls: InFlight::default(),
            server,
        }
    }

    pub(crate) fn sessions(&self) -> &dyn Sessions {
        &**self.agent.steps().sessions()
    }

    pub(crate) fn slot_for_turn(&self, owner: &Owner) -> Result<Slot> {
        if self.agent.activity().stopping {
            return Err(Error::new("agent.stopped", "this server is shutting down; try again").with_retryable(true));
        }
        self.turn_slots.take_one(owner).map_err(|refusal| {
            let message = match refusal {
                NoSlot::Full => format!("{} turns are running, which is the limit; try again", self.limits.turns),
                NoSlot::OwnerHasShare { held } => {
                    format!(
                        "you have {held} turns running, which is your share of the server's limit; \
                         try again once one has ended"
                    )
                }
            };
            Error::new("server.too_many_turns", message).with_retryable(true)
        })
    }

    pub(crate) fn slot_for_feed(&self, owner: &Owner) -> Result<Slot> {
        self.feed_slots.take_one(owner).map_err(|refusal| {
            let message = match refusal {
                NoSlot::Full => format!("{} feeds are open, which is the limit; try again", self.limits.feeds),
                NoSlot::OwnerHasShare { held } => {
                    format!("you have {held} feeds open, which is your share of the server's limit; close one")
                }
            };
            Error::new("server.too_many_feeds", message).with_retryable(true)
        })
    }

    /// Room for no bytes yet, which [grows](Slot::add) as a body arrives.
    pub(crate) fn room_for_upload(&self, owner: &Owner) -> Slot {
        self.upload_room.empty(owner)
    }

    pub(crate) fn open_feeds(&self) -> usize {
        self.feed_slots.taken()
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

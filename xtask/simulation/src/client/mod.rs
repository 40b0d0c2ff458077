//! What the application's users do. Whatever they are told is stored, the monitor is told too.

mod messages;
mod waits;

use keelwork::{Agent, Error, EventBody, Outcome, Principal, Result, Role, Session, SessionKey, TurnNumber};

use crate::{host::Host, world::World};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// No other request has it, so it serves as the idempotency key.
    pub(crate) key: String,
    pub(crate) session: SessionKey,
    pub(crate) action: Action,
    /// A random number that stays the same when the request is sent again.
    pub(crate) choice: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Send,
    /// Sends, and drops the request before its answer.
    SendAndLeave,
    Call,
    Deliver,
    Steer,
    Withdraw,
    Cancel,
    Resume,
    /// Deals with something that the session waits for.
    Respond,
    /// Confirms the bank's latest effect, whether or not anything waits for that.
    Webhook,
    Reconcile,
    /// The copy's id is the request's key.
    Fork,
    Redo,
    Remove,
    /// Resumes a turn that failed while it had calls open.
    Rescue,
    /// Settles all that is unknown in the store, which is the one thing that never ends by itself.
    SettleAll,
}

impl Action {
    pub(crate) const WEIGHTED: [(u32, Self); 14] = [
        (60, Self::Send),
        (4, Self::SendAndLeave),
        (6, Self::Call),
        (14, Self::Deliver),
        (8, Self::Steer),
        (2, Self::Withdraw),
        (6, Self::Cancel),
        (4, Self::Resume),
        (70, Self::Respond),
        (3, Self::Webhook),
        (2, Self::Reconcile),
        (2, Self::Fork),
        (5, Self::Redo),
        (2, Self::Remove),
    ];

    /// Whether it is safe to send again.
    pub(crate) fn is_keyed(self) -> bool {
        matches!(self, Self::Send | Self::Call | Self::Deliver | Self::Steer)
    }
}

/// What the API documents for a request that comes at a bad time, or meets a fault that was injected.
const EXPECTED_ERRORS: &[&str] = &[
    "agent.stopped",
    "approval.cancelled",
    "approval.conflict",
    "approval.expired",
    "approval.invalid_arguments",
    "approval.not_found",
    "call.not_unknown",
    "call.not_waiting",
    "inbox.full",
    "model.auth",
    "model.overloaded",
    "model.truncated_stream",
    "session.exists",
    "session.not_found",
    "session.parked",
    "session.unknown_calls",
    "store.full",
    "store.unavailable",
    "tool.missing",
    "turn.busy",
    "turn.lease_lost",
    "turn.not_closed",
    "turn.not_found",
    "turn.not_redoable",
    "turn.not_running",
    "turn.nothing_to_resume",
    "turn.unfinished",
    "turn.withdrawn",
    "wait.cancelled",
    "wait.conflict",
    "wait.expired",
    "wait.not_found",
];

/// One request's hold on its session.
struct Client<'a> {
    world: &'a World,
    request: &'a Request,
    /// The session as the host sees it.
    owner: Session,
    customer: Session,
    adjuster: Session,
}

/// Returns whether the request must be sent again.
pub(crate) async fn perform(host: &Host, agent: &Agent, request: &Request) -> bool {
    let world = &*host.world;
    let Request { key, session, action, .. } = request;
    world.trace(|| format!("{host} is asked to {action:?} {key} in {}", session.id));
    let result = act(world, agent, request).await;
    world.trace(|| {
        format!("{host} answers {action:?} {key} in {}: {:?}", session.id, result.as_ref().map_err(Error::code))
    });
    let Err(error) = result else { return false };
    world.count("error", error.code());
    if !EXPECTED_ERRORS.contains(&error.code()) {
        let seen = format!("{action:?} {key} in session `{}` gave {}: {error}", session.id, error.code());
        world.broken("a request fails only for a documented reason", seen);
    }
    let is_in_doubt = error.code().starts_with("store.") || matches!(error.code(), "agent.stopped" | "turn.lease_lost");
    action.is_keyed() && (is_in_doubt || (error.is_retryable() && world.one_in(2)))
}

async fn act(world: &World, agent: &Agent, request: &Request) -> Result<()> {
    let SessionKey { owner, id, .. } = &request.session;
    let session = match request.action {
        Action::SettleAll => return waits::settle_all(world, agent, request).await,
        Action::Send | Action::Deliver | Action::Call => agent.session(owner, id).await?,
        _ => agent.existing_session(owner, id).await?,
    };
    let client = Client::new(world, request, session);
    match request.action {
        Action::Send => client.send().await,
        Action::SendAndLeave => client.send_and_leave().await,
        Action::Call => client.call().await,
        Action::Deliver => client.deliver().await,
        Action::Steer => client.steer().await,
        Action::Withdraw => client.withdraw().await,
        Action::Cancel => client.cancel().await,
        Action::Resume => client.customer.resume().await.map(|outcome| client.told("resume", &outcome)),
        Action::Rescue => client.rescue().await,
        Action::Respond => client.respond().await,
        Action::Webhook => client.webhook().await,
        Action::Reconcile => client.customer.reconcile().await.map(|_| world.count("action", "reconcile")),
        Action::Fork => client.fork().await,
        Action::Redo => client.redo().await,
        Action::Remove => client.remove().await,
        Action::SettleAll => Ok(()),
    }
}

impl<'a> Client<'a> {
    fn new(world: &'a World, request: &'a Request, owner: Session) -> Self {
        let customer = owner.acting_as(Principal::new("customer", Role::User));
        let adjuster = owner.acting_as(Principal::new("adjuster", Role::Admin));
        Self { world, request, owner, customer, adjuster }
    }

    /// Counts an action that succeeded. An event of the session for which `is_it` holds must be stored.
    fn stored(&self, action: &str, is_it: impl Fn(Option<TurnNumber>, &EventBody) -> bool + Send + Sync + 'static) {
        self.world.count("action", action);
        let what = format!("`{action}` ({})", self.request.key);
        self.world.monitor.acknowledged(self.owner.key(), what, move |event| is_it(event.turn, &event.body));
    }

    /// As [`stored`](Self::stored), for an event that may be in a delegated session.
    fn stored_below(&self, action: &str, is_it: impl Fn(&EventBody) -> bool + Send + Sync + 'static) {
        self.world.count("action", action);
        let what = format!("`{action}` ({})", self.request.key);
        self.world.monitor.acknowledged_through(self.owner.key(), what, move |event| is_it(&event.body));
    }

    fn told(&self, action: &str, outcome: &Outcome) {
        let Outcome { turn, status, .. } = *outcome;
        self.stored(action, move |of, body| {
            of == Some(turn) && matches!(body, EventBody::TurnEnded(ended) if ended.outcome == status)
        });
    }
}
